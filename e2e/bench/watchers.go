package main

import (
	"context"
	"log"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// createWatchers gives each watch a stream of its own, where a client would share one among all.
func createWatchers(job *job, clients []*clientv3.Client) (watchers []clientv3.WatchChan) {
	for i := range job.Watchers {
		stream := clientv3.NewWatcher(clients[i%len(clients)])
		replies := stream.Watch(context.Background(), job.Prefix, clientv3.WithPrefix(), clientv3.WithCreatedNotify())
		if first := <-replies; !first.Created || first.Canceled {
			log.Fatalf("a watch was refused: %v", first.Err())
		}
		watchers = append(watchers, replies)
	}
	return watchers
}

// readEvents has every watcher read one event for each request. await returns their number.
func readEvents(job *job, watchers []clientv3.WatchChan) (await func() int) {
	counts := make(chan int)
	for _, replies := range watchers {
		go func() { counts <- readWatcher(job, replies) }()
	}
	return func() (events int) {
		for range watchers {
			events += <-counts
		}
		return events
	}
}

func readWatcher(job *job, replies clientv3.WatchChan) (seen int) {
	for seen < job.Requests {
		reply := <-replies
		if len(reply.Events) == 0 {
			log.Fatalf("a watch was cancelled: %v", reply.Err())
		}
		for _, event := range reply.Events {
			seen++
			// An empty store is at revision 1.
			if event.Kv.ModRevision != int64(1+seen) {
				log.Fatalf("event %d of a watch has revision %d", seen, event.Kv.ModRevision)
			}
			job.named(event.Kv.Key).expect(event.Kv)
		}
	}
	return seen
}
