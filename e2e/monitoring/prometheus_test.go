package monitoring

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate/e2e/framework"
)

var (
	labelLists  = regexp.MustCompile(`\{[^}]*\}|(by|without) \([^)]*\)`)
	metricNames = regexp.MustCompile(`\b(quorate|etcd|grpc|process)_\w+`)
	labelValues = regexp.MustCompile(`^label_values\((.*), (\w+)\)$`)
	variables   = strings.NewReplacer(
		"$job", "members", "$proxy_job", "proxies", "$instance", ".*", "$__rate_interval", "1m")
)

// dashboardQueries has those of the panels and of the variables, as Grafana would send them.
func dashboardQueries(t *testing.T) (queries []string) {
	var dashboard struct {
		Panels     []struct{ Targets []struct{ Expr string } }
		Templating struct {
			List []struct{ Type, Query string }
		}
	}
	text, err := os.ReadFile(shipped("dashboard.json"))
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(text, &dashboard))
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, variables.Replace(target.Expr))
		}
	}
	require.NotEmpty(t, queries)
	for _, variable := range dashboard.Templating.List {
		if variable.Type == "query" {
			queries = append(queries, variables.Replace(labelValues.ReplaceAllString(variable.Query, "count by ($2) ($1)")))
		}
	}
	return queries
}

// startPrometheus scrapes each job's URL, and returns its own.
func startPrometheus(t *testing.T, jobs map[string]string) string {
	dir, own := t.TempDir(), framework.FreeURL(t, "http")
	config := fmt.Sprintf("global: {scrape_interval: 1s}\nrule_files: [%q]\nscrape_configs:\n", shipped("alerts.yml"))
	for job, target := range jobs {
		config += fmt.Sprintf("- {job_name: %s, static_configs: [{targets: [%q]}]}\n", job, address(target))
	}
	require.NoError(t, os.WriteFile(filepath.Join(dir, "config.yml"), []byte(config), 0o600))
	framework.Start(t, framework.Command(framework.Program(t, "prometheus"),
		"--config.file="+filepath.Join(dir, "config.yml"),
		"--storage.tsdb.path="+filepath.Join(dir, "data"),
		"--web.listen-address="+address(own),
	)).WaitForLog("Server is ready")
	return own
}

func countSeries(t *testing.T, prometheus, query string) int {
	response, err := http.PostForm(prometheus+"/api/v1/query", url.Values{"query": {query}})
	require.NoError(t, err)
	defer response.Body.Close()
	var answer struct {
		Error string
		Data  struct{ Result []any }
	}
	require.NoError(t, json.NewDecoder(response.Body).Decode(&answer))
	require.Empty(t, answer.Error, query)
	return len(answer.Data.Result)
}

func TestPrometheusFindsDataForEveryRuleAndPanel(t *testing.T) {
	t.Parallel()
	limits := filepath.Join(t.TempDir(), "limits.yml")
	require.NoError(t, os.WriteFile(limits, []byte("everyone-else: {requests-per-second: 0, log-only: true}"), 0o600))
	metrics := framework.FreeURL(t, "http")
	cluster := framework.NewCluster(t, framework.Config{Size: 1, Calm: true, Flags: []string{
		"--listen-metrics-urls=" + metrics, "--client-limits-file=" + limits, "--backup-url=file://" + t.TempDir(),
	}, Prepare: func(node *framework.Node) {
		node.Flags = append(node.Flags, "--listen-client-urls="+node.ClientURL+","+framework.FreeURL(t, "https"))
		node.Flags = append(node.Flags, framework.NewAuthority(t).Issue("member").ServerFlags("")...)
	}})
	cluster.Start()
	proxy := cluster.NewProxy()
	proxy.Start()
	prometheus := startPrometheus(t, map[string]string{"members": metrics, "proxies": proxy.ClientURL})

	queries := dashboardQueries(t)
	expressions := strings.Join(queries, " ")
	for _, rule := range rules(t) {
		expressions += " " + rule.Expr
	}
	queries = append(queries, metricNames.FindAllString(labelLists.ReplaceAllString(expressions, ""), -1)...)

	client := proxy.Client()
	framework.Eventually(t, "data for every query", func() (failures error) {
		_, err := client.Put(framework.Context(t), "key", "value")
		require.NoError(t, err)
		_, err = client.Compact(framework.Context(t), 1<<40)
		require.Error(t, err)
		var empty []string
		for _, query := range queries {
			if countSeries(t, prometheus, query) == 0 {
				empty = append(empty, query)
				failures = errors.Join(failures, errors.New(query))
			}
		}
		queries = empty
		framework.Pause()
		return failures
	})
}
