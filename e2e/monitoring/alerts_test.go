// Package monitoring checks metrics, alert rules, the dashboard, traces and profiles with the
// programs that read them.
package monitoring

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"gopkg.in/yaml.v3"

	"quorate/e2e/framework"
)

const ruleTests = "testdata/alerts_test.yml"

type rule struct {
	Alert, Expr         string
	Labels, Annotations map[string]string
}

func shipped(name string) string {
	return filepath.Join(framework.Root(), "deploy", "monitoring", name)
}

func readYAML(t *testing.T, path string, into any) {
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	require.NoError(t, yaml.Unmarshal(text, into))
}

func rules(t *testing.T) (all []rule) {
	var file struct{ Groups []struct{ Rules []rule } }
	readYAML(t, shipped("alerts.yml"), &file)
	for _, group := range file.Groups {
		all = append(all, group.Rules...)
	}
	require.NotEmpty(t, all)
	return all
}

func TestPromtoolPassesTheRules(t *testing.T) {
	t.Parallel()
	promtool := framework.Program(t, "promtool")
	framework.Run(t, framework.Command(promtool, "check", "rules", "--lint-fatal", shipped("alerts.yml"))).OK()
	framework.Run(t, framework.Command(promtool, "test", "rules", ruleTests)).OK()
}

func TestEveryRuleIsTestedBothWaysAndExplained(t *testing.T) {
	t.Parallel()
	var file struct {
		Tests []struct {
			Checks []struct {
				Expr    string
				Samples []any `yaml:"exp_samples"`
			} `yaml:"promql_expr_test"`
		}
	}
	readYAML(t, ruleTests, &file)
	manual, err := os.ReadFile(filepath.Join(framework.Root(), "docs", "monitoring.md"))
	require.NoError(t, err)
	for _, rule := range rules(t) {
		fires := map[bool]bool{}
		for _, test := range file.Tests {
			for _, check := range test.Checks {
				if strings.Contains(check.Expr, `alertname="`+rule.Alert+`"`) {
					fires[len(check.Samples) > 0] = true
				}
			}
		}
		require.Len(t, fires, 2, "%s needs a check in which it fires, and one in which it does not", rule.Alert)
		require.Contains(t, []string{"critical", "warning", "info"}, rule.Labels["severity"], rule.Alert)
		require.NotEmpty(t, rule.Annotations["summary"], rule.Alert)
		require.NotEmpty(t, rule.Annotations["description"], rule.Alert)
		require.True(t, strings.Contains(string(manual), "`"+rule.Alert+"`"), "the manual lacks %s", rule.Alert)
	}
}
