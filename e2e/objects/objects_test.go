// Package objects makes the benchmark's corpus: all that a real kube-apiserver stores for a
// made-up cluster.
package objects

import (
	"encoding/binary"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"quorate/e2e/framework"
	"quorate/e2e/kubernetes"
)

// tests/bench/src/corpus.rs reads the file: this line, then keys and values in turn, each after its
// length as a little-endian uint32.
const header = "quorate objects 1\n"

const (
	nodes, namespaces, customKinds = 40, 30, 12
	rounds, workloadsPerRound      = 12, 20
)

const encryption = `{"apiVersion": "apiserver.config.k8s.io/v1", "kind": "EncryptionConfiguration", "resources": [
	{"resources": ["secrets"], "providers": [{"aescbc": {"keys": [{"name": "key", "secret": %q}]}}]}]}`

func TestExport(t *testing.T) {
	plane := kubernetes.NewControlPlane(t, framework.Quorate(t))
	plane.Etcd.Start()
	config := filepath.Join(t.TempDir(), "encryption.json")
	require.NoError(t, os.WriteFile(config, fmt.Appendf(nil, encryption, newChance("").base64(32)), 0o600))
	plane.StartAPIServer("--etcd-compaction-interval=0", "--encryption-provider-config="+config)
	// The nodes report at no fixed pace, so nothing may evict their pods.
	manager := plane.StartControllerManager("--leader-elect=false", "--kube-api-qps=500", "--kube-api-burst=500",
		"--controllers=*,-node-lifecycle-controller")
	populate(t, plane.API)
	manager.Kill()

	corpus, sizes := export(t, plane.Etcd.Client())
	for _, resource := range []string{"pods", "minions", "leases", "events", "configmaps", "secrets", "deployments", customGroup} {
		require.Contains(t, sizes, resource)
	}
	for _, resource := range slices.Sorted(maps.Keys(sizes)) {
		size := sizes[resource]
		t.Logf("%-28s %5d values of %5d B", resource, size.values, size.bytes/size.values)
	}
	if path := os.Getenv("OBJECTS_FILE"); path != "" {
		require.NoError(t, os.WriteFile(path, corpus, 0o644))
		t.Logf("wrote %d MB to %s", len(corpus)/1e6, path)
	}
}

func populate(t *testing.T, api *kubernetes.Client) {
	reference, err := api.Text("/openapi/v2")
	require.NoError(t, err)
	c := &cluster{chance: newChance(reference), t: t, api: api, nodeIPs: map[string]string{}}
	c.images = several(400, c.image)
	c.sidecars = several(5, func() object { return c.container(nil) })
	for range namespaces {
		c.addNamespace()
	}
	for range customKinds {
		c.addCustomKind()
	}
	for range nodes {
		c.addNode()
	}
	var installed []workload
	for round := range rounds {
		if round%3 == 0 {
			c.reportNodes()
		}
		c.renewLeases()
		running := c.pods
		for range len(installed) / workloadsPerRound {
			c.scaleUp(installed[c.IntN(len(installed))])
		}
		installed = append(installed, several(workloadsPerRound, c.install)...)
		c.runPods(running)
	}
}

type size struct{ values, bytes int }

// export encodes every put so far, and adds them up by resource.
func export(t *testing.T, client *clientv3.Client) (corpus []byte, sizes map[string]size) {
	const end = "/registry/end"
	_, err := client.Put(framework.Context(t), end, "")
	require.NoError(t, err)
	corpus, sizes = []byte(header), map[string]size{}
	history := client.Watch(t.Context(), "/registry/", clientv3.WithPrefix(), clientv3.WithRev(1), clientv3.WithFilterDelete())
	for {
		reply := framework.Receive(t, history)
		require.NoError(t, reply.Err())
		for _, event := range reply.Events {
			key, value := event.Kv.Key, event.Kv.Value
			if string(key) == end {
				return corpus, sizes
			}
			for _, part := range [][]byte{key, value} {
				corpus = append(binary.LittleEndian.AppendUint32(corpus, uint32(len(part))), part...)
			}
			resource := strings.Split(string(key), "/")[2]
			sizes[resource] = size{sizes[resource].values + 1, sizes[resource].bytes + len(value)}
		}
	}
}
