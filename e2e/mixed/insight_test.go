package mixed

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate/e2e/framework"
)

// ask runs a command of quorate's against one endpoint, and decodes its JSON.
func ask(t *testing.T, node *framework.Node, answer any, args ...string) {
	t.Helper()
	args = append(args, "--endpoints", node.ClientURL, "--dial-timeout=60s", "--command-timeout=100s", "-w", "json")
	process := framework.Run(t, framework.Command(framework.Quorate(t), args...))
	require.NoError(t, json.Unmarshal([]byte(process.Stdout()), answer), process.Log())
}

func TestStatusShowsEtcdsMembersFromEitherKindOfEndpoint(t *testing.T) {
	besideEachEtcd(t, func(t *testing.T, cluster *framework.Cluster) {
		_, err := cluster.Client().Put(framework.Context(t), "k", "v")
		require.NoError(t, err)
		for _, endpoint := range cluster.Nodes[:2] {
			var status struct {
				Members []struct {
					Name, Role, Server, Version string
					DataBytes, QuotaBytes       int64
					FsyncP99Seconds             float64
				}
			}
			ask(t, endpoint, &status, "status")
			require.Len(t, status.Members, 3)
			for index, member := range status.Members {
				require.Equal(t, cluster.Nodes[index].Name, member.Name)
				require.Equal(t, cluster.Nodes[index] == cluster.Leader(), member.Role == "leader")
				require.Equal(t, int64(2<<30), member.QuotaBytes)
				require.Positive(t, member.DataBytes)
				if index > 0 {
					require.Equal(t, "etcd", member.Server)
					require.Contains(t, member.Version, fmt.Sprintf("3.%d.", framework.Minor(t, cluster.Nodes[1].Program)))
					require.Positive(t, member.FsyncP99Seconds)
				}
			}
		}
	})
}

func TestTopShowsTheMethodsThatEtcdIsAskedFor(t *testing.T) {
	besideEachEtcd(t, func(t *testing.T, cluster *framework.Cluster) {
		busy := cluster.Nodes[1]
		traffic := framework.StartTraffic(t, busy.Client())
		defer traffic.Finish()
		framework.Eventually(t, "a rate", func() error {
			var top struct {
				EtcdMembers []struct {
					Name    string
					Methods []struct {
						Name      string
						PerSecond float64
					}
				}
			}
			ask(t, cluster.Nodes[0], &top, "top")
			require.Len(t, top.EtcdMembers, 2)
			require.Equal(t, busy.Name, top.EtcdMembers[0].Name)
			for _, method := range top.EtcdMembers[0].Methods {
				if (method.Name == "Put" || method.Name == "Txn") && method.PerSecond > 0 {
					return nil
				}
			}
			return errors.New("no write is listed")
		})
	})
}

func TestInspectReadsEtcdsKeysPageByPage(t *testing.T) {
	t.Parallel()
	node := framework.StartSingle(t, framework.NewestEtcd(t))
	client := node.Client()
	for number := range 60 {
		_, err := client.Put(framework.Context(t), fmt.Sprintf("/registry/pods/%d", number), strings.Repeat("v", 1000))
		require.NoError(t, err)
	}
	var report struct {
		HasHistory bool
		Data       struct {
			PrefixesByBytes []struct {
				Prefix      string
				Keys, Bytes int
			}
		}
	}
	ask(t, node, &report, "inspect")
	require.False(t, report.HasHistory)
	require.Len(t, report.Data.PrefixesByBytes, 1)
	pods := report.Data.PrefixesByBytes[0]
	require.Equal(t, "/registry/pods/", pods.Prefix)
	require.Equal(t, 60, pods.Keys)
	require.Greater(t, pods.Bytes, 60_000)
}
