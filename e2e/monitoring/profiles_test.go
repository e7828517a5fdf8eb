package monitoring

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate/e2e/framework"
)

const profilePath = "/debug/pprof/profile?seconds="

func startPprof(t *testing.T, args ...string) *framework.Process {
	// A debug build on a busy machine is slow to look up its names.
	patience := fmt.Sprintf("-timeout=%.0f", framework.Patience.Seconds())
	cmd := framework.Command(framework.Program(t, "go"), append([]string{"tool", "pprof", patience}, args...)...)
	cmd.Env = append(cmd.Env, "PPROF_TMPDIR="+t.TempDir())
	return framework.Start(t, cmd)
}

// keepBusy writes and reads until the function that it returns is called. No call may fail.
func keepBusy(t *testing.T, cluster *framework.Cluster) (finish func()) {
	ctx, stop := context.WithCancel(t.Context())
	client, failures := cluster.Client(), make([]error, 8)
	var workers sync.WaitGroup
	for worker := range failures {
		workers.Go(func() {
			for key := fmt.Sprint(worker); ctx.Err() == nil && failures[worker] == nil; {
				_, put := client.Put(t.Context(), key, strings.Repeat("v", 1000))
				_, read := client.Get(t.Context(), key)
				failures[worker] = errors.Join(put, read)
			}
		})
	}
	return func() {
		stop()
		workers.Wait()
		require.NoError(t, errors.Join(failures...))
	}
}

func TestGoToolPprofReadsTheProfilesOfABusyCluster(t *testing.T) {
	cluster := framework.StartCluster(t, framework.Config{Flags: []string{"--enable-pprof=true", "--election-timeout=3000"}})
	finish := keepBusy(t, cluster)
	var runs []*framework.Process
	for _, node := range cluster.Nodes {
		runs = append(runs, startPprof(t, "-traces", node.ClientURL+profilePath+"3"))
	}
	for _, run := range runs {
		report := run.OK()
		for _, expected := range []string{"Type: cpu", "thread:  raft", "quorate::", "tokio::runtime::"} {
			require.Contains(t, report, expected)
		}
	}
	finish()
	cluster.RequireSameHistory()
}

func TestOnlyOneProfileIsTakenAtATime(t *testing.T) {
	t.Parallel()
	node := framework.StartSingle(t, framework.Quorate(t), "--enable-pprof=true")
	waitForStatus := func(expected int) {
		framework.Eventually(t, http.StatusText(expected), func() error {
			if status, body := get(t, node.ClientURL+profilePath+"1"); status != expected {
				return fmt.Errorf("%d: %q", status, body)
			}
			return nil
		})
	}
	// Of two long ones, the one that ends was refused, and so the other is under way.
	beginLongProfile := func() (abandon context.CancelFunc) {
		ctx, abandon := context.WithCancel(t.Context())
		ended := make(chan int, 2)
		for range 2 {
			request, err := http.NewRequestWithContext(ctx, http.MethodGet, node.ClientURL+profilePath+"300", nil)
			require.NoError(t, err)
			go func() {
				if response, err := http.DefaultClient.Do(request); err == nil {
					ended <- response.StatusCode
					response.Body.Close()
				}
			}()
		}
		require.Equal(t, http.StatusConflict, framework.Receive(t, ended))
		return abandon
	}

	abandon := beginLongProfile()
	require.Contains(t, startPprof(t, "-top", node.ClientURL+profilePath+"1").Fails(), "another CPU profile is being taken")
	abandon()
	waitForStatus(http.StatusOK)

	defer beginLongProfile()()
	require.Zero(t, node.Stop())
}

func TestProfilesAreServedOnlyWithTheFlagAndToClients(t *testing.T) {
	t.Parallel()
	metrics := framework.FreeURL(t, "http")
	with := framework.StartSingle(t, framework.Quorate(t), "--enable-pprof=true", "--listen-metrics-urls="+metrics)
	without := framework.StartSingle(t, framework.Quorate(t), "--log-level=debug")
	noTemp := framework.NewNode(t, framework.Quorate(t), "solo", "--enable-pprof=true")
	noTemp.Env = []string{"TMPDIR=" + filepath.Join(t.TempDir(), "missing")}
	noTemp.Start()
	for _, expected := range []struct {
		url    string
		status int
		text   string
	}{
		{with.ClientURL + "/debug/pprof/", 200, "profile?seconds="},
		{with.ClientURL + "/debug/pprof/heap", 501, "only Go programs"},
		{with.ClientURL + "/debug/pprof/other", 404, ""},
		{with.ClientURL + profilePath + "0", 400, "from 1 to 300"},
		{with.ClientURL + profilePath + "301", 400, "from 1 to 300"},
		{with.ClientURL + profilePath + "soon", 400, "from 1 to 300"},
		{noTemp.ClientURL + profilePath + "1", 500, "set TMPDIR"},
		{metrics + "/debug/pprof/", 404, ""},
		{without.ClientURL + "/debug/pprof/", 404, ""},
		{without.ClientURL + profilePath + "1", 404, ""},
		{startGrpcProxy(t, with) + "/debug/pprof/", 404, ""},
		{startGrpcProxy(t, without, "--enable-pprof") + profilePath + "1", 200, ""},
	} {
		status, body := get(t, expected.url)
		require.Equal(t, expected.status, status, expected.url)
		require.Contains(t, body, expected.text, expected.url)
	}
}
