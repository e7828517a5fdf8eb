// Package backup runs continuous backup against a real S3 server, etcd and age.
package backup

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate/e2e/framework"
)

const (
	bucket     = "backups"
	archiveURL = "s3://" + bucket + "/prod"
	// Both keys have this secret.
	writerKey, readerKey = "WRITER", "READER"
	secret               = "never-to-be-shown"
)

const identities = `{"identities": [
	{"name": "writer", "credentials": [{"accessKey": %[1]q, "secretKey": %[3]q}], "actions": ["Admin"]},
	{"name": "reader", "credentials": [{"accessKey": %[2]q, "secretKey": %[3]q}], "actions": ["Read", "List"]}]}`

// A developer's own variables could send a test to a real cloud.
func TestMain(m *testing.M) {
	for _, entry := range os.Environ() {
		if name, _, _ := strings.Cut(entry, "="); strings.HasPrefix(name, "AWS_") {
			os.Unsetenv(name)
		}
	}
	os.Setenv("no_proxy", "127.0.0.1")
	os.Setenv("NO_PROXY", "127.0.0.1")
	m.Run()
}

// store is SeaweedFS on loopback, with one bucket.
type store struct {
	// Process is the latest run.
	*framework.Process
	dir   string
	ports map[string]int
	t     *testing.T
}

func startStore(t *testing.T) *store {
	s := &store{dir: t.TempDir(), ports: map[string]int{}, t: t}
	for _, server := range []string{"master", "volume", "filer", "s3"} {
		for _, flag := range []string{server + ".port", server + ".port.grpc"} {
			s.ports[flag] = framework.FreePort(t)
		}
		// No flag moves these.
		t.Cleanup(func() { os.Remove(fmt.Sprintf("/tmp/seaweedfs-%s-%d.sock", server, s.ports[server+".port"])) })
		t.Cleanup(func() { os.Remove(fmt.Sprintf("/tmp/seaweedfs-%s-grpc-%d.sock", server, s.ports[server+".port.grpc"])) })
	}
	config := fmt.Sprintf(identities, writerKey, readerKey, secret)
	require.NoError(t, os.WriteFile(filepath.Join(s.dir, "s3.json"), []byte(config), 0o600))
	s.start()
	framework.Eventually(t, "a bucket", func() error {
		if !s.Running() {
			t.Fatal("SeaweedFS has exited")
		}
		return curl("--aws-sigv4", "aws:amz:us-east-1:s3", "--user", writerKey+":"+secret, "-XPUT", s.url("s3")+"/"+bucket)
	})
	return s
}

// start does not wait for it. In its first 15 s or so, it may keep an upload waiting.
func (s *store) start() {
	args := []string{
		"server", "-dir=" + s.dir, "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false",
		"-master.peers=none", "-master.volumeSizeLimitMB=64", "-volume.max=64", "-volume.minFreeSpace=64MiB",
		"-s3", "-s3.config=s3.json", "-s3.iam=false", "-s3.port.iceberg=0",
	}
	for flag, port := range s.ports {
		args = append(args, fmt.Sprintf("-%s=%d", flag, port))
	}
	cmd := framework.Command(framework.Program(s.t, filepath.Join(framework.Tools(), "seaweedfs", "bin", "weed")), args...)
	cmd.Dir = s.dir
	s.Process = framework.Start(s.t, cmd)
}

func (s *store) url(server string) string {
	return fmt.Sprint("http://127.0.0.1:", s.ports[server+".port"])
}

// env must go to every process that gets an s3:// URL. Without keys, it would ask a cloud's
// metadata address for some.
func (s *store) env(overrides ...string) []string {
	return append([]string{
		"AWS_ENDPOINT_URL=" + s.url("s3"), "AWS_ACCESS_KEY_ID=" + writerKey, "AWS_SECRET_ACCESS_KEY=" + secret,
	}, overrides...)
}

// removeFolder removes every object under a path of the bucket.
func (s *store) removeFolder(path string) {
	require.NoError(s.t, curl("-XDELETE", s.url("filer")+"/buckets/"+bucket+"/"+path+"?recursive=true"))
}

func curl(args ...string) error {
	output, err := framework.Command("curl", append([]string{"-sS", "--fail-with-body"}, args...)...).CombinedOutput()
	if err != nil {
		framework.Pause()
		return errors.Join(err, errors.New(string(output)))
	}
	return nil
}
