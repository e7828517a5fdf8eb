// Package packaging checks what a user installs and deploys.
package packaging

import (
	"bytes"
	"debug/elf"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gopkg.in/yaml.v3"

	"quorate/e2e/framework"
)

func only(t *testing.T, pattern ...string) string {
	matches, err := filepath.Glob(filepath.Join(pattern...))
	require.NoError(t, err)
	require.Len(t, matches, 1)
	return matches[0]
}

func TestThePackagedProgramsFormACluster(t *testing.T) {
	t.Parallel()
	out, fromTar, fromDeb := t.TempDir(), t.TempDir(), t.TempDir()
	pack := framework.Command(filepath.Join(framework.Root(), "scripts", "package"), out)
	pack.Env = append(pack.Env, "QUORATE_BIN="+framework.Quorate(t), "GZIP_LEVEL=1")
	framework.Run(t, pack).OK()
	framework.Run(t, framework.Command("tar", "-C", fromTar, "-xf", only(t, out, "*.tar.gz"))).OK()
	framework.Run(t, framework.Command("dpkg-deb", "--extract", only(t, out, "*.deb"), fromDeb)).OK()
	only(t, fromDeb, "usr/lib/systemd/system/quorate.service")
	only(t, fromDeb, "usr/share/bash-completion/completions/quorate")
	only(t, fromDeb, "usr/share/doc/quorate/deploy/monitoring/alerts.yml")
	only(t, fromTar, "*", "deploy/monitoring/dashboard.json")

	tarred, packed := only(t, fromTar, "*", "quorate"), only(t, fromDeb, "usr/bin/quorate")
	binary, err := elf.Open(packed)
	require.NoError(t, err)
	defer binary.Close()
	require.NotNil(t, binary.Section(".symtab"), "a CPU profile would name no functions")
	cluster := framework.StartCluster(t, framework.Config{Programs: []string{tarred, packed, packed}})
	cluster.Nodes[0].Endpoints().Etcdctl("put", "color", "teal").OK()
	require.Equal(t, "color\nteal", cluster.Nodes[1].Endpoints().Etcdctl("get", "color").OK())
}

func TestSystemdIsToldOfReadinessAndOfStopping(t *testing.T) {
	t.Parallel()
	dir, err := os.MkdirTemp("", "notify") // A socket's path must be short.
	require.NoError(t, err)
	defer os.RemoveAll(dir)
	socket, err := net.ListenPacket("unixgram", filepath.Join(dir, "socket"))
	require.NoError(t, err)
	defer socket.Close()
	require.NoError(t, socket.SetDeadline(time.Now().Add(framework.Patience)))
	next := func() string {
		message := make([]byte, 100)
		size, _, err := socket.ReadFrom(message)
		require.NoError(t, err)
		return strings.TrimSpace(string(message[:size]))
	}

	node := framework.NewNode(t, framework.Quorate(t), "solo")
	node.Env = []string{"NOTIFY_SOCKET=" + socket.LocalAddr().String()}
	node.Spawn()
	require.Equal(t, "READY=1", next())
	node.Endpoints().Etcdctl("put", "color", "teal").OK()
	require.Zero(t, node.Stop())
	require.Equal(t, "STOPPING=1", next())
}

// Each pod's arguments, with loopback ports in place of its name and its volume in a directory.
func TestTheStatefulSetsArgumentsFoundAndMendACluster(t *testing.T) {
	t.Parallel()
	manifest, err := os.ReadFile(filepath.Join(framework.Root(), "deploy", "statefulset.yaml"))
	require.NoError(t, err)
	var set struct {
		Spec struct {
			Template struct {
				Spec struct{ Containers []struct{ Args []string } }
			}
		}
	}
	require.NoError(t, yaml.Unmarshal(manifest[bytes.LastIndex(manifest, []byte("\n---\n")):], &set))
	args := strings.Join(set.Spec.Template.Spec.Containers[0].Args, " ")

	cluster := framework.NewCluster(t, framework.Config{})
	var hosts []string
	for i, node := range cluster.Nodes {
		node.Name = fmt.Sprint("quorate-", i)
		host := "http://" + node.Name + ".quorate.$(NAMESPACE).svc"
		hosts = append(hosts, host+":2380", node.PeerURL, host+":2379", node.ClientURL)
	}
	for _, node := range cluster.Nodes {
		own := strings.NewReplacer("$(POD)", node.Name, "/var/lib/quorate", node.DataDir,
			"http://0.0.0.0:2379", node.ClientURL, "http://0.0.0.0:2380", node.PeerURL,
			"http://0.0.0.0:2381", framework.FreeURL(t, "http"))
		node.Flags = strings.Fields(strings.NewReplacer(hosts...).Replace(own.Replace(args)))
	}
	cluster.Start()
	cluster.Endpoints().Etcdctl("put", "color", "teal").OK()
	wiped := cluster.Nodes[0]
	wiped.Kill()
	require.NoError(t, os.RemoveAll(wiped.DataDir))
	wiped.Start()
	require.Equal(t, "color\nteal", wiped.Endpoints().Etcdctl("get", "color").OK())
}
