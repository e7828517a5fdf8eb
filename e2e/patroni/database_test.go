package patroni

import (
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"quorate/e2e/framework"
)

const patroniConfig = `scope: test
name: %[1]s
%[2]s: {hosts: "%[3]s"}
restapi: {listen: "127.0.0.1:%[4]d", connect_address: "127.0.0.1:%[4]d"}
watchdog: {mode: "off"}
bootstrap:
  dcs: {ttl: 20, loop_wait: 2, retry_timeout: 9, postgresql: {use_pg_rewind: true}}
  initdb: [no-sync, data-checksums, {auth: trust}, {locale: C}]
postgresql:
  listen: 127.0.0.1:%[5]d
  connect_address: 127.0.0.1:%[5]d
  bin_dir: %[6]s
  data_dir: %[7]s/data
  pgpass: %[7]s/pgpass
  parameters: {unix_socket_directories: "", shared_buffers: 16MB}
  authentication:
    superuser: {username: postgres}
    replication: {username: replicator}
`

// database is one Patroni and the PostgreSQL that it runs.
type database struct {
	name, dir, binDir string
	port              int
	// owner is nil unless the tests run as root, which PostgreSQL refuses.
	owner   *syscall.Credential
	patroni *framework.Process
	t       *testing.T
}

// newDatabase is not running yet. api is the name of Patroni's driver: etcd3 or etcd.
func newDatabase(t *testing.T, name, api string, cluster *framework.Cluster) *database {
	servers, _ := filepath.Glob("/usr/lib/postgresql/*/bin/postgres")
	require.NotEmpty(t, servers, "scripts/e2e patroni installs PostgreSQL")
	// Another user could not enter t.TempDir().
	dir, err := os.MkdirTemp("", "quorate-patroni-")
	require.NoError(t, err)
	d := &database{name: name, dir: dir, binDir: filepath.Dir(servers[0]), port: framework.FreePort(t), t: t}
	t.Cleanup(func() {
		d.crash()
		os.RemoveAll(dir)
	})
	if os.Geteuid() == 0 {
		account, err := user.Lookup("postgres")
		require.NoError(t, err)
		uid, _ := strconv.Atoi(account.Uid)
		gid, _ := strconv.Atoi(account.Gid)
		require.NoError(t, os.Chown(dir, uid, gid))
		d.owner = &syscall.Credential{Uid: uint32(uid), Gid: uint32(gid)}
	}
	hosts := strings.ReplaceAll(strings.Join(cluster.Endpoints().URLs, ","), "http://", "")
	config := fmt.Sprintf(patroniConfig, name, api, hosts, framework.FreePort(t), d.port, d.binDir, dir)
	require.NoError(t, os.WriteFile(d.configFile(), []byte(config), 0o644))
	return d
}

func (d *database) configFile() string { return filepath.Join(d.dir, "patroni.yml") }

func (d *database) command(program string, args ...string) *exec.Cmd {
	cmd := framework.Command(framework.Program(d.t, program), args...)
	cmd.Dir, cmd.Env = d.dir, append(cmd.Env, "HOME="+d.dir)
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: d.owner}
	return cmd
}

func (d *database) start() { d.patroni = framework.Start(d.t, d.command("patroni", d.configFile())) }

// crash stops both at once, so that the leader key is left to expire.
func (d *database) crash() {
	if d.patroni != nil {
		d.patroni.Kill()
	}
	// PostgreSQL has a session of its own and outlives Patroni. This fails if it is not running.
	_ = d.command(filepath.Join(d.binDir, "pg_ctl"), "stop", "--mode=immediate", "--pgdata=data").Run()
}

func (d *database) patronictl(args ...string) string {
	d.t.Helper()
	args = append([]string{"--config-file=" + d.configFile()}, args...)
	return framework.Run(d.t, d.command("patronictl", args...)).OK()
}

// waitFor repeats a statement until it gives this output.
func (d *database) waitFor(statement, expected string) {
	d.t.Helper()
	framework.Eventually(d.t, fmt.Sprintf("%q on %s", statement, d.name), func() error {
		output, err := d.command(filepath.Join(d.binDir, "psql"), "--no-psqlrc", "--tuples-only", "--no-align",
			"--host=127.0.0.1", fmt.Sprint("--port=", d.port), "--username=postgres", "--command="+statement,
		).CombinedOutput()
		if err != nil || strings.TrimSpace(string(output)) != expected {
			time.Sleep(200 * time.Millisecond)
			return fmt.Errorf("got %q, not %q", output, expected)
		}
		return nil
	})
}
