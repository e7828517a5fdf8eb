package config

import (
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quorate/e2e/framework"
)

func TestEveryFlagInEtcdsHelpIsKnown(t *testing.T) {
	t.Parallel()
	flags := map[string]bool{}
	for _, etcd := range []string{framework.Etcd(t), framework.NewestEtcd(t)} {
		help := framework.Run(t, framework.Command(etcd, "--help")).Log()
		found := regexp.MustCompile(`(?m)^\s+(--[a-z0-9-]+)`).FindAllStringSubmatch(help, -1)
		require.Greater(t, len(found), 50)
		for _, match := range found {
			flags[match[1]] = true
		}
	}
	answerTo := func(flag string) string {
		return framework.Run(t, framework.Command(framework.Quorate(t), flag+"=1", "--help")).Log()
	}
	require.Contains(t, answerTo("--no-such-thing"), "unknown flag")
	for flag := range flags {
		assert.NotContains(t, answerTo(flag), "unknown flag")
	}
}

func TestBashCompletesFlagsAndChoices(t *testing.T) {
	t.Parallel()
	complete := func(previous, current string) string {
		script := `source <("$0" completions bash); COMP_WORDS=(quorate "$1" "$2"); COMP_CWORD=2
			_quorate quorate "$2" "$1"; echo "${COMPREPLY[@]}"`
		bash := framework.Command("bash", "-c", script, framework.Quorate(t), previous, current)
		return framework.Run(t, bash).OK()
	}
	require.Equal(t, "--resolve-timeout", complete("--pre-vote", "--resolve"))
	require.Equal(t, "existing", complete("--initial-cluster-state", "e"))
}
