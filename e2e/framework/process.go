package framework

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const linesShownOnFailure = 60

// Command inherits none of the ETCD* variables, which servers and etcdctl would take for flags.
func Command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(entry string) bool {
		return strings.HasPrefix(entry, "ETCD")
	})
	// quorate then knows only the hosts file, and asks no name server outside the test.
	cmd.Env = append(cmd.Env, "QUORATE_RESOLV_CONF=/dev/null")
	return cmd
}

// Process is a child whose output is captured and which cannot outlive the test.
type Process struct {
	t              testing.TB
	cmd            *exec.Cmd
	exited         chan struct{}
	stdout, merged lockedBuffer
}

// Start runs cmd in the background.
func Start(t testing.TB, cmd *exec.Cmd) *Process {
	t.Helper()
	p := &Process{t: t, cmd: cmd, exited: make(chan struct{})}
	cmd.Stdout, cmd.Stderr = io.MultiWriter(&p.stdout, &p.merged), &p.merged
	cmd.WaitDelay = time.Second // a grandchild may hold the pipes open
	require.NoError(t, cmd.Start())
	reaper := startReaper(t, cmd.Process.Pid)
	go func() {
		_ = cmd.Wait()
		_ = reaper.Process.Kill()
		_ = reaper.Wait()
		close(p.exited)
	}()
	t.Cleanup(func() {
		wasRunning := p.Running()
		p.Kill()
		if t.Failed() && (wasRunning || !cmd.ProcessState.Success()) {
			lines := strings.Split(p.Log(), "\n")
			tail := lines[max(0, len(lines)-linesShownOnFailure):]
			t.Logf("--- %s (still running: %t)\n%s", cmd, wasRunning, strings.Join(tail, "\n"))
		}
	})
	return p
}

// The reaper kills pid once its standard input closes, as it does however this process dies.
func startReaper(t testing.TB, pid int) *exec.Cmd {
	reaper := exec.Command("/bin/sh", "-c", fmt.Sprintf("read -r _; kill -9 %d", pid))
	reaper.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	_, err := reaper.StdinPipe()
	require.NoError(t, err)
	require.NoError(t, reaper.Start())
	return reaper
}

// Run runs cmd to its end.
func Run(t testing.TB, cmd *exec.Cmd) *Process {
	t.Helper()
	p := Start(t, cmd)
	p.Wait()
	return p
}

// Log is standard output and standard error so far.
func (p *Process) Log() string { return p.merged.String() }

// Stdout is standard output so far.
func (p *Process) Stdout() string { return p.stdout.String() }

func (p *Process) Pid() int { return p.cmd.Process.Pid }

func (p *Process) Running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

// WaitForLog waits until the output contains text. It fails at once on an exit.
func (p *Process) WaitForLog(text string) {
	p.t.Helper()
	Eventually(p.t, fmt.Sprintf("%q from %s", text, p.cmd), func() error {
		running := p.Running()
		if strings.Contains(p.Log(), text) {
			return nil
		}
		require.True(p.t, running, "%s ended without printing %q:\n%s", p.cmd, text, p.Log())
		return fmt.Errorf("not printed")
	})
}

// Wait returns the exit code, which is -1 after a fatal signal.
func (p *Process) Wait() int {
	p.t.Helper()
	select {
	case <-p.exited:
	case <-time.After(Patience):
		p.t.Fatalf("timed out waiting for %s to exit", p.cmd)
	}
	return p.cmd.ProcessState.ExitCode()
}

// OK requires success, and returns standard output without surrounding space.
func (p *Process) OK() string {
	p.t.Helper()
	require.Zero(p.t, p.Wait(), "exit code of %s", p.cmd)
	return strings.TrimSpace(p.Stdout())
}

// Fails requires failure, and returns all output.
func (p *Process) Fails() string {
	p.t.Helper()
	require.NotZero(p.t, p.Wait(), "exit code of %s, which printed:\n%s", p.cmd, p.Log())
	return p.Log()
}

func (p *Process) Signal(signal syscall.Signal) {
	p.t.Helper()
	require.NoError(p.t, p.cmd.Process.Signal(signal))
}

// Kill is kill -9, and waits until the process is gone.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill()
	<-p.exited
}

// Stop sends SIGTERM, and returns the exit code.
func (p *Process) Stop() int {
	p.t.Helper()
	p.Signal(syscall.SIGTERM)
	return p.Wait()
}

type lockedBuffer struct {
	mutex  sync.Mutex
	buffer bytes.Buffer
}

func (b *lockedBuffer) Write(data []byte) (int, error) {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	return b.buffer.Write(data)
}

func (b *lockedBuffer) String() string {
	b.mutex.Lock()
	defer b.mutex.Unlock()
	return b.buffer.String()
}
