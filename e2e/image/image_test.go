// Package image assembles the Dockerfile's targets on stand-ins for its base images, and runs them.
package image

import (
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate/e2e/framework"
)

func TestImages(t *testing.T) {
	b := newBuilder(t)
	own, replacement := b.build("own"), b.build("replacement", "--target", "etcd")

	// As kubeadm leaves them: the keys are root's, and closed to everyone else.
	pki, data := t.TempDir(), t.TempDir()
	made := framework.NewAuthority(t).Issue("etcd")
	files := &framework.TLSFiles{CA: pki + "/ca.crt", Cert: pki + "/server.crt", Key: pki + "/server.key"}
	for _, install := range [][]string{{"-m644", made.CA, files.CA}, {"-m644", made.Cert, files.Cert}, {"-m600", made.Key, files.Key}, {"-dm755", pki}} {
		framework.Run(t, framework.Command("install", install...)).OK()
	}
	mounts := []string{pki, data}
	node := framework.NewNode(t, "etcd", "control-plane", "--snapshot-count=10000", "--feature-gates=InitialCorruptCheck=true")
	node.DataDir = data
	node.SecureClients(files, files)
	node.SecurePeers(files)
	command := append([]string{"etcd"}, node.Args()...)

	t.Log("the etcd target, under a static pod's command, keys and exec probe")
	require.Empty(t, replacement.Entrypoint)
	require.Equal(t, []string{"/usr/local/bin/etcd"}, replacement.Cmd)
	require.Contains(t, replacement.start(nil, append(replacement.Cmd, "--version")...).OK(), "quorate Version")
	member := replacement.start(mounts, command...)
	member.WaitForLog(framework.Ready)
	etcdctl := func(args ...string) *framework.Process {
		return replacement.exec(mounts, slices.Concat([]string{"/usr/local/bin/etcdctl", "--endpoints", node.ClientURL,
			"--cacert", files.CA, "--cert", files.Cert, "--key", files.Key}, args)...)
	}
	etcdctl("endpoint", "health").OK()
	require.Equal(t, "OK", etcdctl("put", "color", "teal").OK())
	backup := filepath.Join(data, "backup.db")
	etcdctl("snapshot", "save", backup).OK()
	require.Contains(t, replacement.exec(mounts, "etcdutl", "snapshot", "status", "-w", "json", backup).OK(), `"revision":2`)
	replacement.exec(nil, "sh", "-c", `test -s "$SSL_CERT_FILE"`).OK()
	member.Stop()

	t.Log("the default target, which takes flags and is not root")
	require.Equal(t, "65532:65532", own.User)
	plain := framework.NewNode(t, "quorate", "solo")
	plain.DataDir = "/var/lib/quorate"
	member = own.start(nil, plain.Args()...)
	member.WaitForLog(framework.Ready)
	require.Equal(t, "OK", plain.Endpoints().Etcdctl("put", "color", "teal").OK())
	member.Stop()
}
