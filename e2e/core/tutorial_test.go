package core

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate/e2e/framework"
)

func TestTheTutorial(t *testing.T) {
	t.Parallel()
	isolated(t, func() {
		r := newReader(t, "tutorial.md")
		cluster := r.start(r.Command("scripts/cluster\n"))
		r.sees(cluster, r.Shown("scripts/cluster\n"))
		// Terminal 3 lacks the variables that terminal 2 exports.
		watch := r.Command("watch --prefix")
		r.Export("export PATH")
		r.status("quorate status\n")

		r.runExactly("put /shop/color teal")
		r.runExactly("get --prefix /shop/")
		r.runExactly("put /shop/color amber")
		r.runExactly("put /shop/orders/ann")
		r.runExactly("put /shop/orders/bob")
		r.watchPutAndLease(r.start(watch))
		restarted := r.killAndRestartTheLeader(cluster)

		require.NoError(t, showsExcerpt(r.Shown("quorate top"), r.output("quorate top")))
		r.runExactly("del --prefix")
		// No request waits for its audit line.
		r.repeat("quorate audit", revisionsIn)
		r.Run("quorate audit")
		r.openTheConsole()
		r.runExactly("--to-revision 9\n")
		r.runExactly("--yes")
		r.runExactly("get /shop/ --prefix")

		require.Zero(t, r.interrupt(restarted))
		require.Zero(t, r.interrupt(cluster))
		r.Run("rm -r")
		left, err := filepath.Glob(filepath.Join(r.Dir, "*.etcd"))
		require.NoError(t, err)
		require.Empty(t, left)
		r.RequireAllUsed()
	})
}

func TestTheReadmeNeedsNoEtcdctl(t *testing.T) {
	t.Parallel()
	isolated(t, func() {
		r := newReader(t, "../README.md")
		require.NotContains(t, r.Take("curl"), "etcdctl")
		r.start(r.Command("cargo run")).WaitForLog("ready to serve client requests")
		shown, output := r.Shown("curl"), r.output("curl")
		replies := regexp.MustCompile(`(?m)^\{.*`)
		require.Equal(t, replies.FindAllString(shown, -1), replies.FindAllString(output, -1))
		require.Equal(t, statusLines(shown), statusLines(output))
		r.RequireAllUsed()
	})
}

// reader follows a page in a checkout in which nothing has been built yet.
type reader struct {
	*framework.Manual
	t *testing.T
}

// It "builds" the binary under test, so that a page must itself lead to target/release/quorate.
const standInForCargo = `#!/bin/sh -e
mkdir -p target/release
ln -sf "$BUILT" target/release/quorate
case "$*" in
"build --release") ;;
"run --release") exec target/release/quorate ;;
*) exit 1 ;;
esac
`

func newReader(t *testing.T, page string) reader {
	manual := framework.OpenManual(t, page)
	standInForCheckout(t, manual.Dir)
	require.NoError(t, os.Remove(filepath.Join(manual.Dir, "quorate")))
	require.NoError(t, os.WriteFile(filepath.Join(manual.Dir, "cargo"), []byte(standInForCargo), 0o700))
	manual.Env = append(manual.Env, "BUILT="+framework.Quorate(t), "QUORATE_BIN=", "CARGO_TARGET_DIR=", "no_proxy=*",
		// On a busy machine, `quorate status` would rightly call the disk slow.
		"ETCD_UNSAFE_NO_FSYNC=true")
	return reader{manual, t}
}

func (r reader) watchPutAndLease(watch *framework.Process) {
	events := r.Shown("watch --prefix")
	printedAll := func() {
		framework.Eventually(r.t, "the watch's events", func() error {
			if got := strings.TrimSpace(watch.Stdout()); got != strings.TrimSpace(events) {
				return fmt.Errorf("the page shows:\n%s\nbut it printed:\n%s", events, got)
			}
			return nil
		})
	}
	printedAll()
	r.runExactly("put /shop/color green")
	r.runExactly("lease grant")
	// What the watch prints later is shown after a sentence, instead of after a command.
	later := regexp.MustCompile("[^`]\n\n```text\n([^`]*)```")
	for _, block := range later.FindAllStringSubmatch(r.Text, -1) {
		events += block[1]
	}
	require.Contains(r.t, events, "DELETE")
	printedAll()
	r.interrupt(watch)
}

func (r reader) killAndRestartTheLeader(cluster *framework.Process) *framework.Process {
	leader := r.find(`(?m)^(\w+) +leader`, r.status("quorate status\n"))
	r.Substitute("19186", r.find(leader+` is process (\d+)`, cluster.Stdout()))
	r.Substitute("infra2", leader)
	r.Run("kill -9")
	require.Regexp(r.t, leader+" +voter +NO ANSWER", r.status("quorate status ||"))
	r.runExactly("put /shop/color violet")

	restarted := r.start(r.Command("--only"))
	r.sees(restarted, r.Shown("--only"))
	r.status("quorate status &&")
	require.Equal(r.t, 1, strings.Count(restarted.Stdout(), " is process "))
	return restarted
}

func (r reader) openTheConsole() {
	console := r.start(r.Command("quorate console"))
	r.sees(console, r.Shown("quorate console"))
	reply, err := http.Get(strings.TrimSpace(console.Stdout()))
	require.NoError(r.t, err)
	defer reply.Body.Close()
	page, err := io.ReadAll(reply.Body)
	require.NoError(r.t, err)
	require.Equal(r.t, http.StatusOK, reply.StatusCode)
	require.Contains(r.t, string(page), "<html")
	require.Zero(r.t, r.interrupt(console))
}

// start gives a block a process group, as a terminal does.
func (r reader) start(cmd *exec.Cmd) *framework.Process {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	return framework.Start(r.t, cmd)
}

// interrupt is Ctrl-C, and returns the exit code.
func (r reader) interrupt(process *framework.Process) int {
	require.NoError(r.t, syscall.Kill(-process.Pid(), syscall.SIGINT))
	return process.Wait()
}

func (r reader) output(mark string) string {
	r.t.Helper()
	return framework.Run(r.t, r.Command(mark)).OK()
}

// runExactly compares the figures too, since the page's sentences and later commands use them.
func (r reader) runExactly(mark string) {
	r.t.Helper()
	require.Equal(r.t, strings.TrimSpace(r.Shown(mark)), r.output(mark), "the block with %q", mark)
}

func (r reader) sees(process *framework.Process, excerpt string) {
	r.t.Helper()
	framework.Eventually(r.t, "the output that the page shows", func() error {
		running := process.Running()
		err := showsExcerpt(excerpt, process.Stdout())
		require.True(r.t, running, "it ended, after printing:\n%s", process.Log())
		return err
	})
}

// status waits out a start or an election, which a person types too slowly to see.
func (r reader) status(mark string) string {
	r.t.Helper()
	return r.repeat(mark, statusLines)
}

// repeat runs a block until its output has the same gist as the page's.
func (r reader) repeat(mark string, gist func(string) []string) (output string) {
	r.t.Helper()
	framework.Eventually(r.t, "the output that the page shows", func() error {
		process := framework.Run(r.t, r.Command(mark))
		output = process.Stdout()
		if slices.Equal(gist(r.Shown(mark)), gist(output)) {
			return nil
		}
		framework.Pause()
		return fmt.Errorf("the block with %q printed:\n%s", mark, process.Log())
	})
	return output
}

func (r reader) find(pattern, text string) string {
	r.t.Helper()
	match := regexp.MustCompile(pattern).FindStringSubmatch(text)
	require.NotNil(r.t, match, "%s in:\n%s", pattern, text)
	return match[1]
}

var (
	figure = regexp.MustCompile(`\S*\d\S*( ([kMG]?B|[µm]?s)\b)?`)
	// Warnings are about the machine, such as a disk that is nearly full.
	warning = regexp.MustCompile(`(?m)^WARNING: .*\n  Fix: .*`)
)

// masked is the lines that are not empty, with # for each word that has a digit.
func masked(text string) (lines []string) {
	for line := range strings.Lines(figure.ReplaceAllString(text, "#")) {
		if words := strings.Fields(line); len(words) > 0 {
			lines = append(lines, strings.Join(words, " "))
		}
	}
	return lines
}

// statusLines is the same whichever member leads, and whether or not it has a time for its syncs.
func statusLines(text string) []string {
	text = strings.NewReplacer("works, but needs attention", "is well", " - ", " # ").Replace(text)
	return slices.Sorted(slices.Values(masked(warning.ReplaceAllString(text, ""))))
}

// showsExcerpt wants the excerpt's lines in the output, in their order, with any others between.
func showsExcerpt(excerpt, output string) error {
	rest := masked(output)
	for _, line := range masked(strings.ReplaceAll(excerpt, "…", "")) {
		at := slices.Index(rest, line)
		if at < 0 {
			return fmt.Errorf("no line like %q in:\n%s", line, output)
		}
		rest = rest[at+1:]
	}
	return nil
}

// revisionsIn is the second column of `quorate audit`.
func revisionsIn(table string) (column []string) {
	table, _, _ = strings.Cut(table, "\n\n")
	for line := range strings.Lines(table) {
		if words := strings.Fields(line); len(words) > 1 {
			column = append(column, words[1])
		}
	}
	return column
}
