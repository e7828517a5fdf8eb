package faults

import (
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate/e2e/framework"
)

const roomyBytes = 1 << 30

// A disk is a member's own tmpfs, whose syncs can be made to stall or fail.
type disk struct {
	t               *testing.T
	mount, controls string
}

type disks map[*framework.Node]*disk

// prepare returns a Config.Prepare that gives each member a disk.
func (d disks) prepare(t *testing.T) func(*framework.Node) {
	shim := filepath.Join(t.TempDir(), "faulty_sync.so")
	source := filepath.Join(framework.Root(), "e2e", "faults", "testdata", "faulty_sync.c")
	framework.Run(t, framework.Command(framework.Program(t, "cc"), "-shared", "-fPIC", "-o", shim, source)).OK()
	return func(node *framework.Node) {
		disk := &disk{t: t, mount: t.TempDir(), controls: t.TempDir()}
		require.NoError(t, disk.resize(0, roomyBytes))
		t.Cleanup(func() { _ = syscall.Unmount(disk.mount, syscall.MNT_DETACH) })
		node.DataDir = filepath.Join(disk.mount, "data")
		node.Env = append(node.Env, "LD_PRELOAD="+shim, "FAULTY_SYNC="+disk.controls)
		d[node] = disk
	}
}

func startOnDisks(t *testing.T, size int, flags ...string) (*framework.Cluster, disks) {
	disks := disks{}
	config := framework.Config{Size: size, Flags: flags, Prepare: disks.prepare(t)}
	return framework.StartCluster(t, config), disks
}

func (d *disk) resize(flags uintptr, bytes int64) error {
	return syscall.Mount("tmpfs", d.mount, "tmpfs", flags, "size="+strconv.FormatInt(bytes, 10))
}

// fill shrinks the disk to what is in use and spare bytes more.
func (d *disk) fill(spare int64) {
	framework.Eventually(d.t, "the disk to shrink", func() error {
		var stat syscall.Statfs_t
		require.NoError(d.t, syscall.Statfs(d.mount, &stat))
		return d.resize(syscall.MS_REMOUNT, int64(stat.Blocks-stat.Bfree)*stat.Bsize+spare)
	})
}

// limitFiles leaves room for spare more files.
func (d *disk) limitFiles(spare uint64) {
	var stat syscall.Statfs_t
	require.NoError(d.t, syscall.Statfs(d.mount, &stat))
	limit := "nr_inodes=" + strconv.FormatUint(stat.Files-stat.Ffree+spare, 10)
	require.NoError(d.t, syscall.Mount("tmpfs", d.mount, "tmpfs", syscall.MS_REMOUNT, limit))
}

func (d *disk) makeRoom() { require.NoError(d.t, d.resize(syscall.MS_REMOUNT, roomyBytes)) }

func (d *disk) stall()  { d.control("stall") }
func (d *disk) resume() { require.NoError(d.t, os.Remove(filepath.Join(d.controls, "stall"))) }

// failOnce fails one sync of a file with this extension. A second try would succeed.
// For a file that has none, give the path from its directory's extension on.
func (d *disk) failOnce(extension string) { d.control("fail" + extension) }

func (d *disk) control(name string) {
	path := filepath.Join(d.controls, name)
	require.NoError(d.t, os.MkdirAll(filepath.Dir(path), 0o700))
	require.NoError(d.t, os.WriteFile(path, nil, 0o600))
}
