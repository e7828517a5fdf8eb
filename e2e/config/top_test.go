package config

import (
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate/e2e/framework"
)

func TestTopIsLiveOnATerminalAndLeavesItAsItWas(t *testing.T) {
	t.Parallel()
	node := framework.StartSingle(t, framework.Quorate(t))
	top := fmt.Sprintf("%s top --dial-timeout=60s --command-timeout=60s --endpoints %s", framework.Quorate(t), node.ClientURL)
	cmd := framework.Command(framework.Program(t, "script"), "--quiet", "--return", "--command", "stty -g; "+top+" && stty -g", "/dev/null")
	cmd.Env = append(cmd.Env, "TERM=xterm")
	keyboard, err := cmd.StdinPipe()
	require.NoError(t, err)
	terminal := framework.Start(t, cmd)
	press := func(key string) {
		_, err := io.WriteString(keyboard, key)
		require.NoError(t, err)
	}

	terminal.WaitForLog("by requests")
	_, err = node.Client().Put(framework.Context(t), "fresh-key", "v")
	require.NoError(t, err)
	terminal.WaitForLog("fresh-key")
	press("b")
	terminal.WaitForLog("by bytes")
	node.Kill()
	terminal.WaitForLog("OUT OF DATE")
	press("q")

	shown := terminal.OK()
	before, _, _ := strings.Cut(shown, "\x1b[?1049h")
	_, after, hasLeft := strings.Cut(shown, "\x1b[?1049l")
	require.True(t, hasLeft)
	require.Equal(t, strings.TrimSpace(before), strings.TrimSpace(after), "the terminal's settings")
}
