// Package framework starts quorate, etcd and outside clients for the end-to-end tests.
//
// Every helper fails the test instead of returning an error, and cleans up after it. A failed
// test prints the logs of its processes.
package framework

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
)

// Root is the repository's top directory.
func Root() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(file), "..", "..")
}

// Quorate is the binary under test: QUORATE_BIN, or else the debug build.
func Quorate(t testing.TB) string {
	t.Helper()
	if path := os.Getenv("QUORATE_BIN"); path != "" {
		return Program(t, path)
	}
	return Program(t, filepath.Join(Root(), "target", "debug", "quorate"))
}

// Etcd is the reference server.
func Etcd(t testing.TB) string {
	t.Helper()
	return EtcdTool(t, "etcd")
}

// NewestEtcd is the release that go.mod pins as a tool. Go compiles it on first use.
func NewestEtcd(t testing.TB) string {
	t.Helper()
	return goTool(t, newestEtcd)
}

// NewestEtcdutl is of the same release as NewestEtcd.
func NewestEtcdutl(t testing.TB) string {
	t.Helper()
	return goTool(t, newestEtcdutl)
}

func goTool(t testing.TB, build func() ([]byte, error)) string {
	t.Helper()
	path, err := build()
	if err != nil {
		t.Fatalf("%v: %s", err, path)
	}
	return Program(t, strings.TrimSpace(string(path)))
}

var (
	newestEtcd    = sync.OnceValues(exec.Command("go", "tool", "-n", "go.etcd.io/etcd/server/v3").Output)
	newestEtcdutl = sync.OnceValues(exec.Command("go", "tool", "-n", "go.etcd.io/etcd/etcdutl/v3").Output)
)

// Etcdutl has the offline commands of Etcd's release. In 3.4 that is etcdctl.
func Etcdutl(t testing.TB) string {
	t.Helper()
	if Minor(t, Etcd(t)) == 4 {
		return EtcdTool(t, "etcdctl")
	}
	return EtcdTool(t, "etcdutl")
}

// EtcdTool finds etcd, etcdctl or etcdutl in ETCD_BIN_DIR, or on PATH if that is not set.
func EtcdTool(t testing.TB, name string) string {
	t.Helper()
	return Program(t, filepath.Join(os.Getenv("ETCD_BIN_DIR"), name))
}

// Program resolves a name or path to an executable. A missing program fails the test.
func Program(t testing.TB, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err == nil {
		path, err = filepath.Abs(path)
	}
	if err != nil {
		t.Fatalf("%v; scripts/e2e installs and builds what the tests need", err)
	}
	return path
}

// Minor is 4 for a server that reports etcd version 3.4.x.
func Minor(t testing.TB, server string) int {
	t.Helper()
	output := Run(t, Command(server, "--version")).OK()
	_, version, _ := strings.Cut(output, "etcd Version: ")
	var minor int
	if _, err := fmt.Sscanf(version, "3.%d", &minor); err != nil {
		t.Fatalf("no etcd version in %q", output)
	}
	return minor
}

// Python runs the interpreter of the virtualenv into which scripts/e2e has installed the
// requirements.txt of each group.
func Python(t testing.TB, args ...string) *exec.Cmd {
	t.Helper()
	return Command(PythonTool(t, "python"), args...)
}

// PythonTool finds a program in that virtualenv.
func PythonTool(t testing.TB, name string) string {
	t.Helper()
	return Program(t, filepath.Join(Tools(), "venv", "bin", name))
}

// Tools is where scripts/e2e and the groups' setup scripts install programs.
func Tools() string {
	if dir := os.Getenv("E2E_TOOLS"); dir != "" {
		return dir
	}
	return filepath.Join(Root(), "target", "e2e")
}
