package console

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/protobuf/encoding/protowire"

	"quorate/e2e/framework"
)

const markup = `<img src=x onerror="document.title='owned'">`

func TestKeysAndValues(t *testing.T) {
	t.Parallel()
	node := framework.StartSingle(t, framework.Quorate(t), "--unsafe-no-fsync=true")
	client := node.Client()
	putStory(t, client)
	for i := range 250 {
		put(t, client, fmt.Sprintf("/many/%03d", i), "")
	}
	for i := range 60 {
		put(t, client, "/busy", fmt.Sprint("turn ", i))
	}
	awkward := "/odd/it's $(echo x) `y` \"\\ \x1b[1m\u202e\n"
	for i, key := range []string{"/odd/" + markup, awkward, "/odd/long/" + strings.Repeat("é", 100_000), "/odd/\xff\x00+%41#&"} {
		put(t, client, key, "before")
		put(t, client, key, fmt.Sprint("value ", i))
	}
	put(t, client, "/value/markup", "</div>"+markup+"\n\u202ereversed")
	put(t, client, "/value/json", `{"<b>":"<script>document.title='owned'</script>"}`)
	put(t, client, "/value/binary", "\x00\x01\xffreadable\x02")
	for _, image := range []string{"nginx:1.27", "nginx:1.28"} {
		put(t, client, "/value/pod", "k8s\x00"+field(1, field(1, "v1")+field(2, "Pod"))+field(2, field(1, field(1, "web"))+field(2, field(2, image))))
	}
	large := strings.Repeat("all work and no play\n", 35_000)
	put(t, client, "/value/large", large+"needle one\n"+large)
	put(t, client, "/value/large", large+"needle two\n"+large)
	put(t, client, "/value/rewritten", strings.Repeat("a\n", 700_000))
	put(t, client, "/value/rewritten", strings.Repeat("b\n", 700_000))

	startConsole(t, "--endpoints="+node.ClientURL).play(t, "keys_and_values.py").OK()
	requireValue(t, client, "/app/gone", "precious")
	requireValue(t, client, awkward, "before")
}

func field(number protowire.Number, content string) string {
	return string(protowire.AppendString(protowire.AppendTag(nil, number, protowire.BytesType), content))
}

func TestTheFourQuestions(t *testing.T) {
	t.Parallel()
	archive := t.TempDir()
	cluster := framework.StartCluster(t, framework.Config{Calm: true, Flags: []string{"--backup-url=file://" + archive},
		Prepare: func(node *framework.Node) { node.SetFlag("--audit-log", filepath.Join(t.TempDir(), "audit.log")) },
	})
	// The console is told only of the first member, and must find what the last one saw.
	client := cluster.Nodes[2].Client()
	putStory(t, client)
	put(t, client, "/big/"+markup+"/a", strings.Repeat("x", 300_000))
	cluster.Leader().WaitUntilArchived(put(t, client, "/big/small/a", strings.Repeat("x", 100_000)))

	s := startConsole(t, "--endpoints="+cluster.Nodes[0].ClientURL).play(t, "four_questions.py")
	s.when("hammer", func() {
		for range 200 {
			_, err := client.Get(framework.Context(t), "/hot/"+markup+"/key")
			require.NoError(t, err)
		}
	})
	s.when("kill m0", func() {
		cluster.MoveLeaderTo(cluster.Nodes[1])
		cluster.Nodes[0].Kill()
	})
	s.OK()
	requireValue(t, client, "/app/gone", "precious")
}

func TestEmptinessAndOutages(t *testing.T) {
	t.Parallel()
	node := framework.StartSingle(t, framework.Quorate(t))
	flags := []string{"--endpoints=" + node.ClientURL, fmt.Sprint("--listen=127.0.0.1:", framework.FreePort(t))}
	c := startConsole(t, flags...)
	s := c.play(t, "outages.py")
	s.when("kill the member", node.Kill)
	s.when("start the member", func() {
		node.Start()
		put(t, node.Client(), "/back", "")
	})
	s.when("freeze the console", func() { c.Signal(syscall.SIGSTOP) })
	s.when("thaw the console", func() { c.Signal(syscall.SIGCONT) })
	s.when("stop the console", func() { require.Zero(t, c.Stop()) })
	s.when("start another console", func() { startConsole(t, flags...) })
	s.OK()
}

func TestAuthAndMutualTLS(t *testing.T) {
	t.Parallel()
	auditLog := filepath.Join(t.TempDir(), "audit.log")
	memberFlags := []string{"--bcrypt-cost=4", "--audit-log=" + auditLog}
	cluster := framework.StartCluster(t, framework.Config{Size: 1, Authority: framework.NewAuthority(t), Flags: memberFlags})
	node := cluster.Nodes[0]
	putStory(t, node.Client())
	for _, command := range []string{
		"user add root:rootword", "role add root", "user grant-role root root",
		"user add dev:devword", "role add app", "role grant-permission app readwrite /app/ --prefix", "user grant-role dev app",
		"auth enable",
	} {
		node.Endpoints().Etcdctl(strings.Fields(command)...).OK()
	}
	files := node.ClientTLS
	flags := []string{"--endpoints=" + node.ClientURL, "--cacert=" + files.CA, "--cert=" + files.Cert, "--key=" + files.Key}
	root := startConsole(t, append(flags, "--user=root", "--password=rootword")...)
	dev := startConsole(t, append(flags, "--user=dev:devword")...)

	s := dev.play(t, "with_auth.py", root.url)
	s.when("forget the tokens", func() {
		node.Kill()
		node.Start()
	})
	s.OK()
	requireValue(t, node.Endpoints().As("root", "rootword").Client(), "/app/gone", "precious")

	// Only the questions of the first page that were asked at once are denied. Later ones are not sent.
	lines, err := os.ReadFile(auditLog)
	require.NoError(t, err)
	denials := regexp.MustCompile(`"operation":"Admin.*"result":"denied"`).FindAll(lines, -1)
	require.NotEmpty(t, denials)
	require.LessOrEqual(t, len(denials), 4)
}

func TestEtcdMembers(t *testing.T) {
	t.Parallel()
	var urls []string
	var clients []*clientv3.Client
	for _, program := range []string{framework.Etcd(t), framework.NewestEtcd(t)} {
		node := framework.StartSingle(t, program)
		client := node.Client()
		putStory(t, client)
		clients = append(clients, client)
		urls = append(urls, startConsole(t, "--endpoints="+node.ClientURL).url)
	}
	console{url: urls[0]}.play(t, "with_etcd.py", urls[1]).OK()
	for _, client := range clients {
		requireValue(t, client, "/app/gone", "precious")
	}
}
