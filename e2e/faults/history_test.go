package faults

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
	clientv3 "go.etcd.io/etcd/client/v3"

	"quorate/e2e/framework"
)

const (
	registers      = 4
	clientsPerNode = 2
	callTimeout    = 2 * time.Second
	pause          = 15 * time.Millisecond
)

// A call reads a key, and may write it. No value is written twice.
type call struct {
	key string
	// write is empty for a get.
	write string
	// With isSwap, the write happens only if the key holds expected.
	isSwap   bool
	expected string
}

// A result is the value that the call found, unless no answer came.
type result struct {
	found     string
	isUnknown bool
}

var registerModel = porcupine.Model{
	Partition: func(history []porcupine.Operation) (parts [][]porcupine.Operation) {
		byKey := map[string][]porcupine.Operation{}
		for _, op := range history {
			key := op.Input.(call).key
			byKey[key] = append(byKey[key], op)
		}
		for _, part := range byKey {
			parts = append(parts, part)
		}
		return parts
	},
	Init: func() any { return "" },
	Step: func(state, input, output any) (bool, any) {
		c, r := input.(call), output.(result)
		isLegal := r.isUnknown || r.found == state
		if c.write != "" && (!c.isSwap || c.expected == state) {
			return isLegal, c.write
		}
		return isLegal, state
	},
}

func check(history []porcupine.Operation) porcupine.CheckResult {
	// Every call reports what it found, so an unanswered write that none found changes no verdict.
	// Each one that is kept doubles the search.
	found := map[string]bool{}
	for _, op := range history {
		found[op.Output.(result).found] = true
	}
	history = slices.DeleteFunc(slices.Clone(history), func(op porcupine.Operation) bool {
		return op.Output.(result).isUnknown && !found[op.Input.(call).write]
	})
	return porcupine.CheckOperationsTimeout(registerModel, history, framework.Patience)
}

type recorder struct {
	start   time.Time
	mutex   sync.Mutex
	history []porcupine.Operation
}

func (r *recorder) now() int64 { return int64(time.Since(r.start)) }

// run keeps clients of every member calling, until the function that it returns is called.
func (r *recorder) run(t *testing.T, cluster *framework.Cluster) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var clients sync.WaitGroup
	for id := range clientsPerNode * len(cluster.Nodes) {
		client := cluster.Nodes[id%len(cluster.Nodes)].Client()
		clients.Go(func() {
			latest := map[string]string{}
			for serial := 0; ctx.Err() == nil; serial++ {
				c := call{key: register(rand.IntN(registers))}
				// Half of the clients only read. A writer that is cut off would wait, and miss
				// the time in which stale reads are possible.
				if id < len(cluster.Nodes) {
					c.write, c.isSwap = fmt.Sprintf("%d.%d", id, serial), rand.IntN(2) == 0
					c.expected = latest[c.key]
				}
				if found, err := r.record(ctx, client, c); err == nil {
					latest[c.key] = found
					if c.write != "" && (!c.isSwap || found == c.expected) {
						latest[c.key] = c.write
					}
				}
				time.Sleep(rand.N(2 * pause))
			}
		})
	}
	return func() {
		cancel()
		clients.Wait()
	}
}

func register(number int) string { return fmt.Sprint("register/", number) }

func (r *recorder) record(ctx context.Context, client *clientv3.Client, c call) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	op := porcupine.Operation{Input: c, Call: r.now()}
	found, err := perform(ctx, client, c)
	op.Output, op.Return = result{found, err != nil}, r.now()
	if err != nil {
		op.Return = math.MaxInt64
	}
	if err == nil || c.write != "" {
		r.mutex.Lock()
		defer r.mutex.Unlock()
		r.history = append(r.history, op)
	}
	return found, err
}

func perform(ctx context.Context, client *clientv3.Client, c call) (string, error) {
	valueIn := func(reply *clientv3.GetResponse) string {
		if len(reply.Kvs) == 0 {
			return ""
		}
		return string(reply.Kvs[0].Value)
	}
	switch {
	case c.write == "":
		reply, err := client.Get(ctx, c.key)
		if err != nil {
			return "", err
		}
		return valueIn(reply), nil
	case c.isSwap:
		holds := clientv3.Compare(clientv3.Value(c.key), "=", c.expected)
		if c.expected == "" {
			holds = clientv3.Compare(clientv3.Version(c.key), "=", 0)
		}
		get := clientv3.OpGet(c.key)
		reply, err := client.Txn(ctx).If(holds).Then(get, clientv3.OpPut(c.key, c.write)).Else(get).Commit()
		if err != nil {
			return "", err
		}
		return valueIn((*clientv3.GetResponse)(reply.Responses[0].GetResponseRange())), nil
	default:
		reply, err := client.Put(ctx, c.key, c.write, clientv3.WithPrevKV())
		if err != nil {
			return "", err
		}
		return string(reply.PrevKv.GetValue()), nil
	}
}

// waitForWrites waits until writes that begin from now on have been acknowledged.
func (r *recorder) waitForWrites(t *testing.T, what string) {
	t.Helper()
	const wanted = 20
	since := r.now()
	framework.Eventually(t, "writes "+what, func() error {
		r.mutex.Lock()
		defer r.mutex.Unlock()
		writes := 0
		for _, op := range slices.Backward(r.history) {
			if op.Return < since {
				break
			}
			if op.Call > since && op.Input.(call).write != "" && !op.Output.(result).isUnknown {
				writes++
			}
		}
		if writes < wanted {
			return fmt.Errorf("%d of %d were acknowledged", writes, wanted)
		}
		return nil
	})
}
