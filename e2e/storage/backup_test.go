package storage

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate/e2e/framework"
)

func requireSameStatus(t *testing.T, file string) {
	t.Helper()
	var theirs, ours map[string]any
	require.NoError(t, json.Unmarshal([]byte(etcdutl(t, "snapshot", "status", "-w", "json", file).OK()), &theirs))
	require.NoError(t, json.Unmarshal([]byte(quorate(t, "snapshot", "status", "-w", "json", file).OK()), &ours))
	if etcdMinor(t) < 6 {
		// These releases count rows instead of keys, and know no storage version.
		theirs["totalKey"] = ours["totalKey"]
		delete(ours, "version")
	}
	require.Equal(t, theirs, ours)
}

// `snapshot status` runs bbolt's own check of the file.
func TestEtcdServesABackupOfQuorate(t *testing.T) {
	t.Parallel()
	// Taking over from etcd keeps the cluster at etcd's version, which it then has to be for a restore.
	source := startSingle(t, framework.Etcd(t))
	source.Stop()
	source.Program = framework.Quorate(t)
	authority := framework.NewAuthority(t)
	source.SecureClients(authority.Issue("server"), authority.Issue("client"))
	source.Start()
	fill(t, source)
	file := filepath.Join(t.TempDir(), "backup.db")
	asRoot(source).Etcdctl("snapshot", "save", file).OK()
	requireSameStatus(t, file)

	restored := framework.NewNode(t, framework.Etcd(t), "restored", quick...)
	etcdutl(t, restoreArgs(file, restored)...).OK()
	restored.Start()
	require.Equal(t, read(t, source), read(t, restored))

	// Deleting every row makes bbolt merge the pages that quorate laid out.
	ctl := asRoot(restored)
	ctl.Etcdctl("del", "k/", "--prefix").OK()
	ctl.Etcdctl("put", "last", "again").OK()
	ctl.Etcdctl("compact", "--physical", fmt.Sprint(read(t, restored).Revision)).OK()
	ctl.Etcdctl("snapshot", "save", file).OK()
	requireSameStatus(t, file)
}

func TestTheNewestEtcdServesABackupOfAClusterThatQuorateFounded(t *testing.T) {
	t.Parallel()
	cluster := framework.StartCluster(t, framework.Config{Calm: true, Flags: []string{"--bcrypt-cost=4"}})
	source, proxy := cluster.Nodes[0], cluster.NewProxy()
	proxy.Start()
	fill(t, source)
	cluster.RootPassword = rootPassword
	// The proxy may ask any member.
	cluster.RequireSameHistory()
	want, file := read(t, source), filepath.Join(t.TempDir(), "backup.db")
	asRoot(proxy).Etcdctl("snapshot", "save", file).OK()

	restored := framework.NewNode(t, framework.NewestEtcd(t), "restored", quick...)
	framework.Run(t, framework.Command(framework.NewestEtcdutl(t), restoreArgs(file, restored)...)).OK()
	restored.Start()
	require.Equal(t, want, read(t, restored))

	// A backup is the only way: etcd refuses the directory itself, and leaves it usable.
	source.Stop()
	source.Program = framework.NewestEtcd(t)
	source.Spawn()
	log := source.Fails()
	require.Contains(t, log, "invalid database")
	require.NotContains(t, log, framework.Ready)
	source.Program = framework.Quorate(t)
	source.Start()
	require.Equal(t, want, read(t, source))
}

func TestQuorateServesABackupOfEtcd(t *testing.T) {
	t.Parallel()
	authority := framework.NewAuthority(t)
	source := framework.NewNode(t, framework.Etcd(t), "source", quick...)
	source.SecureClients(authority.Issue("server"), authority.Issue("client"))
	source.Start()
	fill(t, source)
	want := read(t, source)

	file, tls := filepath.Join(t.TempDir(), "backup.db"), source.ClientTLS
	save := []string{"snapshot", "save", file, "--dial-timeout=60s", "--endpoints"}
	plain := "http" + source.ClientURL[len("https"):]
	require.Contains(t, quorate(t, append(save, plain)...).Fails(), "is a TLS port")
	save = append(save, source.ClientURL, "--cacert", tls.CA, "--cert", tls.Cert, "--key", tls.Key)
	require.Contains(t, quorate(t, append(save, "--user=reader:"+rootPassword)...).Fails(), "permission denied")
	require.NoFileExists(t, file)
	quorate(t, append(save, "--user=root:"+rootPassword)...).OK()
	requireSameStatus(t, file)

	for name, tool := range map[string]func(*testing.T, ...string) *framework.Process{"quorate": quorate, "etcdutl": etcdutl} {
		t.Run("restored by "+name, func(t *testing.T) {
			node := framework.NewNode(t, framework.Quorate(t), "restored", quick...)
			tool(t, restoreArgs(file, node)...).OK()
			node.Start()
			require.Equal(t, want, read(t, node))
			requireSoleMember(t, node)

			if name == "etcdutl" && etcdMinor(t) == 4 {
				return // It has no --bump-revision.
			}
			bumped := framework.NewNode(t, framework.Quorate(t), "bumped", quick...)
			tool(t, restoreArgs(file, bumped, "--bump-revision=1000", "--mark-compacted")...).OK()
			bumped.Start()
			got := read(t, bumped)
			require.Equal(t, want.Now, got.Now)
			require.Equal(t, []int64{want.Revision + 1000, want.Revision + 1000}, []int64{got.Revision, got.Compacted})
		})
	}
}

func TestMembersRestoredByEitherToolFormOneCluster(t *testing.T) {
	t.Parallel()
	source := startSingle(t, framework.Etcd(t))
	fill(t, source)
	file := filepath.Join(t.TempDir(), "backup.db")
	asRoot(source).Etcdctl("snapshot", "save", file).OK()

	cluster := framework.NewCluster(t, framework.Config{Programs: []string{framework.Etcd(t), framework.Quorate(t)}})
	cluster.RootPassword = rootPassword
	members := "--initial-cluster=" + cluster.InitialCluster()
	etcdutl(t, restoreArgs(file, cluster.Nodes[0], members)...).OK()
	quorate(t, restoreArgs(file, cluster.Nodes[1], members)...).OK()
	cluster.Start()
	asRoot(cluster.Nodes[1]).Etcdctl("put", "after", "restore").OK()
	require.Equal(t, read(t, source).Revision+1, cluster.RequireSameHistory())
}

func TestSaveAndRestoreShowProgressOnATerminalOnly(t *testing.T) {
	t.Parallel()
	source := startSingle(t, framework.Quorate(t))
	file := filepath.Join(t.TempDir(), "backup.db")
	save := []string{"snapshot", "save", "--endpoints", source.ClientURL, file}
	require.NotContains(t, quorate(t, save...).Log(), "saving")

	onTerminal := func(args ...string) string {
		line := strings.Join(append([]string{framework.Quorate(t)}, args...), " ")
		script := framework.Command(framework.Program(t, "script"), "-qec", line, os.DevNull)
		script.Env = append(script.Env, "TERM=xterm")
		return framework.Run(t, script).OK()
	}
	require.Contains(t, onTerminal(save...), "saving [")
	require.Contains(t, onTerminal("snapshot", "restore", file, "--data-dir", t.TempDir()), "reading [")
}
