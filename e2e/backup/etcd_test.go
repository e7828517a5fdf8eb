package backup

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"quorate/e2e/framework"
)

const password = "secret"

// The parts are not parallel, so that they cannot hold up the start of the group's longest test.
func TestOneLearnerBacksUpEtcd(t *testing.T) {
	t.Parallel()
	t.Run("newest", func(t *testing.T) { backUpEtcd(t, framework.NewestEtcd(t), framework.NewestEtcdutl(t)) })
	t.Run("reference", func(t *testing.T) { backUpEtcd(t, framework.Etcd(t), framework.Etcdutl(t)) })
	t.Run("a snapshot leaves a gap", gapFromSnapshot)
}

// addUser gives the user a role of the same name, which may read prefix.
func addUser(t *testing.T, client *clientv3.Client, name, prefix string) {
	ctx, must := framework.Context(t), succeeds(t)
	must(client.RoleAdd(ctx, name))
	must(client.RoleGrantPermission(ctx, name, prefix, clientv3.GetPrefixRangeEnd(prefix), clientv3.PermissionType(clientv3.PermRead)))
	must(client.UserAdd(ctx, name, password))
	must(client.UserGrantRole(ctx, name, name))
}

// backUpEtcd follows docs/backup-for-etcd.md.
func backUpEtcd(t *testing.T, etcd, etcdutl string) {
	must, s3 := succeeds(t), startStore(t)
	config := framework.Config{Programs: slices.Repeat([]string{etcd}, 3), Calm: true, Flags: []string{"--bcrypt-cost=4"}}
	cluster := framework.StartCluster(t, config)
	client := cluster.Client()
	putLeased(t, client, "/config/database", "db.internal")
	addUser(t, client, "root", "/")
	must(client.AuthEnable(framework.Context(t)))
	cluster.RootPassword = password
	cluster.RequireSameHistory()
	client = cluster.Endpoints().As("root", password).Client()

	manual := openManual(t, "backup-for-etcd.md", s3, cluster)
	manual.Provide("etcdutl", etcdutl)
	manual.Env = append(manual.Env, "ETCDCTL_USER=root:"+password)
	manual.Run("migrate check")
	learner := cluster.NewMember(framework.Quorate(t))
	variables := append(restoring(cluster, learner), "CLIENT_URL="+learner.ClientURL, "FLAGS="+strings.Join(learner.Flags, " "))
	untilHealthy(t, manual, "member add", variables...)
	cluster.RequireSameHistory()
	learner.Process = framework.Start(t, manual.Command("exec quorate", variables...))
	learner.WaitForLog("archived a base")

	// These reach the archive as entries of the log, not in its base.
	addUser(t, client, "reader", "/config/")
	putLeased(t, client, "/session", "someone")
	good := put(t, client, "/config/replicas", "3")
	want := contents(t, client, "")
	learner.WaitUntilArchived(good)
	manual.Run("backup verify")

	spoilConfig(t, client)
	undone := quorate(t, manual.Env, "undo", "--prefix=/config/", fmt.Sprint("--to-revision=", good), "--yes").OK()
	require.Contains(t, undone, "from the cluster's history")
	require.Equal(t, want, contents(t, client, ""))

	spoilConfig(t, client)
	must(client.Compact(framework.Context(t), good+1))
	cluster.RequireSameHistory()
	manual.Substitute(shown(t, manual, `(--to-revision \d+)`), fmt.Sprint("--to-revision ", good))
	manual.Run("quorate undo")
	require.Equal(t, want, contents(t, client, ""))

	last := put(t, client, "/last", "write")
	want = contents(t, client, "")
	learner.WaitUntilArchived(last)
	untilHealthy(t, manual, "member remove", "ID="+learnerID(t, client, "backup"))
	learner.Wait()
	cluster.LoseDisks()
	verify(t, s3.env(), archiveURL).requireUnbrokenTo(t, last)

	manual.Run("backup export")
	for _, node := range cluster.Nodes {
		manual.Run("etcdutl snapshot restore", restoring(cluster, node)...)
	}
	cluster.Start()
	require.Equal(t, last, cluster.RequireSameHistory())
	client = cluster.Endpoints().As("root", password).Client()
	require.Equal(t, want, contents(t, client, ""))
	leases, err := client.Leases(framework.Context(t))
	require.NoError(t, err)
	require.Len(t, leases.Leases, 2)
	reader := cluster.Endpoints().As("reader", password).Client()
	require.Len(t, contents(t, reader, "/config/"), 2)
	_, err = reader.Get(framework.Context(t), "/session")
	require.ErrorContains(t, err, "permission denied")
	manual.RequireAllUsed()
}

// untilHealthy repeats a change of members for as long as etcd finds it too early.
func untilHealthy(t *testing.T, manual *framework.Manual, mark string, variables ...string) {
	t.Helper()
	framework.Eventually(t, mark, func() error {
		output, err := manual.Command(mark, variables...).CombinedOutput()
		if err == nil {
			return nil
		}
		require.Contains(t, string(output), "unhealthy cluster")
		framework.Pause()
		return errors.New(string(output))
	})
}

func learnerID(t *testing.T, client *clientv3.Client, name string) string {
	list, err := client.MemberList(framework.Context(t))
	require.NoError(t, err)
	for _, member := range list.Members {
		if member.Name == name {
			require.True(t, member.IsLearner)
			return fmt.Sprintf("%x", member.ID)
		}
	}
	t.Fatalf("no member is named %s", name)
	return ""
}

func gapFromSnapshot(t *testing.T) {
	url := "file://" + t.TempDir()
	cluster := framework.StartCluster(t, framework.Config{Programs: []string{framework.NewestEtcd(t)}, Calm: true})
	voter, client := cluster.Nodes[0], cluster.Client()
	learner, _ := cluster.AddMember(framework.Quorate(t), true)
	learner.SetFlag("--backup-url", url)
	learner.Start()
	before := put(t, client, "key", "before")
	learner.WaitUntilArchived(before)
	require.Zero(t, learner.Stop())

	voter.Stop()
	voter.Flags = append(voter.Flags, "--snapshot-count=10", "--snapshot-catchup-entries=5")
	voter.Start()
	client = voter.Client()
	var missed int64
	for range 200 {
		missed = put(t, client, "key", "missed")
	}
	learner.Start()
	learner.WaitUntilArchived(missed)
	last := put(t, client, "key", "after")
	learner.WaitUntilArchived(last)

	require.EqualValues(t, 1, learner.Metric("quorate_backup_gaps_total"))
	archive := verify(t, nil, url)
	require.Len(t, archive.Gaps, 1)
	require.Equal(t, before, archive.Gaps[0].After.Revision)
	export := func(revision int64) *framework.Process {
		return quorate(t, nil, "backup", "export", "--backup-url="+url, fmt.Sprint("--to-revision=", revision), t.TempDir()+"/then.db")
	}
	export(before).OK()
	require.Contains(t, export(before+1).Fails(), "lies in a gap")
	export(last).OK()
}
