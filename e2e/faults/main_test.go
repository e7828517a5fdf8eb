// Package faults runs real members through crashes, partitions, bad disks, overload and abuse.
package faults

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"quorate/e2e/framework"
)

const (
	mib         = 1 << 20
	inNamespace = "FAULTS_IN_NAMESPACE"
)

// The tests run in user and mount namespaces of their own, where they may mount small disks.
func TestMain(m *testing.M) {
	if os.Getenv(inNamespace) != "" {
		os.Exit(m.Run())
	}
	runtime.LockOSThread() // Pdeathsig follows the thread
	cmd := exec.Command("/proc/self/exe", os.Args[1:]...)
	cmd.Env = append(os.Environ(), inNamespace+"=1")
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNS,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
		Pdeathsig:   syscall.SIGKILL,
	}
	if err := cmd.Run(); err != nil {
		fmt.Println("the tests, in user and mount namespaces:", err)
		os.Exit(1)
	}
}

// put repeats a put until it is acknowledged.
func put(t *testing.T, client *clientv3.Client, key, value string) {
	t.Helper()
	framework.Eventually(t, "a put", func() error {
		ctx, cancel := context.WithTimeout(t.Context(), framework.Patience)
		defer cancel()
		_, err := client.Put(ctx, key, value)
		return err
	})
}

func count(t *testing.T, client *clientv3.Client, prefix string) (keys int) {
	t.Helper()
	framework.Eventually(t, "a count", func() error {
		reply, err := client.Get(framework.Context(t), prefix, clientv3.WithPrefix(), clientv3.WithCountOnly())
		if err == nil {
			keys = int(reply.Count)
		}
		return err
	})
	return keys
}

// waitForReadyz waits until the page has this status and holds this text.
func waitForReadyz(t *testing.T, node *framework.Node, status int, text string) {
	t.Helper()
	client := node.Endpoints().HTTP()
	framework.Eventually(t, "/readyz of "+node.Name, func() error {
		reply, err := client.Get(node.ClientURL + "/readyz?exclude=linearizable_read")
		require.NoError(t, err)
		defer reply.Body.Close()
		body, err := io.ReadAll(reply.Body)
		require.NoError(t, err)
		if reply.StatusCode != status || !strings.Contains(string(body), text) {
			return fmt.Errorf("%s: %s", reply.Status, body)
		}
		return nil
	})
}

func term(t *testing.T, node *framework.Node) uint64 {
	t.Helper()
	client := node.Client()
	defer client.Close()
	status, err := client.Status(framework.Context(t), node.ClientURL)
	require.NoError(t, err)
	return status.RaftTerm
}

func address(url string) string {
	_, address, _ := strings.Cut(url, "://")
	return address
}
