package faults

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protowire"

	"quorate/e2e/framework"
)

// heartbeat is a raftpb.Message, whose first fields are these.
func heartbeat(to, from, term uint64) (wire []byte) {
	const kind = 8
	for index, value := range []uint64{kind, to, from, term} {
		wire = protowire.AppendTag(wire, protowire.Number(index+1), protowire.VarintType)
		wire = protowire.AppendVarint(wire, value)
	}
	return wire
}

func TestForeignAndMalformedRaftMessagesAreRefusedAndLogged(t *testing.T) {
	t.Parallel()
	cluster := framework.StartCluster(t, framework.Config{Size: 2})
	node, web := cluster.Nodes[0], cluster.Endpoints().HTTP()
	status, err := node.Client().Status(framework.Context(t), node.ClientURL)
	require.NoError(t, err)
	ours, sender := status.Header.ClusterId, cluster.ID(cluster.Nodes[1])
	post := func(clusterID uint64, body []byte) (int, string) {
		request, err := http.NewRequest("POST", node.PeerURL+"/raft", bytes.NewReader(body))
		require.NoError(t, err)
		request.Header.Set("X-Etcd-Cluster-ID", fmt.Sprintf("%x", clusterID))
		request.Header.Set("X-Server-From", fmt.Sprintf("%x", sender))
		request.Header.Set("X-Server-Version", status.Version)
		reply, err := web.Do(request)
		require.NoError(t, err)
		defer reply.Body.Close()
		text, err := io.ReadAll(reply.Body)
		require.NoError(t, err)
		return reply.StatusCode, string(text)
	}
	// A member that took this message would move to its term.
	const farTerm = 1000
	message := heartbeat(status.Header.MemberId, sender, farTerm)

	for _, test := range []struct {
		clusterID     uint64
		body          []byte
		status        int
		reply, logged string
	}{
		{0xabcdef, message, http.StatusPreconditionFailed, "cluster ID mismatch", `it belongs to cluster \"abcdef\"`},
		{ours, message[:len(message)-1], http.StatusBadRequest, "failed to decode", "failed to decode"},
	} {
		// Refusals that follow each other closely are not all logged.
		framework.Eventually(t, "the log to say "+test.logged, func() error {
			code, text := post(test.clusterID, test.body)
			require.Equal(t, test.status, code, text)
			require.Contains(t, text, test.reply)
			for line := range strings.Lines(node.Log()) {
				if strings.Contains(line, test.logged) {
					require.Contains(t, line, fmt.Sprintf("%x", sender))
					return nil
				}
			}
			return errors.New("it does not")
		})
	}
	put(t, node.Client(), "still", "working")
	require.Less(t, term(t, node), uint64(farTerm))
	require.Len(t, cluster.Running(), 2)
	cluster.RequireSameHistory()

	// Whole, and from this cluster, the same message is taken.
	code, text := post(ours, message)
	require.Equal(t, http.StatusNoContent, code, text)
	framework.Eventually(t, "the message's term", func() error {
		if now := term(t, node); now < farTerm {
			return fmt.Errorf("it is %d", now)
		}
		return nil
	})
}
