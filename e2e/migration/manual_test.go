package migration

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate/e2e/framework"
)

// operator runs the shell blocks of docs/migration.md, word for word, against a cluster.
type operator struct {
	t       *testing.T
	cluster *framework.Cluster
	// moved is told of the members that clients should use.
	moved func(urls []string)
	// goal is the direction that the check is given.
	goal   string
	blocks []string
	dir    string
}

func newOperator(t *testing.T, cluster *framework.Cluster, moved func([]string)) *operator {
	page, err := os.ReadFile(filepath.Join(framework.Root(), "docs", "migration.md"))
	require.NoError(t, err)
	o := &operator{t: t, cluster: cluster, moved: moved, goal: "quorate", dir: t.TempDir()}
	for _, part := range strings.Split(string(page), "```sh\n")[1:] {
		block, _, _ := strings.Cut(part, "```")
		o.blocks = append(o.blocks, block)
	}
	require.NoError(t, os.Symlink(framework.Quorate(t), filepath.Join(o.dir, "quorate")))
	require.NoError(t, os.Symlink(framework.EtcdTool(t, "etcdctl"), filepath.Join(o.dir, "etcdctl")))
	return o
}

// command is the one block that contains mark.
func (o *operator) command(mark string, variables ...string) *exec.Cmd {
	blocks := slices.DeleteFunc(slices.Clone(o.blocks), func(b string) bool { return !strings.Contains(b, mark) })
	require.Len(o.t, blocks, 1, "blocks with %q", mark)
	cmd := framework.Command("bash", "-euc", blocks[0])
	cmd.Dir = o.dir
	cmd.Env = append(cmd.Env, "PATH="+o.dir+":"+os.Getenv("PATH"), "GOAL="+o.goal)
	cmd.Env = append(cmd.Env, variables...)
	return cmd
}

// run repeats a client's command until it succeeds, as the page says to.
func (o *operator) run(mark string, variables ...string) (output string) {
	o.t.Helper()
	endpoints := o.cluster.Endpoints()
	variables = append(variables, "ETCDCTL_ENDPOINTS="+strings.Join(endpoints.URLs, ","), "ETCDCTL_COMMAND_TIMEOUT=60s")
	if tls := endpoints.TLS; tls != nil {
		variables = append(variables, "ETCDCTL_CACERT="+tls.CA, "ETCDCTL_CERT="+tls.Cert, "ETCDCTL_KEY="+tls.Key)
	}
	if o.cluster.RootPassword != "" {
		variables = append(variables, "ETCDCTL_USER=root:"+o.cluster.RootPassword)
	}
	// An attempt that failed in an election may have taken effect.
	alreadyDone := map[string]string{"member promote": "can only promote a learner", "member remove": "member not found"}[mark]
	framework.Eventually(o.t, mark, func() error {
		isRetry := output != ""
		bytes, err := o.command(mark, variables...).CombinedOutput()
		output = string(bytes)
		require.NotContains(o.t, output, "DIFFER")
		if err != nil && !(isRetry && alreadyDone != "" && strings.Contains(output, alreadyDone)) {
			framework.Pause()
			return errors.Join(err, errors.New(output))
		}
		return nil
	})
	return output
}

func (o *operator) start(mark string, node *framework.Node) {
	o.t.Helper()
	flags := slices.DeleteFunc(slices.Clone(node.Flags), func(flag string) bool {
		return strings.HasPrefix(flag, "--initial-")
	})
	node.Process = framework.Start(o.t, o.command(mark, append(variablesOf(node),
		"SERVER="+node.Program, "FLAGS="+strings.Join(flags, " "))...))
	node.WaitForLog(framework.Ready)
}

func variablesOf(node *framework.Node) []string {
	return []string{
		"NAME=" + node.Name, "DATA_DIR=" + node.DataDir, "PEER_URL=" + node.PeerURL, "CLIENT_URL=" + node.ClientURL,
		"PEER_LISTEN=" + node.PeerURL, "CLIENT_LISTEN=" + node.ClientURL,
	}
}

func (o *operator) verify() { require.Contains(o.t, o.run("migrate verify"), "the same history") }

// replaceByJoining ends with the new member as leader, so that each kind leads each mixture.
func (o *operator) replaceByJoining(old *framework.Node, program string) {
	o.t.Helper()
	node := o.cluster.NewMember(program)
	o.join(node)
	o.cluster.MoveLeaderTo(node)
	o.remove(old)
}

func (o *operator) replaceAtItsAddress(node *framework.Node, program string) {
	o.t.Helper()
	o.remove(node)
	o.run("mv ", variablesOf(node)...)
	node.Program = program
	o.join(node)
}

func (o *operator) join(node *framework.Node) {
	o.t.Helper()
	o.run("member add", variablesOf(node)...)
	o.cluster.RequireSameHistory() // etcd asks one member, once, and exits if that one lags.
	o.start("exec $SERVER", node)
	o.verify()
	added, err := os.ReadFile(filepath.Join(o.dir, "added.txt"))
	require.NoError(o.t, err)
	id := strings.Fields(string(added))[1]
	framework.Eventually(o.t, "advice to promote", func() error {
		if advice := o.run("migrate check"); !strings.Contains(advice, "member promote "+id) {
			return errors.New(advice)
		}
		return nil
	})
	o.run("member promote", "NEW_ID="+id, "LEADER_URL="+o.cluster.Leader().ClientURL)
	o.cluster.Nodes = append(o.cluster.Nodes, node)
	o.verify()
}

func (o *operator) remove(old *framework.Node) {
	o.t.Helper()
	id := fmt.Sprintf("%x", o.cluster.ID(old))
	o.cluster.Nodes = slices.DeleteFunc(o.cluster.Nodes, func(other *framework.Node) bool { return other == old })
	o.moved(o.cluster.Endpoints().URLs)
	o.run("member remove", "OLD_ID="+id)
	old.Wait()
	o.verify()
}

func (o *operator) replaceInPlace(node *framework.Node) {
	o.t.Helper()
	node.Stop()
	node.Program = framework.Quorate(o.t)
	o.start("exec quorate", node)
	o.cluster.MoveLeaderTo(node)
	o.verify()
}

func expectText(cmd *exec.Cmd, text string) error {
	if output, _ := cmd.CombinedOutput(); !strings.Contains(string(output), text) {
		framework.Pause()
		return fmt.Errorf("no %q in: %s", text, output)
	}
	return nil
}
