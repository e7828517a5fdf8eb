# shellcheck shell=bash
# Installs age, and SeaweedFS as the S3 server.

need age age
if [[ ! -x $E2E_TOOLS/seaweedfs/bin/weed ]]; then
  command -v micromamba >/dev/null || die "please install micromamba"
  micromamba create --yes --quiet --prefix "$E2E_TOOLS/seaweedfs" \
    --override-channels --channel conda-forge seaweedfs=4.18
fi
