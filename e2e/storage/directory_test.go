package storage

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate/e2e/framework"
)

func TestAnEtcdDirectoryIsRestoredOnlyWithItsOwnLog(t *testing.T) {
	t.Parallel()
	for _, etcd := range []string{framework.Etcd(t), framework.NewestEtcd(t)} {
		ownLog, otherLog := filepath.Join(t.TempDir(), "wal"), filepath.Join(t.TempDir(), "wal")
		own, other := startSingle(t, etcd, "--wal-dir="+ownLog), startSingle(t, etcd, "--wal-dir="+otherLog)
		own.Endpoints().Etcdctl("put", "mine", "1").OK()
		for _, key := range []string{"a", "b", "c"} {
			other.Endpoints().Etcdctl("put", key, "1").OK()
		}
		own.Stop()
		other.Stop()
		restore := func(log string) *framework.Process {
			return quorate(t, "snapshot", "restore", own.DataDir, "--source-wal-dir", log, "--data-dir", t.TempDir())
		}
		require.Contains(t, restore(otherLog).Fails(), "does not belong to the data")
		require.Contains(t, restore(ownLog).OK(), "Keys: 1")
	}
}
