package core

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate/e2e/framework"
)

// failOnATerminal returns the log of a start that fails.
func failOnATerminal(t *testing.T, term string) string {
	failingStart := fmt.Sprintf("'%s' --data-dir='%s' --listen-client-urls=%[3]s --advertise-client-urls=%[3]s",
		framework.Quorate(t), t.TempDir(), framework.FreeURL(t, "https"))
	script := framework.Command(framework.Program(t, "script"), "--quiet", "--return", "--command", failingStart, "/dev/null")
	script.Env = append(script.Env, "TERM="+term)
	return framework.Run(t, script).Fails()
}

func TestLogIsTextOnAPersonsTerminal(t *testing.T) {
	t.Parallel()
	log := failOnATerminal(t, "xterm")
	require.Contains(t, log, "--cert-file")
	require.NotContains(t, log, `"level"`)
}

// Expect-style programs give a server a terminal, and parse its log.
func TestLogIsJSONOnAProgramsTerminal(t *testing.T) {
	t.Parallel()
	log := failOnATerminal(t, "")
	require.Contains(t, log, `"level":"fatal"`)
	for line := range strings.Lines(log) {
		require.True(t, json.Valid([]byte(line)), line)
	}
}
