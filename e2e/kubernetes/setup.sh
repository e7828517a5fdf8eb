# shellcheck shell=bash
# Installs Kubernetes' servers and kubeadm, unless KUBERNETES_BIN_DIR names a directory that has them.

need age age # for the test that follows docs/backup.md
if [[ -z ${KUBERNETES_BIN_DIR-} && ! -x $E2E_TOOLS/kubernetes/bin/kube-apiserver ]]; then
  command -v micromamba >/dev/null ||
    die "please install micromamba, or set KUBERNETES_BIN_DIR to a directory with kubeadm, kube-apiserver and kube-controller-manager"
  micromamba create --yes --quiet --prefix "$E2E_TOOLS/kubernetes" \
    --override-channels --channel conda-forge kubernetes-server=1.34
fi
