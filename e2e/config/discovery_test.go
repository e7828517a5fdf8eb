// Package config checks flags and discovery against etcd, and completions in a real shell.
package config

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate/e2e/framework"
)

func discovering(t *testing.T, programs []string, flags ...string) *framework.Cluster {
	cluster := framework.NewCluster(t, framework.Config{Calm: true, Programs: programs, Flags: flags})
	for _, node := range cluster.Nodes {
		node.Flags = slices.DeleteFunc(node.Flags, func(flag string) bool {
			return strings.HasPrefix(flag, "--initial-cluster=")
		})
	}
	return cluster
}

func requireOneCluster(t *testing.T, cluster *framework.Cluster) {
	for _, node := range cluster.Nodes {
		require.Equal(t, "OK", node.Endpoints().Etcdctl("put", node.Name, "here").OK())
	}
	for _, node := range cluster.Nodes {
		keys := node.Endpoints().Etcdctl("get", "m", "--prefix", "--keys-only").OK()
		require.Equal(t, []string{"m0", "m1", "m2"}, strings.Fields(keys))
	}
}

// The etcd on PATH is 3.4, which has the v2 API whatever ETCD_BIN_DIR names.
func TestQuorateAndEtcdFoundAClusterThroughAV2Service(t *testing.T) {
	t.Parallel()
	etcd, quorate := framework.Program(t, "etcd"), framework.Quorate(t)
	service := framework.StartSingle(t, etcd, "--enable-v2")
	discovery := "--discovery=" + service.ClientURL + "/v2/keys/token"
	fails := func(expected string) {
		node := framework.NewNode(t, quorate, "outsider", discovery)
		node.Spawn()
		require.Contains(t, node.Fails(), expected)
	}
	fails("size key not found")

	service.Endpoints().EtcdctlV2("set", "/token/_config/size", "3").OK()
	cluster := discovering(t, []string{quorate, etcd, quorate}, discovery)
	cluster.Nodes[0].Spawn()
	cluster.Nodes[0].WaitForLog("waiting for peers")
	cluster.Nodes[0].Kill()
	cluster.Start()
	requireOneCluster(t, cluster)
	fails("cluster is full")
}

func TestDiscoveryThroughEtcdOverMutualTLS(t *testing.T) {
	t.Parallel()
	authority := framework.NewAuthority(t)
	service := framework.NewNode(t, framework.Etcd(t), "service")
	files := authority.Issue("founder")
	service.SecureClients(authority.Issue("service"), files)
	service.Start()
	service.Endpoints().Etcdctl("put", "/_etcd/registry/token/_config/size", "3").OK()

	programs := slices.Repeat([]string{framework.Quorate(t)}, 3)
	if framework.Minor(t, framework.Etcd(t)) >= 6 {
		programs[1] = framework.Etcd(t)
	}
	cluster := discovering(t, programs,
		"--discovery-token=token",
		"--discovery-endpoints="+strings.TrimPrefix(service.ClientURL, "https://"),
		"--discovery-cacert="+files.CA, "--discovery-cert="+files.Cert, "--discovery-key="+files.Key)
	cluster.Start()
	requireOneCluster(t, cluster)
}
