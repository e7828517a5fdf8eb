package framework

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/stretchr/testify/require"
)

// Memory is the resident set, in bytes.
func (p *Process) Memory() int64 { return p.statusBytes("VmRSS:") }

// PeakMemory is the largest that the resident set has been.
func (p *Process) PeakMemory() int64 { return p.statusBytes("VmHWM:") }

func (p *Process) statusBytes(field string) (kib int64) {
	p.t.Helper()
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.Pid()))
	require.NoError(p.t, err)
	_, rest, _ := strings.Cut(string(status), field)
	_, err = fmt.Sscan(rest, &kib)
	require.NoError(p.t, err)
	return kib << 10
}

// Descriptors counts open files and sockets.
func (p *Process) Descriptors() int {
	p.t.Helper()
	entries, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", p.Pid()))
	require.NoError(p.t, err)
	return len(entries)
}

// DiskUsage is the space that the data directory takes, in bytes. Files may vanish meanwhile.
func (n *Node) DiskUsage() (total int64) {
	_ = filepath.WalkDir(n.DataDir, func(path string, _ fs.DirEntry, _ error) error {
		var stat syscall.Stat_t
		if syscall.Lstat(path, &stat) == nil {
			total += stat.Blocks * 512
		}
		return nil
	})
	return total
}
