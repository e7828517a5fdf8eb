package storage

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"quorate/e2e/framework"
)

func members(t *testing.T, node *framework.Node) string {
	return asRoot(node).Etcdctl("member", "list").OK()
}

func TestImport(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		kill, newest    bool
		etcdFlags, ours []string
	}{
		"stopped": {},
		"killed with writes only in its log": {
			kill: true, etcdFlags: []string{"--backend-batch-interval=1h"}, ours: []string{"--backend=sled"},
		},
		"killed after snapshots": {kill: true, etcdFlags: []string{"--snapshot-count=7"}},
		"the newest, killed with writes only in its log": {
			newest: true, kill: true, etcdFlags: []string{"--backend-batch-interval=1h"},
		},
		"the newest, killed after snapshots": {newest: true, kill: true, etcdFlags: []string{"--snapshot-count=7"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			etcd := framework.Etcd(t)
			if test.newest {
				etcd = framework.NewestEtcd(t)
			}
			node := startSingle(t, etcd, test.etcdFlags...)
			fill(t, node)
			asRoot(node).Etcdctl("member", "add", "absent", "--learner", "--peer-urls="+framework.FreeURL(t, "http")).OK()
			want, wantMembers := read(t, node), members(t, node)
			if test.kill {
				node.Kill()
			} else {
				node.Stop()
			}
			require.Contains(t, quorate(t, "inspect", "-w=json", node.DataDir).OK(), fmt.Sprintf(`"revision":%d`, want.Revision))

			node.Program, node.Flags = framework.Quorate(t), append(node.Flags, test.ours...)
			for range 2 {
				node.Start()
				require.Equal(t, want, read(t, node))
				require.Equal(t, wantMembers, members(t, node))
				node.Kill()
			}

			node.Program, node.Flags = etcd, quick
			node.Spawn()
			require.NotZero(t, node.Wait())
			require.NotContains(t, node.Log(), framework.Ready)

			node.DataDir = filepath.Join(node.DataDir, "etcd-before-import")
			node.Start()
			require.Equal(t, want, read(t, node))
		})
	}
}

// etcd writes a .snap file in place, so a kill can leave part of one.
func TestImportPassesOverADamagedSnapFile(t *testing.T) {
	t.Parallel()
	for name, keep := range map[string]int64{"empty": 0, "cut short": 20} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			// Only the etcd on PATH is sure to keep its members in these files.
			node := startSingle(t, framework.Program(t, "etcd"), "--snapshot-count=7")
			fill(t, node)
			asRoot(node).Etcdctl("member", "add", "absent", "--learner", "--peer-urls="+framework.FreeURL(t, "http")).OK()
			want, wantMembers := read(t, node), members(t, node)
			node.Stop()
			snaps, err := filepath.Glob(filepath.Join(node.DataDir, "member/snap/*.snap"))
			require.NoError(t, err)
			require.NotEmpty(t, snaps)
			require.NoError(t, os.Truncate(snaps[len(snaps)-1], keep))

			quorate(t, "inspect", node.DataDir).OK()
			node.Program = framework.Quorate(t)
			node.Start()
			require.Equal(t, want, read(t, node))
			require.Equal(t, wantMembers, members(t, node))
		})
	}
}

// etcd 3.4 leaves the term, the members and the storage version of a newer backup in its database.
func TestImportOfAnOldEtcdThatWasRestoredFromANewerBackup(t *testing.T) {
	t.Parallel()
	source := startSingle(t, framework.Quorate(t))
	for range 5 {
		source.Stop()
		source.Start()
	}
	fill(t, source)
	file := filepath.Join(t.TempDir(), "backup.db")
	asRoot(source).Etcdctl("snapshot", "save", file).OK()

	node := framework.NewNode(t, framework.Program(t, "etcd"), "restored", quick...)
	framework.Run(t, framework.Command(framework.Program(t, "etcdctl"), restoreArgs(file, node)...)).OK()
	node.Start()
	node.WaitForLog("set the initial cluster version")
	want, wantMembers := read(t, node), members(t, node)
	term := func() uint64 {
		status, err := asRoot(node).Client().Status(framework.Context(t), node.ClientURL)
		require.NoError(t, err)
		return status.RaftTerm
	}
	before := term()
	node.Stop()

	node.Program = framework.Quorate(t)
	node.Start()
	require.Equal(t, want, read(t, node))
	require.Equal(t, wantMembers, members(t, node))
	require.Equal(t, before+1, term())
}

// The database still lists the members of the cluster that the backup came from.
func TestImportStraightAfterAnOldEtcdctlRestoredANewerBackup(t *testing.T) {
	t.Parallel()
	source := startSingle(t, framework.Quorate(t))
	fill(t, source)
	want, file := read(t, source), filepath.Join(t.TempDir(), "backup.db")
	asRoot(source).Etcdctl("snapshot", "save", file).OK()

	node := framework.NewNode(t, framework.Quorate(t), "restored", quick...)
	framework.Run(t, framework.Command(framework.Program(t, "etcdctl"), restoreArgs(file, node)...)).OK()
	node.Start()
	require.Equal(t, want, read(t, node))
	requireSoleMember(t, node)
}

func TestKillsDuringAnImportLoseNothing(t *testing.T) {
	t.Parallel()
	node := startSingle(t, framework.Etcd(t), "--wal-dir="+t.TempDir())
	fill(t, node)
	want := read(t, node)
	node.Stop()
	node.Program = framework.Quorate(t)
	// Each run gets a little further, until one has taken the directory over.
	database := filepath.Join(node.DataDir, "member/snap/db")
	for delay := time.Millisecond; size(t, database) > 4096; delay += delay * 2 / 3 {
		node.Spawn()
		node.WaitForLog("import")
		time.Sleep(delay)
		node.Kill()
	}
	node.Start()
	require.Equal(t, want, read(t, node))
}

func size(t *testing.T, path string) int64 {
	info, err := os.Stat(path)
	require.NoError(t, err)
	return info.Size()
}

// With its old database put back, etcd has to replay all that quorate logged, over two segments.
func TestEtcdReadsQuoratesLog(t *testing.T) {
	t.Parallel()
	node := startSingle(t, framework.Etcd(t))
	node.Stop()
	// Without its preallocated space, the first segment is full at once.
	first := filepath.Join(node.DataDir, "member/wal/0000000000000000-0000000000000000.wal")
	require.NoError(t, os.Truncate(first, 64<<10))
	node.Program = framework.Quorate(t)
	node.Start()
	fill(t, node)
	want := read(t, node)
	node.Stop()
	segments, err := filepath.Glob(filepath.Join(node.DataDir, "member/wal/*.wal"))
	require.NoError(t, err)
	require.Greater(t, len(segments), 1)

	database := "member/snap/db"
	require.NoError(t, os.Rename(filepath.Join(node.DataDir, "etcd-before-import", database), filepath.Join(node.DataDir, database)))
	node.Program = framework.Etcd(t)
	node.Start()
	require.Equal(t, want, read(t, node))
}

func TestNeitherProgramStartsOnTheOthersLiveDirectory(t *testing.T) {
	t.Parallel()
	etcd, ours := framework.Etcd(t), framework.Quorate(t)
	for _, programs := range [][2]string{{etcd, ours}, {ours, etcd}, {ours, framework.NewestEtcd(t)}} {
		owner := startSingle(t, programs[0])
		intruder := framework.NewNode(t, programs[1], owner.Name)
		intruder.DataDir = owner.DataDir
		intruder.Spawn()
		require.NotZero(t, intruder.Wait())
		if intruder.Program == ours {
			require.Contains(t, intruder.Log(), "in use by a running etcd")
		}
		owner.Endpoints().Etcdctl("put", "still", "fine").OK()
		owner.Kill()
		owner.Start()
	}
}

func TestV2KeysAreRefusedUntilTheyAreDeleted(t *testing.T) {
	t.Parallel()
	// Only the etcd on PATH is sure to have a v2 store.
	etcd := framework.Program(t, "etcd")
	for _, snapshots := range []string{"--snapshot-count=2", "--snapshot-count=10000"} {
		node := startSingle(t, etcd, "--enable-v2", snapshots)
		v2 := func(args ...string) { node.Endpoints().EtcdctlV2(append([]string{"--no-sync"}, args...)...).OK() }
		v2("set", "/jobs/nightly", "on")
		for range 4 {
			node.Endpoints().Etcdctl("put", "color", "teal").OK()
		}
		node.Stop()
		node.Program = framework.Quorate(t)
		node.Spawn()
		require.Contains(t, node.Fails(), "/jobs")

		node.Program = etcd
		node.Start()
		v2("rm", "--recursive", "/jobs")
		node.Stop()
		node.Program = framework.Quorate(t)
		node.Start()
		require.Equal(t, "color\nteal", node.Endpoints().Etcdctl("get", "color").OK())
	}
}
