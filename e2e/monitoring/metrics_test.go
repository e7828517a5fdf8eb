package monitoring

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"quorate/e2e/framework"
)

func waitForValue(t *testing.T, node *framework.Node, series string, expected float64) {
	t.Helper()
	framework.Eventually(t, fmt.Sprintf("%s to be %v", series, expected), func() error {
		if value := node.Metric(series); value != expected {
			return fmt.Errorf("it is %v", value)
		}
		return nil
	})
}

func TestTheVersionIsInAMetricAndInTheFirstLogLine(t *testing.T) {
	t.Parallel()
	_, version, _ := strings.Cut(framework.Run(t, framework.Command(framework.Quorate(t), "--version")).OK(), "quorate Version: ")
	version, _, _ = strings.Cut(version, "\n")
	// This flag has no effect, which is logged as early as anything.
	cluster := framework.StartCluster(t, framework.Config{Size: 1, Flags: []string{"--log-package-levels=x"}})
	proxy := cluster.NewProxy()
	proxy.Start()
	for _, node := range []*framework.Node{cluster.Nodes[0], proxy} {
		require.Equal(t, 1.0, node.Metric(`quorate_build_info{version="`+version+`"}`))
		first, _, _ := strings.Cut(node.Log(), "\n")
		require.Contains(t, first, `"version":"`+version+`"`)
	}
}

func TestAlarmsShowWhileTheyAreActive(t *testing.T) {
	t.Parallel()
	node := framework.StartSingle(t, framework.Quorate(t))
	alarm := func(action pb.AlarmRequest_AlarmAction, kind pb.AlarmType) {
		request := &pb.AlarmRequest{Action: action, MemberID: 7, Alarm: kind}
		_, err := pb.NewMaintenanceClient(node.Client().ActiveConnection()).Alarm(framework.Context(t), request)
		require.NoError(t, err)
	}
	active := func() []float64 {
		return []float64{node.Metric(`quorate_alarm_active{alarm="NOSPACE"}`), node.Metric(`quorate_alarm_active{alarm="CORRUPT"}`)}
	}
	require.Equal(t, []float64{0, 0}, active())
	alarm(pb.AlarmRequest_ACTIVATE, pb.AlarmType_CORRUPT)
	require.Equal(t, []float64{0, 1}, active())
	node.Stop()
	node.Start()
	require.Equal(t, []float64{0, 1}, active())
	alarm(pb.AlarmRequest_DEACTIVATE, pb.AlarmType_CORRUPT)
	require.Equal(t, []float64{0, 0}, active())

	node.Stop()
	node.SetFlag("--quota-backend-bytes", "100000")
	node.Start()
	_, err := node.Client().Put(framework.Context(t), "a", strings.Repeat("v", 90_000))
	require.NoError(t, err)
	_, err = node.Client().Put(framework.Context(t), "b", strings.Repeat("v", 90_000))
	require.ErrorContains(t, err, "database space exceeded")
	waitForValue(t, node, `quorate_alarm_active{alarm="NOSPACE"}`, 1)
}

func TestBudgetsAndTheCacheShowTheirUse(t *testing.T) {
	t.Parallel()
	node := framework.StartSingle(t, framework.Quorate(t), "--cache-bytes=4MiB", "--unsafe-no-fsync=true")
	client, ctx := node.Client(), framework.Context(t)
	const watches = `quorate_budget_used{budget="watches-budget"}`
	require.Equal(t, float64(1<<30), node.Metric(`quorate_budget_capacity{budget="watches-budget"}`))
	require.Zero(t, node.Metric(watches))
	watcher := clientv3.NewWatcher(client)
	for range 200 {
		framework.Receive(t, watcher.Watch(ctx, "watched", clientv3.WithCreatedNotify()))
	}
	require.Positive(t, node.Metric(watches))
	_ = watcher.Close()
	waitForValue(t, node, watches, 0)

	waitForValue(t, node, "quorate_value_cache_capacity_bytes", 3<<20)
	require.Zero(t, node.Metric("quorate_value_cache_evictions_total"))
	for key := range 60 {
		_, err := client.Put(ctx, fmt.Sprint(key), strings.Repeat("v", 100_000))
		require.NoError(t, err)
	}
	node.WaitForMetric("quorate_value_cache_evictions_total", 20)
}

func TestAProxyNamesItsMemberAndCountsFailovers(t *testing.T) {
	t.Parallel()
	cluster := framework.StartCluster(t, framework.Config{Calm: true})
	proxy := cluster.NewProxy()
	proxy.Start()
	inUse := func() (used []*framework.Node) {
		for _, node := range cluster.Nodes {
			if proxy.Metric(fmt.Sprintf(`quorate_proxy_member_in_use{member=%q,url=%q}`, node.Name, node.ClientURL)) == 1 {
				used = append(used, node)
			}
		}
		return used
	}
	waitForValue(t, proxy, `quorate_proxy_members{state="up"}`, 3)
	used := inUse()
	require.Len(t, used, 1)
	_, err := proxy.Client().Put(framework.Context(t), "key", "value")
	require.NoError(t, err)
	require.Equal(t, 1.0, used[0].Metric(`grpc_server_started_total{grpc_method="Put",grpc_service="etcdserverpb.KV",grpc_type="unary"}`))
	require.Zero(t, proxy.Metric("quorate_proxy_failovers_total"))

	used[0].Stop()
	proxy.WaitForMetric("quorate_proxy_failovers_total", 1)
	require.NotContains(t, inUse(), used[0])
	waitForValue(t, proxy, `quorate_proxy_members{state="down"}`, 1)
	cluster.Kill()
	waitForValue(t, proxy, `quorate_proxy_members{state="up"}`, 0)
}

func TestASelfReplacementShowsOnBothSides(t *testing.T) {
	t.Parallel()
	// Nobody is admitted in a cluster's first five election timeouts.
	cluster := framework.StartCluster(t, framework.Config{Flags: []string{
		"--initial-cluster-state=auto", "--election-timeout=1500", "--unsafe-no-fsync=true",
	}})
	total := func(name string) (sum float64) {
		for _, node := range cluster.Nodes {
			sum += node.Metric(name)
		}
		return sum
	}
	require.Zero(t, total("quorate_members_replaced_total")+total("quorate_set_aside_directories"))

	damaged := cluster.Follower()
	damaged.Stop()
	require.NoError(t, os.WriteFile(firstMatch(t, damaged.DataDir, "member/wal/*.wal"), slices.Repeat([]byte{7}, 9000), 0o600))
	damaged.Start()
	require.Equal(t, 1.0, total("quorate_members_replaced_total"))
	waitForValue(t, damaged, "quorate_set_aside_directories", 1)
	require.NoError(t, os.RemoveAll(firstMatch(t, damaged.DataDir, "damaged-*")))
	waitForValue(t, damaged, "quorate_set_aside_directories", 0)
}

func TestATornWriteCountsAsARepair(t *testing.T) {
	t.Parallel()
	node := framework.StartSingle(t, framework.Quorate(t))
	require.Zero(t, node.Metric("quorate_wal_repairs_total"))
	node.Kill()
	path := firstMatch(t, node.DataDir, "member/wal/*.wal")
	log, err := os.ReadFile(path)
	require.NoError(t, err)
	// Records are padded to 8 bytes. This is the length of a further one, and nothing of its body.
	written := (len(strings.TrimRight(string(log), "\x00")) + 7) &^ 7
	require.NoError(t, os.WriteFile(path, append(log[:written], 64, 0, 0, 0, 0, 0, 0, 0), 0o600))
	node.Start()
	require.Equal(t, 1.0, node.Metric("quorate_wal_repairs_total"))
}

func firstMatch(t *testing.T, dir, pattern string) string {
	matches, err := filepath.Glob(filepath.Join(dir, pattern))
	require.NoError(t, err)
	require.NotEmpty(t, matches, pattern)
	return matches[0]
}
