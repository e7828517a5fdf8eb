package backup

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate/e2e/framework"
)

// newKey returns a file with a private key, and its public key.
func newKey(t *testing.T) (file, recipient string) {
	file, keygen := filepath.Join(t.TempDir(), "backup.key"), framework.Program(t, "age-keygen")
	framework.Run(t, framework.Command(keygen, "-o", file)).OK()
	return file, framework.Run(t, framework.Command(keygen, "-y", file)).OK()
}

func TestAnEncryptedArchiveIsInTheFormatOfTheRealAge(t *testing.T) {
	t.Parallel()
	const zstdMagic = "\x28\xb5\x2f\xfd"
	first, firstRecipient := newKey(t)
	second, secondRecipient := newKey(t)
	stranger, _ := newKey(t)
	dir := t.TempDir()
	url := "file://" + dir
	cluster := framework.StartCluster(t, framework.Config{Size: 1, Flags: []string{
		"--backup-url=" + url, "--backup-recipient=" + firstRecipient + "," + secondRecipient,
	}})
	node, client := cluster.Nodes[0], cluster.Client()
	node.WaitUntilArchived(1)
	putLeased(t, client, "leased", "v")
	node.WaitUntilArchived(put(t, client, "password", "hunter2"))
	want := contents(t, client, "")
	require.Zero(t, node.Stop())
	cluster.LoseDisks()

	opened := 0
	require.NoError(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		sealed, err := os.ReadFile(path)
		require.NotContains(t, string(sealed), "hunter2")
		plain := framework.Run(t, framework.Command(framework.Program(t, "age"), "-d", "-i", first, path)).OK()
		require.True(t, strings.HasPrefix(plain, zstdMagic), "%s holds no zstd frame", path)
		opened++
		return err
	}))
	require.Positive(t, opened)

	flag := "--backup-url=" + url
	require.Contains(t, quorate(t, nil, "backup", "list", flag).OK(), "encrypted")
	require.Contains(t, quorate(t, nil, "backup", "verify", flag).Fails(), "name the file with its private key")
	require.Contains(t, quorate(t, nil, "backup", "verify", flag, "--backup-identity="+stranger).Fails(), "no key in --backup-identity opens")
	require.True(t, verify(t, nil, url, "--backup-identity="+first).Encrypted)
	cluster.Restore(url, "--backup-identity="+second)
	require.Equal(t, want, contents(t, cluster.Client(), ""))
}
