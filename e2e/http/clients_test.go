// Package http drives the JSON gateway and the v2 API with real clients, and compares their
// replies with etcd's.
package http

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate/e2e/framework"
)

// onMemberAndProxy runs a test against a member, and again through a proxy.
func onMemberAndProxy(t *testing.T, test func(t *testing.T, node *framework.Node)) {
	t.Parallel()
	t.Run("member", func(t *testing.T) {
		t.Parallel()
		test(t, framework.StartSingle(t, framework.Quorate(t)))
	})
	t.Run("proxy", func(t *testing.T) {
		t.Parallel()
		proxy := framework.StartCluster(t, framework.Config{Size: 1}).NewProxy()
		proxy.Start()
		test(t, proxy)
	})
}

func TestEtcd3gw(t *testing.T) {
	onMemberAndProxy(t, func(t *testing.T, node *framework.Node) {
		framework.Run(t, framework.Python(t, "with_etcd3gw.py", node.ClientURL)).OK()
	})
}

func TestPythonEtcd(t *testing.T) {
	onMemberAndProxy(t, func(t *testing.T, node *framework.Node) {
		framework.Run(t, framework.Python(t, "with_python_etcd.py", node.ClientURL)).OK()
	})
}

func TestCurl(t *testing.T) {
	onMemberAndProxy(t, func(t *testing.T, node *framework.Node) {
		start := func(path string, args ...string) *framework.Process {
			args = append([]string{"-sSN", "--noproxy", "*", node.ClientURL + path}, args...)
			return framework.Start(t, framework.Command(framework.Program(t, "curl"), args...))
		}
		require.Contains(t, start("/version").OK(), `"etcdserver":"3.`)
		require.Contains(t, start("/health", "--http2-prior-knowledge").OK(), `"health":"true"`)
		require.Contains(t, start("/metrics").OK(), "grpc_server_started_total{")

		v3 := start("/v3/watch", "-d", `{"create_request": {"key": "YQ=="}}`)
		v3.WaitForLog(`"created":true`)
		start("/v3beta/kv/put", "-d", `{"key": "YQ==", "value": "dGVhbA=="}`).OK()
		v3.WaitForLog(`"value":"dGVhbA=="`)

		v2 := start("/v2/keys/a?wait=true", "-D", "-")
		v2.WaitForLog("X-Etcd-Index: 2")
		require.Contains(t, start("/v2/keys/a", "-XPUT", "-i", "-d", "value=teal").OK(), "201 Created")
		require.Contains(t, v2.OK(), `"key":"/a","value":"teal"`)
	})
}

func TestEtcdctlV2(t *testing.T) {
	onMemberAndProxy(t, func(t *testing.T, node *framework.Node) {
		driveEtcdctlV2(t, node.Endpoints(), 1)
	})
}

func TestEtcdctlV2OverTLS(t *testing.T) {
	t.Parallel()
	cluster := framework.StartCluster(t, framework.Config{Calm: true, Authority: framework.NewAuthority(t)})
	driveEtcdctlV2(t, cluster.Nodes[0].Endpoints(), 3)
}

func driveEtcdctlV2(t *testing.T, endpoints framework.Endpoints, members int) {
	// Without --no-sync, etcdctl would leave a proxy for the members that it lists.
	ctl := func(args ...string) *framework.Process {
		return endpoints.EtcdctlV2(append([]string{"--no-sync"}, args...)...)
	}
	watch := framework.Start(t, endpoints.EtcdctlV2Command("--no-sync", "watch", "-r", "-f", "--after-index=1", "/app"))
	require.Equal(t, "teal", ctl("set", "/app/color", "teal").OK())
	require.Equal(t, "teal", endpoints.EtcdctlV2("get", "--quorum", "/app/color").OK())
	require.Contains(t, ctl("mk", "/app/color", "red").Fails(), "105: Key already exists")
	require.Contains(t, ctl("set", "--swap-with-value=red", "/app/color", "x").Fails(), "[red != teal]")
	ctl("update", "/app/color", "blue").OK()
	ctl("mkdir", "--ttl=600", "/app/jobs").OK()
	ctl("updatedir", "--ttl=900", "/app/jobs").OK()
	ctl("mk", "--in-order", "/app/jobs", "first").OK()
	require.Regexp(t, `^/app/color\n/app/jobs/\n/app/jobs/\d{20}$`, ctl("ls", "-r", "-p", "--sort", "/app").OK())
	require.Contains(t, ctl("rmdir", "/app/jobs").Fails(), "108: Directory not empty")
	ctl("rm", "-r", "/app").OK()
	require.Contains(t, ctl("get", "/app/color").Fails(), "100: Key not found (/app)")
	watch.WaitForLog("[create] /app/jobs/")
	require.Contains(t, watch.Stdout(), "[set] /app/color\nteal\n[update] /app/color\nblue\n")

	health := endpoints.EtcdctlV2("cluster-health").OK()
	require.Equal(t, members, strings.Count(health, "got healthy result"), health)
	require.Contains(t, health, "cluster is healthy")
	require.Equal(t, 1, strings.Count(ctl("member", "list").OK(), "isLeader=true"))
}

func TestCertificateNamesTheUser(t *testing.T) {
	t.Parallel()
	authority := framework.NewAuthority(t)
	node := framework.NewNode(t, framework.Quorate(t), "solo", "--bcrypt-cost=4")
	node.SecureClients(authority.Issue("root"), authority.Issue("root"))
	node.Start()
	root, stranger := node.Endpoints(), node.Endpoints()
	stranger.TLS = authority.Issue("stranger")
	root.Etcdctl("user", "add", "root:secret").OK()
	root.Etcdctl("auth", "enable").OK()

	for _, write := range []request{{"POST", "/v3/kv/put", `{"key":"YQ=="}`}, {"POST", "/v2/keys/a", ""}} {
		require.Less(t, write.to(root).Status, 300, write)
		require.GreaterOrEqual(t, write.to(stranger).Status, 400, write)
		require.GreaterOrEqual(t, write.to(root, "Grpcgateway-Accept", "*/*").Status, 400, write)
		require.GreaterOrEqual(t, write.to(root, "Origin", "https://page.example").Status, 400, write)
	}
	stranger.As("root", "secret").EtcdctlV2("set", "/b", "1").OK()
}

func TestV2KeysAreRefusedBesideEtcd(t *testing.T) {
	t.Parallel()
	programs := []string{framework.Quorate(t), framework.Etcd(t)}
	cluster := framework.StartCluster(t, framework.Config{Programs: programs})
	member := cluster.Nodes[0].Endpoints()
	refusal := request{"PUT", "/v2/keys/a", "value=1"}.to(member)
	require.Equal(t, 403, refusal.Status)
	require.Contains(t, refusal.Body["cause"], "is etcd")
	require.Len(t, request{"GET", "/v2/members", ""}.to(member).Body["members"], 2)
}
