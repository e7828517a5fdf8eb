package framework

import (
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var (
	// A shell block, and the text block straight after it, which shows its output.
	manualBlock = regexp.MustCompile("(?s)```sh\n(.*?)```\n(?:\n```text\n(.*?)```)?")
	// Revisions, IDs, times, sizes and directories differ from run to run.
	manualFigure = regexp.MustCompile(`\S*\d\S*( [kM]?B\b)?|/var/\S+`)
)

// Manual runs the shell blocks of a page under docs/. A mark is text that only one block contains.
type Manual struct {
	// Text is the whole page.
	Text string
	// Dir is where the commands run.
	Dir string
	// Env goes to every command.
	Env      []string
	shown    map[string]string
	unused   map[string]bool
	exports  string
	examples map[string]string
	t        testing.TB
}

// OpenManual puts quorate and etcdctl on the commands' PATH.
func OpenManual(t testing.TB, page string) *Manual {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(Root(), "docs", page))
	require.NoError(t, err)
	m := &Manual{Text: string(text), Dir: t.TempDir(), t: t}
	m.shown, m.unused, m.examples = map[string]string{}, map[string]bool{}, map[string]string{}
	for _, block := range manualBlock.FindAllStringSubmatch(m.Text, -1) {
		m.shown[block[1]], m.unused[block[1]] = block[2], true
	}
	m.Env = []string{"PATH=" + m.Dir + ":" + os.Getenv("PATH"), "ETCDCTL_DIAL_TIMEOUT=60s", "ETCDCTL_COMMAND_TIMEOUT=60s"}
	m.Provide("quorate", Quorate(t))
	m.Provide("etcdctl", EtcdTool(t, "etcdctl"))
	return m
}

// Provide puts a program on the commands' PATH.
func (m *Manual) Provide(name, program string) {
	require.NoError(m.t, os.Symlink(program, filepath.Join(m.Dir, name)))
}

// Substitute has later commands use a real value, such as a time, for the page's example of one.
func (m *Manual) Substitute(example, value string) {
	m.t.Helper()
	require.Contains(m.t, m.Text, example)
	m.examples[example] = value
}

// Export runs a block before each later one, as if all were typed into one shell.
func (m *Manual) Export(mark string) { m.exports += m.Take(mark) }

// Take returns a block, which then counts as used.
func (m *Manual) Take(mark string) string {
	m.t.Helper()
	var found []string
	for block := range m.shown {
		if strings.Contains(block, mark) {
			found = append(found, block)
		}
	}
	require.Len(m.t, found, 1, "blocks with %q", mark)
	delete(m.unused, found[0])
	return found[0]
}

// Command is for a block that keeps running, or may fail.
func (m *Manual) Command(mark string, variables ...string) *exec.Cmd {
	m.t.Helper()
	script := m.exports + m.Take(mark)
	for example, value := range m.examples {
		script = strings.ReplaceAll(script, example, value)
	}
	cmd := Command("bash", "-euo", "pipefail", "-c", script)
	cmd.Dir, cmd.Env = m.Dir, slices.Concat(cmd.Env, m.Env, variables)
	return cmd
}

// Run requires success, and the output that the page shows, if any, but for its figures.
func (m *Manual) Run(mark string, variables ...string) string {
	m.t.Helper()
	output := Run(m.t, m.Command(mark, variables...)).OK()
	words := func(text string) string {
		return strings.Join(strings.Fields(manualFigure.ReplaceAllString(text, "#")), " ")
	}
	if shown := m.Shown(mark); shown != "" {
		assert.Equal(m.t, words(shown), words(output), "the block with %q printed:\n%s", mark, output)
	}
	return output
}

// Shown is the output that the page shows for a block, for a test that compares it in its own way.
func (m *Manual) Shown(mark string) string {
	m.t.Helper()
	return m.shown[m.Take(mark)]
}

// RequireAllUsed keeps a block from being added to the page without a test.
func (m *Manual) RequireAllUsed() {
	m.t.Helper()
	require.Empty(m.t, slices.Collect(maps.Keys(m.unused)), "blocks that were not run")
}
