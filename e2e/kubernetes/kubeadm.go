package kubernetes

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"gopkg.in/yaml.v3"

	"quorate/e2e/framework"
)

// kubeadm refuses loopback as a node's address, so it gets one reserved for documentation.
// Nothing dials it: every flag and kubeconfig that would is rewritten.
const nodeAddress = "192.0.2.1"

const kubeadmConfig = `apiVersion: kubeadm.k8s.io/v1beta4
kind: InitConfiguration
localAPIEndpoint: {advertiseAddress: %[1]s, bindPort: %[2]d}
nodeRegistration: {name: node, criSocket: "unix://%[3]s/unused.sock"}
---
apiVersion: kubeadm.k8s.io/v1beta4
kind: ClusterConfiguration
kubernetesVersion: %[4]s
certificatesDir: %[3]s/pki
apiServer: {certSANs: [127.0.0.1]}
etcd: {local: {dataDir: %[3]s/unused, imageTag: "%[5]s"}}
`

// kubeadm holds the certificates, kubeconfigs and manifests that the real kubeadm generates.
type kubeadm struct {
	t            testing.TB
	dir, version string
	apiPort      int
}

func newKubeadm(t testing.TB, apiPort int) *kubeadm {
	k := &kubeadm{t: t, dir: t.TempDir(), apiPort: apiPort}
	// Unless told a version, kubeadm asks the internet for the latest.
	k.version = framework.Run(t, framework.Command(tool(t, "kubeadm"), "version", "-o=short")).OK()
	k.phase("", "certs", "all")
	k.phase("", "kubeconfig", "controller-manager", "--kubeconfig-dir="+k.dir)
	k.phase("", "kubeconfig", "super-admin", "--kubeconfig-dir="+k.dir)
	k.phase("", "control-plane", "all", "--dry-run")
	for _, name := range []string{"controller-manager.conf", "super-admin.conf"} {
		text := strings.ReplaceAll(string(k.read(name)), nodeAddress, "127.0.0.1")
		require.NoError(t, os.WriteFile(k.path(name), []byte(text), 0o600))
	}
	return k
}

func (k *kubeadm) phase(etcdVersion string, args ...string) {
	config := fmt.Sprintf(kubeadmConfig, nodeAddress, k.apiPort, k.dir, k.version, etcdVersion)
	require.NoError(k.t, os.WriteFile(k.path("kubeadm.yml"), []byte(config), 0o600))
	args = slices.Concat([]string{"init", "phase"}, args, []string{"--config=" + k.path("kubeadm.yml")})
	cmd := framework.Command(tool(k.t, "kubeadm"), args...)
	// A dry run puts the manifests here instead of /etc/kubernetes.
	cmd.Env = append(cmd.Env, "KUBEADM_INIT_DRYRUN_DIR="+k.dir)
	framework.Run(k.t, cmd).OK()
}

// flags are those of a component's static pod.
func (k *kubeadm) flags(component string) []string {
	var pod struct {
		Spec struct{ Containers []struct{ Command []string } }
	}
	require.NoError(k.t, yaml.Unmarshal(k.read(component+".yaml"), &pod))
	flags := pod.Spec.Containers[0].Command[1:]
	for index, flag := range flags {
		flags[index] = strings.Replace(flag, "=/etc/kubernetes", "="+k.dir, 1)
	}
	return flags
}

// prepareMember gives node kubeadm's flags for its etcd version, but keeps its name and addresses.
func (k *kubeadm) prepareMember(node *framework.Node) {
	k.phase(fmt.Sprintf("3.%d.0-0", framework.Minor(k.t, node.Program)), "etcd", "local", "--dry-run")
	node.Flags = append(node.Flags, without(k.flags("etcd"),
		"--name", "--data-dir", "--initial-cluster", "--listen-client-urls", "--advertise-client-urls",
		"--listen-peer-urls", "--initial-advertise-peer-urls")...)
	node.SetFlag(metricsFlag, framework.FreeURL(k.t, "http"))
	node.ClientURL = strings.Replace(node.ClientURL, "http:", "https:", 1)
	node.PeerURL = strings.Replace(node.PeerURL, "http:", "https:", 1)
	node.ClientTLS = &framework.TLSFiles{
		CA:   k.path("pki/etcd/ca.crt"),
		Cert: k.path("pki/etcd/healthcheck-client.crt"),
		Key:  k.path("pki/etcd/healthcheck-client.key"),
	}
}

func (k *kubeadm) path(name string) string { return filepath.Join(k.dir, name) }

func (k *kubeadm) read(name string) []byte {
	data, err := os.ReadFile(k.path(name))
	require.NoError(k.t, err)
	return data
}

func without(flags []string, names ...string) []string {
	return slices.DeleteFunc(flags, func(flag string) bool {
		name, _, _ := strings.Cut(flag, "=")
		return slices.Contains(names, name)
	})
}

// tool finds a Kubernetes program in KUBERNETES_BIN_DIR, or where setup.sh installs it.
func tool(t testing.TB, name string) string {
	t.Helper()
	dir := os.Getenv("KUBERNETES_BIN_DIR")
	if dir == "" {
		dir = filepath.Join(framework.Tools(), "kubernetes", "bin")
	}
	return framework.Program(t, filepath.Join(dir, name))
}
