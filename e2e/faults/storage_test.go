package faults

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"quorate/e2e/framework"
)

const walIsFull = "acknowledges no writes until there is room"

// exhaustLog writes until node has used up the space that its log had set aside. It returns how
// many keys with the prefix were acknowledged.
func exhaustLog(t *testing.T, node *framework.Node, client *clientv3.Client, prefix string) (acknowledged int) {
	seen := strings.Count(node.Log(), walIsFull)
	framework.Eventually(t, "the log to run out of room", func() error {
		if strings.Count(node.Log(), walIsFull) > seen {
			return nil
		}
		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		defer cancel()
		_, err := client.Put(ctx, fmt.Sprintf("%s%04d", prefix, acknowledged), strings.Repeat("v", mib/2))
		if err == nil {
			acknowledged++
		}
		return errors.Join(errors.New("it still has some"), err)
	})
	return acknowledged
}

func TestALeaderWhoseDiskStallsHandsOverAndNamesTheDisk(t *testing.T) {
	t.Parallel()
	cluster, disks := startOnDisks(t, 3)
	stalled, client := cluster.Leader(), cluster.Follower().Client()
	disks[stalled].stall()
	put(t, client, "during", "the stall")
	waitForReadyz(t, stalled, http.StatusServiceUnavailable, stalled.DataDir+" is stalled")
	stalled.WaitForLog(stalled.DataDir + " is stalled")
	stalled.WaitForLog("handing over leadership")
	framework.Eventually(t, "another leader", func() error {
		if cluster.Leader() == stalled {
			return errors.New("it still leads")
		}
		return nil
	})
	put(t, client, "after", "the handover")

	disks[stalled].resume()
	waitForReadyz(t, stalled, http.StatusOK, "ok")
	cluster.RequireSameHistory()
}

func TestAFailedSyncEndsTheMemberAndLosesNothing(t *testing.T) {
	t.Parallel()
	for backend, extensions := range map[string][]string{"redb": {".wal", ".redb"}, "sled": {".sled", ".sled/db"}} {
		t.Run(backend, func(t *testing.T) {
			t.Parallel()
			failSyncs(t, backend, extensions)
		})
	}
}

func failSyncs(t *testing.T, backend string, extensions []string) {
	cluster, disks := startOnDisks(t, 1, "--backend="+backend)
	node := cluster.Nodes[0]
	for round, extension := range extensions {
		client := node.Client()
		put(t, client, "kept"+extension, "v")
		disks[node].failOnce(extension)
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
		_, err := client.Put(ctx, "doubtful", "v")
		cancel()
		if extension == ".wal" {
			require.Error(t, err, "a write whose sync failed was acknowledged")
		}
		log := node.Fails()
		require.Contains(t, log, extension)
		require.Contains(t, log, "Input/output error")

		node.Start()
		require.Equal(t, round+1, count(t, node.Client(), "kept"))
	}
}

func TestAFullDiskStopsWritesUntilThereIsRoom(t *testing.T) {
	t.Parallel()
	for _, backend := range []string{"redb", "sled"} {
		t.Run(backend, func(t *testing.T) {
			t.Parallel()
			cluster, disks := startOnDisks(t, 1, "--backend="+backend)
			node, client := cluster.Nodes[0], cluster.Client()
			disks[node].fill(0)
			first := exhaustLog(t, node, client, "first/")
			require.Positive(t, first)
			waitForReadyz(t, node, http.StatusServiceUnavailable, node.DataDir+" is stalled or full")
			require.Contains(t, node.Log(), "No space left on device")
			require.Equal(t, 1.0, node.Metric("quorate_disk_stalled"))
			require.Equal(t, first, count(t, client, "first/"), "reads go on, and see only what is durable")

			disks[node].makeRoom()
			waitForReadyz(t, node, http.StatusOK, "ok")
			require.Positive(t, node.Metric("quorate_disk_stalls_total"))
			require.Zero(t, node.Metric("quorate_disk_stalled"))
			put(t, client, "after", "v")

			disks[node].fill(0)
			second := exhaustLog(t, node, client, "second/")
			node.Kill()
			disks[node].makeRoom()
			node.Start()
			client = node.Client()
			require.GreaterOrEqual(t, count(t, client, "first/"), first)
			require.GreaterOrEqual(t, count(t, client, "second/"), second)
			require.Equal(t, 1, count(t, client, "after"))
		})
	}
}

// sled checks for free space before a commit, but not for free inodes.
func TestAStoreThatMeetsAFullDiskInACommitIsRebuilt(t *testing.T) {
	t.Parallel()
	cluster, disks := startOnDisks(t, 1, "--backend=sled")
	node, client := cluster.Nodes[0], cluster.Client()
	disks[node].limitFiles(0)
	// The engine holds only keys, and empty values need no segment.
	put(t, client, "kept/"+strings.Repeat("k", mib), "")
	node.WaitForLog("the checkpoint store will be rebuilt")
	put(t, client, "kept/while full", "")
	node.WaitForLog("checkpoints wait until there is room")

	disks[node].limitFiles(100)
	node.WaitForLog("rebuilt the checkpoint store")
	require.Positive(t, node.Metric("quorate_store_failures_total"))
	put(t, client, "kept/after", "v")
	require.Zero(t, node.Stop())
	node.Start()
	require.Equal(t, 3, count(t, node.Client(), "kept/"))
}

func TestADefragmentWithoutRoomFailsAndTheMemberGoesOn(t *testing.T) {
	t.Parallel()
	cluster, disks := startOnDisks(t, 1)
	node, client := cluster.Nodes[0], cluster.Client()
	put(t, client, "kept", "v")
	// After this the value has its segment, and no checkpoint needs a new file.
	_, err := client.Defragment(framework.Context(t), node.ClientURL)
	require.NoError(t, err)
	// Room runs out as the new store is built, and then as it is adopted.
	for spare, file := range []string{".redb", "manifest.json"} {
		disks[node].limitFiles(uint64(spare))
		_, err := client.Defragment(framework.Context(t), node.ClientURL)
		require.ErrorContains(t, err, "No space left on device")
		require.ErrorContains(t, err, file)
	}
	disks[node].limitFiles(100)
	_, err = client.Defragment(framework.Context(t), node.ClientURL)
	require.NoError(t, err)
	node.Kill()
	node.Start()
	require.Equal(t, 1, count(t, node.Client(), "kept"))
}
