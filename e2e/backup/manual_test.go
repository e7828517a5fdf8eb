package backup

import (
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"quorate/e2e/framework"
)

// shown finds an example value in a page's commands.
func shown(t *testing.T, manual *framework.Manual, pattern string) string {
	t.Helper()
	match := regexp.MustCompile(pattern).FindStringSubmatch(manual.Text)
	require.NotNil(t, match, "the page has no %s", pattern)
	return match[1]
}

func openManual(t *testing.T, page string, s3 *store, cluster *framework.Cluster) *framework.Manual {
	manual := framework.OpenManual(t, page)
	manual.Env = append(manual.Env, s3.env("ETCDCTL_ENDPOINTS="+strings.Join(cluster.Endpoints().URLs, ","))...)
	manual.Export("export ETCD_BACKUP_URL")
	return manual
}

// restoring has the variables of a command that restores node.
func restoring(cluster *framework.Cluster, node *framework.Node) []string {
	return []string{"CLUSTER=" + cluster.InitialCluster(), "NAME=" + node.Name, "PEER_URL=" + node.PeerURL, "DATA_DIR=" + node.DataDir}
}

// spoilConfig deletes, changes and adds a key, and returns the last revision.
func spoilConfig(t *testing.T, client *clientv3.Client) int64 {
	succeeds(t)(client.Delete(framework.Context(t), "/config/database"))
	put(t, client, "/config/replicas", "0")
	return put(t, client, "/config/typo", "oops")
}

func TestTheManual(t *testing.T) {
	t.Parallel()
	ctx, must := framework.Context(t), succeeds(t)
	s3, cluster := startStore(t), framework.NewCluster(t, framework.Config{Calm: true})
	manual := openManual(t, "backup.md", s3, cluster)
	flags := func(node *framework.Node) string { return "FLAGS=" + strings.Join(node.Args(), " ") }
	start := func() {
		for _, node := range cluster.Nodes {
			node.Process = framework.Start(t, manual.Command("exec quorate", flags(node)))
		}
		cluster.Start()
	}
	waitUntilArchived := func(revision int64) {
		for _, node := range cluster.Nodes {
			node.WaitUntilArchived(revision)
		}
	}

	manual.Run("age-keygen -o")
	manual.Export("export ETCD_BACKUP_RECIPIENT")
	manual.Run("quorate doctor", flags(cluster.Nodes[0]))
	start()
	waitUntilArchived(1)
	client := cluster.Client()
	putLeased(t, client, "/config/database", "db.internal")
	put(t, client, "/config/replicas", "3")
	want := contents(t, client, "/config/")
	session := putLeased(t, client, "/config/owner", "someone")
	waitUntilArchived(put(t, client, "/other", "before"))
	manual.Substitute("10m ago", time.Now().Format(time.RFC3339Nano))
	must(client.Revoke(ctx, session))
	spoilConfig(t, client)
	last := put(t, client, "/other", "after")
	must(client.Compact(ctx, last))
	waitUntilArchived(last)
	first, _, _ := strings.Cut(after(t, manual.Run("backup list"), "Timeline "), ":")
	manual.Run("backup verify")

	plan := manual.Run("--prefix /config/ --to-time")
	require.Contains(t, contents(t, client, "/config/"), "/config/typo")
	manual.Substitute(shown(t, manual, `\n  (--to-revision .* --yes)`), after(t, plan, "run it again with "))
	manual.Run("--planned-at")
	require.Equal(t, want, contents(t, client, "/config/"))
	require.Contains(t, contents(t, client, "/other")["/other"], "after")

	// The exit codes of the page's table.
	require.Zero(t, framework.Run(t, manual.Command("--planned-at")).Wait())
	last = put(t, client, "/config/replicas", "5")
	require.Equal(t, 1, framework.Run(t, manual.Command("--planned-at")).Wait())
	require.Equal(t, 2, quorate(t, nil, "undo", "--prefix=/config/").Wait())

	waitUntilArchived(last)
	want = contents(t, client, "")
	cluster.LoseDisks()
	restored := manual.Run("restore --backup-identity", restoring(cluster, cluster.Nodes[0])...)
	manual.Substitute(shown(t, manual, `restore --to-point (\S+)`), after(t, restored, "--to-point "))
	for _, node := range cluster.Nodes[1:] {
		manual.Run("restore --to-point", restoring(cluster, node)...)
	}
	start()
	client = cluster.Client()
	require.Equal(t, want, contents(t, client, ""))
	require.Greater(t, cluster.RequireSameHistory(), last+1e9)
	last = put(t, client, "/other", "restored")
	waitUntilArchived(last)

	// The time is one of the first timeline.
	manual.Run("backup export")
	s3.removeFolder("prod/" + first)
	remaining := verify(t, s3.env(), archiveURL, "--backup-identity="+manual.Dir+"/backup.key")
	require.NotEqual(t, first, remaining.Timeline)
	remaining.requireUnbrokenTo(t, last)

	for _, name := range regexp.MustCompile(`quorate_backup_\w+`).FindAllString(manual.Text, -1) {
		cluster.Nodes[0].Metric(name)
	}
	manual.Take("/registry/namespaces/") // The kubernetes group runs it.
	manual.RequireAllUsed()
}
