package core

import (
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"slices"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"quorate/e2e/framework"
)

const inNamespaces = "CORE_IN_NAMESPACES"

func TestScriptsClusterRunsTheProcfile(t *testing.T) {
	t.Parallel()
	isolated(t, func() { runProcfile(t, "scripts/cluster") })
}

func TestHonchoRunsTheProcfile(t *testing.T) {
	t.Parallel()
	isolated(t, func() { runProcfile(t, framework.PythonTool(t, "honcho"), "start") })
}

// standInForCheckout fills dir with what scripts/cluster needs, so that no data lands in the real one.
func standInForCheckout(t *testing.T, dir string) {
	for _, name := range []string{"Procfile", "scripts/cluster", "scripts/common.sh"} {
		link(t, filepath.Join(dir, name), filepath.Join(framework.Root(), name))
	}
	// A test run in the background ignores SIGINT, and children would inherit that.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGINT)
}

func link(t *testing.T, name, target string) {
	require.NoError(t, os.MkdirAll(filepath.Dir(name), 0o700))
	require.NoError(t, os.Symlink(target, name))
}

func runProcfile(t *testing.T, runner string, args ...string) {
	dir := t.TempDir()
	standInForCheckout(t, dir)
	link(t, filepath.Join(dir, "target/release/quorate"), framework.Quorate(t))
	cmd := framework.Command(runner, args...)
	cmd.Dir, cmd.Env = dir, append(cmd.Env, "QUORATE_BIN=target/release/quorate")
	before := processesInThisNetwork(t)
	process := framework.Start(t, cmd)

	at := func(port int) framework.Endpoints {
		return framework.Endpoints{T: t, URLs: []string{fmt.Sprint("http://127.0.0.1:", port)}}
	}
	ctx, proxy := framework.Context(t), at(23790).Client()
	framework.Eventually(t, "a put through the proxy", func() error {
		_, err := proxy.Put(ctx, "color", "teal")
		return err
	})
	members := map[uint64]bool{}
	for _, port := range []int{2379, 22379, 32379} {
		reply, err := at(port).Client().Get(ctx, "color")
		require.NoError(t, err)
		require.Len(t, reply.Kvs, 1)
		require.Equal(t, "teal", string(reply.Kvs[0].Value))
		members[reply.Header.MemberId] = true
	}
	require.Len(t, members, 3)
	require.DirExists(t, filepath.Join(dir, "infra1.etcd"))
	require.Greater(t, len(processesInThisNetwork(t)), len(before)+4)

	// Only the runner gets the signal, so it has to stop the others itself.
	process.Signal(syscall.SIGINT)
	require.Contains(t, []int{0, 128 + int(syscall.SIGINT)}, process.Wait())
	framework.Eventually(t, "every process to end", func() error {
		if now := processesInThisNetwork(t); !slices.Equal(before, now) {
			return fmt.Errorf("there were %v, and are %v", before, now)
		}
		return nil
	})
}

// isolated runs the test again in namespaces of its own, and calls body there. The Procfile's fixed
// ports are free in them, and whatever a runner leaves behind ends with them.
func isolated(t *testing.T, body func()) {
	if os.Getenv(inNamespaces) != "" {
		raiseLoopback(t)
		body()
		return
	}
	runtime.LockOSThread() // Pdeathsig follows the thread
	cmd := framework.Command("/proc/self/exe", "-test.v", "-test.run=^"+t.Name()+"$")
	cmd.Env = append(cmd.Env, inNamespaces+"=1")
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNET | syscall.CLONE_NEWPID,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
		Pdeathsig:   syscall.SIGKILL,
	}
	// Not framework.Run, whose patience would end before that of the test inside.
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", output)
	require.Contains(t, string(output), "--- PASS: "+t.Name())
}

func raiseLoopback(t *testing.T) {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM, 0)
	require.NoError(t, err)
	defer unix.Close(socket)
	request, err := unix.NewIfreq("lo")
	require.NoError(t, err)
	request.SetUint16(unix.IFF_UP)
	require.NoError(t, unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, request))
}

func processesInThisNetwork(t *testing.T) []string {
	own, err := os.Readlink("/proc/self/ns/net")
	require.NoError(t, err)
	processes, err := filepath.Glob("/proc/[0-9]*")
	require.NoError(t, err)
	return slices.DeleteFunc(processes, func(process string) bool {
		network, _ := os.Readlink(filepath.Join(process, "ns", "net"))
		return network != own
	})
}
