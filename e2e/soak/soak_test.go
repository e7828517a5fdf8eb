// Package soak checks that a cluster under a steady load stops growing.
package soak

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"quorate/e2e/framework"
)

const (
	// The log stops growing after about 100 MB, which this pace writes in the first quarter hour.
	pace       = 25 * time.Millisecond
	valueBytes = 4 << 10
	liveKeys   = 500
	// In steps.
	compactEvery = 1000
	samples      = 180
)

type measure struct {
	name  string
	unit  int64
	slack int64
	read  func(*framework.Node) int64
}

var measures = []measure{
	{"RSS KiB", 1 << 10, 2 << 20, func(n *framework.Node) int64 { return n.Memory() }},
	{"disk KiB", 1 << 10, 2 << 20, (*framework.Node).DiskUsage},
	{"descriptors", 1, 4, func(n *framework.Node) int64 { return int64(n.Descriptors()) }},
}

// The first third is warm-up. No peak of the last third may pass the middle third's by more than
// 5% and the measure's slack.
func TestMemoryAndDiskStayFlat(t *testing.T) {
	duration, err := time.ParseDuration(cmp.Or(os.Getenv("SOAK_DURATION"), "1h"))
	require.NoError(t, err)
	cluster := framework.StartCluster(t, framework.Config{})
	load := startLoad(t, cluster)

	series := map[string][]int64{}
	start := time.Now()
	for sample := 1; sample <= samples; sample++ {
		for time.Since(start) < duration*time.Duration(sample)/samples {
			load.step()
		}
		line := fmt.Sprintf("%7s", time.Since(start).Round(time.Second))
		for _, m := range measures {
			line += "  " + m.name
			for _, node := range cluster.Nodes {
				value := m.read(node)
				series[node.Name+m.name] = append(series[node.Name+m.name], value)
				line += fmt.Sprint(" ", value/m.unit)
			}
		}
		fmt.Println(line)
	}

	revision := cluster.RequireSameHistory()
	framework.Eventually(t, "the watcher to see every revision", func() error {
		if watched := load.watched.Load(); watched < revision {
			return fmt.Errorf("it is at %d of %d", watched, revision)
		}
		return nil
	})
	fmt.Printf("%d steps, %d failed, revision %d\n", load.steps, load.failures, revision)
	assert.Less(t, load.failures, load.steps/100, "failed steps")
	for _, m := range measures {
		for _, node := range cluster.Nodes {
			values := series[node.Name+m.name]
			middle, last := slices.Max(values[samples/3:2*samples/3]), slices.Max(values[2*samples/3:])
			fmt.Printf("%s peak %s: %d, then %d\n", node.Name, m.name, middle/m.unit, last/m.unit)
			assert.LessOrEqual(t, last, middle+middle/20+m.slack, "%s of %s grew", m.name, node.Name)
		}
	}
}

type load struct {
	t               *testing.T
	client          *clientv3.Client
	ticker          *time.Ticker
	steps, failures int
	// watched is the revision up to which the watcher has seen every one.
	watched atomic.Int64
}

func startLoad(t *testing.T, cluster *framework.Cluster) *load {
	l := &load{t: t, client: cluster.Client(), ticker: time.NewTicker(pace)}
	l.watched.Store(1)
	replies := l.client.Watch(t.Context(), "", clientv3.WithPrefix(), clientv3.WithRev(2))
	go func() {
		for reply := range replies {
			for _, event := range reply.Events {
				l.watched.CompareAndSwap(event.Kv.ModRevision-1, event.Kv.ModRevision)
			}
		}
	}()
	return l
}

func (l *load) step() {
	<-l.ticker.C
	l.steps++
	if err := l.request(); err != nil {
		l.failures++
		fmt.Println("step failed:", err)
	}
}

// Keys, leases and watchers are never used again, so that whatever is kept for each adds up.
func (l *load) request() error {
	ctx, cancel := context.WithTimeout(l.t.Context(), framework.Patience)
	defer cancel()
	key := func(step int) string { return fmt.Sprintf("key/%09d", max(step, 0)) }
	var options []clientv3.OpOption
	switch l.steps % 40 {
	case 0:
		_, err := l.client.Delete(ctx, key(0), clientv3.WithRange(key(l.steps-liveKeys)))
		if err != nil {
			return err
		}
	case 10, 30:
		lease, err := l.client.Grant(ctx, 5)
		if err != nil {
			return err
		}
		if _, err := l.client.KeepAliveOnce(ctx, lease.ID); err != nil {
			return err
		}
		options = append(options, clientv3.WithLease(lease.ID))
	case 15:
		l.client.Watch(ctx, key(l.steps))
	case 20:
		_, err := l.client.Get(ctx, "key/", clientv3.WithPrefix(), clientv3.WithLimit(10))
		if err != nil {
			return err
		}
	}
	value := strings.Repeat("v", valueBytes/2+rand.IntN(valueBytes))
	put, err := l.client.Put(ctx, key(l.steps), value, options...)
	if err == nil && l.steps%compactEvery == 0 {
		_, err = l.client.Compact(ctx, put.Header.Revision-compactEvery/2)
	}
	return err
}
