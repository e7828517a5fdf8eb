package framework

import (
	"bufio"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/stretchr/testify/require"
)

// Metric is the value of one of a running member's series without labels.
func (n *Node) Metric(name string) float64 {
	n.t.Helper()
	client := n.Endpoints().HTTP()
	defer client.CloseIdleConnections()
	response, err := client.Get(n.ClientURL + "/metrics")
	require.NoError(n.t, err)
	defer response.Body.Close()
	for lines := bufio.NewScanner(response.Body); lines.Scan(); {
		if text, found := strings.CutPrefix(lines.Text(), name+" "); found {
			value, err := strconv.ParseFloat(text, 64)
			require.NoError(n.t, err)
			return value
		}
	}
	n.t.Fatalf("%s has no metric %s", n.Name, name)
	return 0
}

// WaitForMetric waits until a Metric has at least this value.
func (n *Node) WaitForMetric(name string, least float64) {
	n.t.Helper()
	Eventually(n.t, fmt.Sprintf("%s of %s to reach %v", name, n.Name, least), func() error {
		if value := n.Metric(name); value < least {
			Pause()
			return fmt.Errorf("it is %v", value)
		}
		return nil
	})
}

// WaitUntilArchived waits until this member knows that its archive can restore the revision.
func (n *Node) WaitUntilArchived(revision int64) {
	n.t.Helper()
	n.WaitForMetric("quorate_backup_revision", float64(revision))
}

// LoseDisks kills every member, and removes its data.
func (c *Cluster) LoseDisks() {
	c.t.Helper()
	c.Kill()
	for _, node := range c.Nodes {
		require.NoError(c.t, os.RemoveAll(node.DataDir))
	}
}

// Restore gives the first member an archive's newest state, and the others the point that this
// prints. It then starts them.
func (c *Cluster) Restore(url string, flags ...string) {
	c.t.Helper()
	var point []string
	for _, node := range c.Nodes {
		cmd := Command(Quorate(c.t), slices.Concat([]string{
			"backup", "restore", "--backup-url=" + url, "--name=" + node.Name, "--data-dir=" + node.DataDir,
			"--initial-cluster=" + c.InitialCluster(), "--initial-advertise-peer-urls=" + node.PeerURL,
		}, flags, point)...)
		cmd.Env = append(cmd.Env, node.Env...)
		_, printed, found := strings.Cut(Run(c.t, cmd).OK(), "Restore every other member with ")
		require.True(c.t, found, "%s printed no point", cmd)
		point = strings.Fields(printed)
	}
	c.Start()
}
