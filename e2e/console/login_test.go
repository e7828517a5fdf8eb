package console

import (
	"encoding/json"
	"fmt"
	"net/http"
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
	for _, command := range []string{"user add root:rootword", "role add root", "user grant-role root root", "auth enable"} {
		first.Endpoints().Etcdctl(strings.Fields(command)...).OK()
	}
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
