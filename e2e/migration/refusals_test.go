package migration

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"

	"quorate/e2e/framework"
)

func quorate(t *testing.T, args ...string) *framework.Process {
	t.Helper()
	return framework.Run(t, framework.Command(framework.Quorate(t), args...))
}

func TestAnAlarmOrAMemberThatIsDownBlocksTheCheck(t *testing.T) {
	t.Parallel()
	const blocked = "Mend the faults"
	etcd := framework.Etcd(t)
	cluster := framework.StartCluster(t, framework.Config{Calm: true, Programs: []string{etcd, framework.Quorate(t), etcd}})
	asked := cluster.Nodes[0]
	cluster.MoveLeaderTo(asked)
	check := func() *framework.Process { return quorate(t, "migrate", "check", "--endpoints", asked.ClientURL) }
	maintenance := pb.NewMaintenanceClient(asked.Client().ActiveConnection())
	alarm := func(action pb.AlarmRequest_AlarmAction) {
		request := &pb.AlarmRequest{Action: action, MemberID: cluster.ID(asked), Alarm: pb.AlarmType_NOSPACE}
		_, err := maintenance.Alarm(framework.Context(t), request)
		require.NoError(t, err)
		// Its reads make every member apply the change.
		cluster.RequireSameHistory()
	}

	alarm(pb.AlarmRequest_ACTIVATE)
	report := check().Fails()
	require.Contains(t, report, "alarm:NOSPACE; see `etcdctl alarm list`")
	require.Contains(t, report, blocked)
	alarm(pb.AlarmRequest_DEACTIVATE)
	require.Contains(t, check().OK(), "Next, add a learner")

	cluster.Nodes[2].Kill()
	report = check().Fails()
	require.Contains(t, report, "m2 does not answer")
	require.Contains(t, report, blocked)
}

func TestVerifyFailsOnMembersRestoredFromDifferentBackups(t *testing.T) {
	t.Parallel()
	cluster := framework.NewCluster(t, framework.Config{Programs: []string{framework.Etcd(t), framework.Quorate(t)}})
	for _, node := range cluster.Nodes {
		// The backups have the same revision and key, so only a hash tells them apart.
		source, file := framework.StartSingle(t, framework.Etcd(t)), filepath.Join(t.TempDir(), "backup.db")
		source.Endpoints().Etcdctl("put", "owner", node.Name).OK()
		quorate(t, "snapshot", "save", file, "--endpoints", source.ClientURL).OK()
		source.Kill()
		args := []string{
			"snapshot", "restore", file, "--name=" + node.Name, "--data-dir=" + node.DataDir,
			"--initial-cluster=" + cluster.InitialCluster(), "--initial-advertise-peer-urls=" + node.PeerURL,
		}
		framework.Run(t, framework.Command(framework.Etcdutl(t), args...)).OK()
	}
	cluster.Start()
	for _, node := range cluster.Nodes {
		require.Equal(t, "owner\n"+node.Name, node.Endpoints().Etcdctl("get", "owner").OK())
	}
	report := quorate(t, "migrate", "verify", "--endpoints", cluster.Nodes[0].ClientURL).Fails()
	require.Contains(t, report, "The members DIFFER at revision 2.")
}
