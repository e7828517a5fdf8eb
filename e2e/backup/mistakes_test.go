package backup

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate/e2e/framework"
)

func TestAStoreThatCannotBeUsedIsExplained(t *testing.T) {
	t.Parallel()
	s3 := startStore(t)
	for _, mistake := range []struct {
		name, url     string
		env           []string
		cause, advice string
	}{
		{"wrong secret", archiveURL, s3.env("AWS_SECRET_ACCESS_KEY=" + secret + "-typo"), "SignatureDoesNotMatch", "refuses the credentials"},
		{"unknown key", archiveURL, s3.env("AWS_ACCESS_KEY_ID=NOBODY"), "InvalidAccessKeyId", "refuses the credentials"},
		{"missing bucket", "s3://missing/prod", s3.env(), "NoSuchBucket", "create it, or correct --backup-url"},
		{"dead endpoint", archiveURL, s3.env("AWS_ENDPOINT_URL=" + framework.FreeURL(t, "http")), "Connection refused", "AWS_ENDPOINT_URL"},
	} {
		t.Run(mistake.name, func(t *testing.T) {
			flag, dir := "--backup-url="+mistake.url, filepath.Join(t.TempDir(), "restored")
			node := framework.NewNode(t, framework.Quorate(t), "solo", flag, "--log-level=debug")
			node.Env = mistake.env
			outputs := []string{
				quorate(t, mistake.env, "backup", "list", flag).Fails(),
				quorate(t, mistake.env, "backup", "restore", flag, "--data-dir="+dir).Fails(),
				doctor(t, node).Fails(),
			}
			require.NoDirExists(t, dir)

			// The member serves all the same.
			node.Start()
			put(t, node.Client(), "key", "value")
			node.WaitForLog("backup failed")
			require.Zero(t, node.Stop())
			for _, output := range append(outputs, node.Log()) {
				require.Contains(t, output, mistake.cause)
				require.Contains(t, output, mistake.advice)
				require.NotContains(t, output, secret)
			}
		})
	}

	t.Run("a key that may only read", func(t *testing.T) {
		node := framework.NewNode(t, framework.Quorate(t), "solo", "--backup-url="+archiveURL)
		node.Env = s3.env("AWS_ACCESS_KEY_ID=" + readerKey)
		require.Regexp(t, "cannot write to .*AccessDenied.*what they may do", doctor(t, node).Fails())

		// It is enough for the commands.
		readOnly := node.Env
		node.Env = s3.env()
		node.Start()
		revision := put(t, node.Client(), "key", "value")
		node.WaitUntilArchived(revision)
		verify(t, readOnly, archiveURL).requireUnbrokenTo(t, revision)
	})
}

func doctor(t *testing.T, node *framework.Node) *framework.Process {
	t.Helper()
	return quorate(t, node.Env, append([]string{"doctor"}, node.Args()...)...)
}
