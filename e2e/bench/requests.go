package main

import (
	"cmp"
	"context"
	"log"
	"sync"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
)

var requestKinds = map[string]struct {
	// send makes the nth request, checks its reply, and returns the reply's revision.
	send func(job *job, client *clientv3.Client, nth int) int64
	// revisions is how many each request makes.
	revisions int64
}{
	"put":    {put, 1},
	"create": {create, 1},
	"read":   {read, 0},
	"range":  {readRange, 0},
}

// send keeps a fixed number of requests in flight, and returns their latencies.
func send(job *job, clients []*clientv3.Client) []time.Duration {
	kind, latencies := requestKinds[job.Kind], make([]time.Duration, job.Requests)
	var progress progress
	var senders sync.WaitGroup
	for sender := range job.InFlight {
		senders.Go(func() {
			for nth, known := progress.advance(1); nth < job.Requests; {
				sentAt := time.Now()
				revision := kind.send(job, clients[sender%len(clients)], nth)
				latencies[nth] = time.Since(sentAt)
				// Linearizability: nothing is older than a reply that came before it was sent.
				if revision < known+kind.revisions {
					log.Fatalf("a stale reply, at revision %d", revision)
				}
				nth, known = progress.advance(revision)
			}
		})
	}
	senders.Wait()
	return latencies
}

type progress struct {
	mutex    sync.Mutex
	sent     int
	revision int64
}

// advance notes a reply's revision, and returns the next request's number and the highest revision.
func (p *progress) advance(revision int64) (int, int64) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.sent, p.revision = p.sent+1, max(p.revision, revision)
	return p.sent - 1, p.revision
}

func put(job *job, client *clientv3.Client, nth int) int64 {
	target := job.target(nth)
	return must(client.Put(context.Background(), target.key, target.value)).Header.Revision
}

func create(job *job, client *clientv3.Client, nth int) int64 {
	target := job.target(nth)
	isAbsent := clientv3.Compare(clientv3.ModRevision(target.key), "=", 0)
	txn := client.Txn(context.Background()).If(isAbsent).Then(clientv3.OpPut(target.key, target.value))
	reply := must(txn.Commit())
	if !reply.Succeeded || len(reply.Responses) != 1 {
		log.Fatalf("%s was not created", target.key)
	}
	return reply.Header.Revision
}

func read(job *job, client *clientv3.Client, nth int) int64 {
	target := job.target(nth)
	return checkRange(must(client.Get(context.Background(), target.key)), []pair{target}, 1)
}

// readRange goes through the pages in order, as a paged list does.
func readRange(job *job, client *clientv3.Client, nth int) int64 {
	size := cmp.Or(job.PageKeys, len(job.pairs))
	pages := (len(job.pairs) + size - 1) / size
	rest := job.pairs[nth%pages*size:]
	toEnd := clientv3.WithRange(clientv3.GetPrefixRangeEnd(job.Prefix))
	reply := must(client.Get(context.Background(), rest[0].key, toEnd, clientv3.WithLimit(int64(job.PageKeys))))
	return checkRange(reply, rest[:min(size, len(rest))], len(rest))
}

func checkRange(reply *clientv3.GetResponse, expected []pair, count int) int64 {
	if len(reply.Kvs) != len(expected) || reply.Count != int64(count) || reply.More != (len(expected) < count) {
		log.Fatalf("a range from %s has %d keys and counts %d", expected[0].key, len(reply.Kvs), reply.Count)
	}
	for i, found := range reply.Kvs {
		expected[i].expect(found)
	}
	return reply.Header.Revision
}
