// Package migration moves live clusters from etcd to quorate and back.
package migration

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate/e2e/framework"
)

// corruptionChecks are flags that both kinds of server take, in the spelling of this minor.
func corruptionChecks(minor int) []string {
	if minor < 6 {
		return []string{"--experimental-initial-corrupt-check=true", "--experimental-corrupt-check-time=2s"}
	}
	return []string{"--feature-gates=InitialCorruptCheck=true", "--corrupt-check-time=2s"}
}

// A dozen members that sync every snapshot would stall one disk, and with it their leaders.
const noSyncs = "--unsafe-no-fsync=true"

// startEtcd has mutual TLS, auth and the corruption checks on. quorate members keep so short a log
// that whoever joins them gets a snapshot, as do those who join an etcd that can be told the same.
func startEtcd(t *testing.T, etcd string) *framework.Cluster {
	minor := framework.Minor(t, etcd)
	cluster := framework.StartCluster(t, framework.Config{
		Programs:  []string{etcd, etcd, etcd},
		Authority: framework.NewAuthority(t),
		Flags:     append(corruptionChecks(minor), "--snapshot-count=50", "--bcrypt-cost=4", noSyncs),
		Prepare: func(node *framework.Node) {
			if node.Program != etcd || minor >= 6 {
				node.SetFlag("--snapshot-catchup-entries", "50")
			}
		},
	})
	cluster.Endpoints().Etcdctl("user", "add", "root:secret").OK()
	cluster.Endpoints().Etcdctl("auth", "enable").OK()
	cluster.RootPassword = "secret"
	return cluster
}

func TestThereAndBack(t *testing.T) {
	t.Parallel()
	for _, etcd := range []string{framework.Etcd(t), framework.NewestEtcd(t)} {
		for _, inPlace := range []bool{false, true} {
			t.Run(fmt.Sprintf("3.%d/in-place=%t", framework.Minor(t, etcd), inPlace), func(t *testing.T) {
				t.Parallel()
				thereAndBack(t, etcd, inPlace)
			})
		}
	}
}

func thereAndBack(t *testing.T, etcd string, inPlace bool) {
	cluster := startEtcd(t, etcd)
	client := cluster.Endpoints().As("root", cluster.RootPassword).Client()
	traffic := framework.StartTraffic(t, client)
	o := newOperator(t, cluster, func(urls []string) { client.SetEndpoints(urls...) })
	o.run("snapshot save")
	require.Contains(t, o.run("migrate check"), "member add NAME --learner")

	for _, old := range slices.Clone(cluster.Nodes) {
		if inPlace {
			o.replaceInPlace(old)
		} else {
			o.replaceByJoining(old, framework.Quorate(t))
		}
		traffic.RequireProgress()
	}
	// The old version must outlive the last etcd member and a restart.
	cluster.Nodes[0].Stop()
	o.start("exec quorate", cluster.Nodes[0])
	report := o.run("migrate check")
	require.Contains(t, report, "Every member is quorate")
	require.Contains(t, report, fmt.Sprintf("%s is quorate as 3.%d.", cluster.Nodes[0].Name, framework.Minor(t, etcd)))

	o.goal = "etcd"
	returning := slices.Clone(cluster.Nodes)
	if inPlace {
		returning = returning[:1] // The rest of the way back is the same as after joining.
	}
	for _, old := range returning {
		o.replaceByJoining(old, etcd)
		traffic.RequireProgress()
	}
	traffic.Finish()
	alarms, err := client.AlarmList(framework.Context(t))
	require.NoError(t, err)
	require.Empty(t, alarms.Alarms)
}

func TestTheVersionRisesOnlyOnRequestAndOnlyWithoutOlderMembers(t *testing.T) {
	t.Parallel()
	etcd := framework.Program(t, "etcd")
	cluster := framework.StartCluster(t, framework.Config{Programs: []string{etcd, framework.Quorate(t), framework.Quorate(t)}})
	o := newOperator(t, cluster, func([]string) {})
	framework.Eventually(t, "a refusal that names the old member", func() error {
		return expectText(o.command("raise-version", "ETCDCTL_ENDPOINTS="+cluster.Nodes[1].ClientURL), "is etcd 3.4")
	})
	v2Write := cluster.Nodes[1].Endpoints().EtcdctlV2("--no-sync", "set", "color", "teal")
	require.Contains(t, v2Write.Fails(), "is etcd")

	o.replaceInPlace(cluster.Nodes[0])
	require.Contains(t, o.run("migrate verify"), "quorate as 3.4.")
	require.Contains(t, o.run("raise-version"), "3.7")
	framework.Eventually(t, "every member to follow", func() error {
		return expectText(o.command("migrate verify", "ETCDCTL_ENDPOINTS="+cluster.Nodes[1].ClientURL), "m0      quorate as 3.7.")
	})
}

func TestV2KeysBlockTheCheckAndStopALearner(t *testing.T) {
	t.Parallel()
	cluster := framework.StartCluster(t, framework.Config{Programs: []string{framework.Program(t, "etcd")}, Flags: []string{"--enable-v2=true"}})
	cluster.Endpoints().EtcdctlV2("set", "color", "teal").OK()
	check := framework.Command(framework.Quorate(t), "migrate", "check", "--endpoints", cluster.Nodes[0].ClientURL, "--memory-bytes=1000")
	report := framework.Run(t, check).Fails()
	require.Contains(t, report, "holds v2 keys, such as /color")
	require.Contains(t, report, "use a larger machine")

	learner, _ := cluster.AddMember(framework.Quorate(t), true)
	learner.Spawn()
	log := learner.Fails()
	require.Contains(t, log, `is the v2 write PUT \"/1/color\"`)
	require.Contains(t, log, "copy what they need to v3 and delete the v2 keys")
	cluster.Nodes[0].Endpoints().Etcdctl("put", "still", "working").OK()
}
