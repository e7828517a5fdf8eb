package framework

import (
	"net/http"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
)

// Endpoints are what a client needs to reach some servers.
type Endpoints struct {
	T    testing.TB
	URLs []string
	TLS  *TLSFiles
	// User and Password are empty without auth.
	User, Password string
}

// As returns the same endpoints with a login.
func (e Endpoints) As(user, password string) Endpoints {
	e.User, e.Password = user, password
	return e
}

// Client is the official Go client. It is closed with the test.
func (e Endpoints) Client() *clientv3.Client {
	e.T.Helper()
	client, err := e.connect(Patience)
	require.NoError(e.T, err)
	e.T.Cleanup(func() { client.Close() })
	return client
}

// connect also logs in, which fails during a change of leader.
func (e Endpoints) connect(timeout time.Duration) (*clientv3.Client, error) {
	return clientv3.New(clientv3.Config{
		Endpoints:   e.URLs,
		TLS:         e.TLS.ClientConfig(e.T),
		Username:    e.User,
		Password:    e.Password,
		DialTimeout: timeout,
		Logger:      zap.NewNop(),
	})
}

// HTTP is a client that presents the endpoints' certificate.
func (e Endpoints) HTTP() *http.Client {
	transport := &http.Transport{TLSClientConfig: e.TLS.ClientConfig(e.T)}
	e.T.Cleanup(transport.CloseIdleConnections)
	return &http.Client{Transport: transport, Timeout: Patience}
}

// Etcdctl runs a v3 command to its end: Etcdctl("get", "k").OK().
func (e Endpoints) Etcdctl(args ...string) *Process {
	e.T.Helper()
	return Run(e.T, e.EtcdctlCommand(args...))
}

// EtcdctlCommand is for commands that need input or keep running.
func (e Endpoints) EtcdctlCommand(args ...string) *exec.Cmd {
	e.T.Helper()
	flags := e.flags("--cacert=", "--cert=", "--key=", "--user=")
	flags = append(flags, "--dial-timeout=60s", "--command-timeout=60s")
	return Command(EtcdTool(e.T, "etcdctl"), append(flags, args...)...)
}

// EtcdctlV2 runs a v2 command to its end.
func (e Endpoints) EtcdctlV2(args ...string) *Process {
	e.T.Helper()
	return Run(e.T, e.EtcdctlV2Command(args...))
}

// EtcdctlV2Command ignores ETCD_BIN_DIR, since etcdctl 3.6 and later have no v2 commands.
func (e Endpoints) EtcdctlV2Command(args ...string) *exec.Cmd {
	e.T.Helper()
	flags := e.flags("--ca-file=", "--cert-file=", "--key-file=", "--username=")
	flags = append(flags, "--timeout="+Patience.String(), "--total-timeout="+Patience.String())
	cmd := Command(Program(e.T, "etcdctl"), append(flags, args...)...)
	cmd.Env = append(cmd.Env, "ETCDCTL_API=2")
	return cmd
}

func (e Endpoints) flags(ca, cert, key, user string) []string {
	flags := []string{"--endpoints=" + strings.Join(e.URLs, ",")}
	if e.TLS != nil {
		flags = append(flags, ca+e.TLS.CA)
		if e.TLS.Cert != "" {
			flags = append(flags, cert+e.TLS.Cert, key+e.TLS.Key)
		}
	}
	if e.User != "" {
		flags = append(flags, user+e.User+":"+e.Password)
	}
	return flags
}
