package core

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate/e2e/framework"
)

// `docker run -t` and expect-style harnesses give a server a terminal, and still parse its log.
func TestLogIsJSONOnATerminal(t *testing.T) {
	t.Parallel()
	failingStart := fmt.Sprintf("'%s' --data-dir='%s' --listen-client-urls=%[3]s --advertise-client-urls=%[3]s",
		framework.Quorate(t), t.TempDir(), framework.FreeURL(t, "https"))
	script := framework.Command(framework.Program(t, "script"), "--quiet", "--return", "--command", failingStart, "/dev/null")
	log := framework.Run(t, script).Fails()
	require.Contains(t, log, `"level":"fatal"`)
	for line := range strings.Lines(log) {
		require.True(t, json.Valid([]byte(line)), line)
	}
}
