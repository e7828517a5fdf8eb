package console

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate/e2e/framework"
)

func TestAMemberThatHasForgottenTheTokenIsNotTakenForDead(t *testing.T) {
	t.Parallel()
	cluster := framework.StartCluster(t, framework.Config{Size: 3, Flags: []string{"--bcrypt-cost=4"}})
	first, last := cluster.Nodes[0], cluster.Nodes[2]
	cluster.MoveLeaderTo(first)
	enableAuth(first)
	c := startConsole(t, "--endpoints="+first.ClientURL, "--user=root:rootword")
	allAnswer := func() error {
		reply, err := http.Get(c.url + "api/status")
		require.NoError(t, err)
		defer reply.Body.Close()
		var status struct{ Members []struct{ Error string } }
		require.NoError(t, json.NewDecoder(reply.Body).Decode(&status))
		require.Len(t, status.Members, 3)
		for _, member := range status.Members {
			require.NotContains(t, member.Error, "token")
			if member.Error != "" {
				return fmt.Errorf("%+v", status)
			}
		}
		return nil
	}
	framework.Eventually(t, "every member", allAnswer)
	// After a clean stop it does not replay the login.
	require.Zero(t, last.Stop())
	last.Start()
	framework.Eventually(t, "every member", allAnswer)
}

func TestARefusedLoginIsNotRepeatedForEveryQuestion(t *testing.T) {
	t.Parallel()
	auditLog := filepath.Join(t.TempDir(), "audit.log")
	node := framework.StartCluster(t, framework.Config{Size: 1, Flags: []string{"--bcrypt-cost=4", "--audit-log=" + auditLog}}).Nodes[0]
	c := startConsole(t, "--endpoints="+node.ClientURL)
	enableAuth(node)
	for range 20 {
		reply, err := http.Get(c.url + "api/status")
		require.NoError(t, err)
		body, err := io.ReadAll(reply.Body)
		require.NoError(t, errors.Join(err, reply.Body.Close()))
		require.Contains(t, string(body), "Auth is on.")
	}
	require.Zero(t, node.Stop())
	lines, err := os.ReadFile(auditLog)
	require.NoError(t, err)
	require.Less(t, strings.Count(string(lines), `"denied"`), 10)
}

func enableAuth(node *framework.Node) {
	for _, command := range []string{"user add root:rootword", "role add root", "user grant-role root root", "auth enable"} {
		node.Endpoints().Etcdctl(strings.Fields(command)...).OK()
	}
}
