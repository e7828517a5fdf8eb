package migration

import (
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate/e2e/framework"
)

func migrate(t *testing.T, cluster *framework.Cluster, verb string, flags ...string) *framework.Process {
	t.Helper()
	endpoints := "--endpoints=" + strings.Join(cluster.Endpoints().URLs, ",")
	return quorate(t, append([]string{"migrate", verb, endpoints, "--dial-timeout=60s"}, flags...)...)
}

func TestTheWayBackNeedsNoSpareMachine(t *testing.T) {
	t.Parallel()
	cluster := framework.StartCluster(t, framework.Config{Flags: []string{noSyncs}})
	client := cluster.Client()
	traffic := framework.StartTraffic(t, client)
	o := newOperator(t, cluster, func(urls []string) { client.SetEndpoints(urls...) })
	o.goal = "etcd"
	advice := func(flags ...string) (text string) {
		framework.Eventually(t, "a check without faults", func() error {
			check := migrate(t, cluster, "check", append(flags, "--to=etcd", "--no-spare")...)
			if text = check.Log(); check.Wait() != 0 {
				return fmt.Errorf("%s", text)
			}
			return nil
		})
		return text
	}
	vacate := regexp.MustCompile(`(?s)member remove (\w+).*(--new-name (\w+) .*)\n`)
	for range 3 {
		step := vacate.FindStringSubmatch(advice())
		require.NotNil(t, step)
		node := cluster.Nodes[slices.IndexFunc(cluster.Nodes, func(n *framework.Node) bool { return n.Name == step[3] })]
		require.Equal(t, framework.Quorate(t), node.Program)
		require.Equal(t, fmt.Sprintf("%x", cluster.ID(node)), step[1])
		o.remove(node)
		o.run("mv ", variablesOf(node)...)

		next := advice(strings.Fields(step[2])...)
		require.Contains(t, next, fmt.Sprintf("member add %s --learner --peer-urls %s\n  etcd --name", node.Name, node.PeerURL))
		require.Contains(t, next, "Use etcd 3.7.")
		node.Program = framework.NewestEtcd(t)
		o.join(node)
		traffic.RequireProgress()
	}
	require.Contains(t, advice(), "Every member is etcd.\nThe cluster has 3 voters.")
	traffic.Finish()
}

func TestTheMemberToRemoveDependsOnTheDirection(t *testing.T) {
	t.Parallel()
	cluster := framework.StartCluster(t, framework.Config{Calm: true, Programs: []string{framework.NewestEtcd(t), framework.Quorate(t)}})
	for leaving, goal := range []string{"quorate", "etcd"} {
		report := migrate(t, cluster, "check", "--to", goal).OK()
		step := fmt.Sprintf("meant to have a single member, take %s out", cluster.Nodes[leaving].Name)
		require.Regexp(t, "(?s)Next, add a learner.*"+step, report)
		require.Equal(t, 1, strings.Count(report, "member remove"))
		require.Contains(t, migrate(t, cluster, "check").OK(), "With --to "+goal+":\nNext, add a learner")
	}
	inPlace := migrate(t, cluster, "check", "--to=quorate", "--no-spare").OK()
	require.Regexp(t, "(?s)Next, add a learner.*stop etcd on m0.*loses the quorum", inPlace)
}

func TestAnEtcdThatRefusesItsVersionPageIsStillEtcd(t *testing.T) {
	t.Parallel()
	for _, flag := range []string{"--listen-client-http-urls=" + framework.FreeURL(t, "http"), "--host-whitelist=other.test"} {
		cluster := framework.StartCluster(t, framework.Config{Programs: []string{framework.NewestEtcd(t)}, Flags: []string{flag}})
		require.Contains(t, migrate(t, cluster, "check", "--to=etcd").OK(), "Every member is etcd")
	}
}

func TestEtcdCountsNoFailedCall(t *testing.T) {
	t.Parallel()
	counter := regexp.MustCompile(`(?m)^grpc_server_handled_total\{grpc_code="(\w+)".* [1-9].*$`)
	for _, etcd := range []string{framework.Etcd(t), framework.NewestEtcd(t)} {
		cluster := framework.StartCluster(t, framework.Config{Calm: true, Programs: []string{etcd}, Flags: []string{"--bcrypt-cost=4"}})
		voter := cluster.Nodes[0]
		learner, _ := cluster.AddMember(etcd, true)
		learner.Start()
		// An older etcd refuses to hash at the revision that it was compacted to.
		voter.Endpoints().Etcdctl("put", "color", "teal").OK()
		voter.Endpoints().Etcdctl("compact", "--physical", "2").OK()
		slices.Reverse(cluster.Nodes)
		failures := func() (lines []string) {
			for _, node := range cluster.Nodes {
				reply, err := node.Endpoints().HTTP().Get(node.ClientURL + "/metrics")
				require.NoError(t, err)
				page, err := io.ReadAll(reply.Body)
				require.NoError(t, err)
				require.Contains(t, string(page), "grpc_server_handled_total")
				for _, match := range counter.FindAllStringSubmatch(string(page), -1) {
					if match[1] != "OK" {
						lines = append(lines, match[0])
					}
				}
			}
			return lines
		}
		for _, login := range [][]string{nil, {"--user=root:secret"}} {
			if login != nil {
				voter.Endpoints().Etcdctl("user", "add", "root:secret").OK()
				voter.Endpoints().Etcdctl("auth", "enable").OK()
			}
			before := failures()
			migrate(t, cluster, "check", login...).OK()
			migrate(t, cluster, "verify", login...).OK()
			endpoints := "--endpoints=" + strings.Join(cluster.Endpoints().URLs, ",")
			save := []string{"snapshot", "save", endpoints, "--dial-timeout=60s", t.TempDir() + "/b.db"}
			require.Contains(t, quorate(t, append(save, login...)...).OK(), "Snapshot saved")
			require.Equal(t, before, failures())
		}
	}
}

func TestAFrozenEtcdAndItsTLSPortAreNamed(t *testing.T) {
	t.Parallel()
	etcd := framework.NewestEtcd(t)
	cluster := framework.StartCluster(t, framework.Config{Calm: true, Programs: []string{etcd, etcd, etcd}, Authority: framework.NewAuthority(t)})
	frozen, leader := cluster.Follower(), cluster.Leader()
	plain := strings.Replace(leader.ClientURL, "https", "http", 1)
	require.Contains(t, quorate(t, "migrate", "check", "--dial-timeout=60s", "--endpoints", plain).Fails(), plain+" is a TLS port")

	tls := leader.ClientTLS
	// Whether the refusal or a failed write comes first is a race.
	for range 10 {
		refusal := migrate(t, cluster, "check", "--cacert", tls.CA).Fails()
		require.Equal(t, 3, strings.Count(refusal, "it demands a certificate"), refusal)
	}

	frozen.Signal(syscall.SIGSTOP)
	report := migrate(t, cluster, "verify", "--cacert", tls.CA, "--cert", tls.Cert, "--key", tls.Key, "--dial-timeout=5s").Fails()
	require.Contains(t, report, frozen.ClientURL+" did not answer in 5s")
	require.Equal(t, 1, strings.Count(report, "did not answer"))
}
