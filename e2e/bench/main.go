// Command bench sends one of the benchmark's loads through the official Go client.
//
// tests/bench/src/go_client.rs starts it and measures it. They take turns, in lines of JSON:
//
//	in:  the job, and then its keys and values
//	out: "ready", once it has connected and its watches are created
//	in:  "start"
//	out: the number of requests, or of events, as soon as the last has come
//	out: each request's latency in nanoseconds
//
// A reply that fails its check ends the program.
package main

import (
	"bufio"
	"context"
	"encoding/json"
	"io"
	"log"
	"os"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
)

const patience = 90 * time.Second

func main() {
	in, out := bufio.NewReader(os.Stdin), json.NewEncoder(os.Stdout)
	job := readJob(in)
	clients := connect(job)
	watchers := createWatchers(job, clients)
	check(out.Encode("ready"))
	must(in.ReadBytes('\n'))
	// Standard input closes however the benchmark ends.
	go func() {
		must(io.Copy(io.Discard, in))
		os.Exit(0)
	}()

	awaitEvents := readEvents(job, watchers)
	latencies := send(job, clients)
	if job.Watchers > 0 {
		check(out.Encode(awaitEvents()))
	} else {
		check(out.Encode(len(latencies)))
	}
	check(out.Encode(latencies))
	// The benchmark has yet to read this process's CPU time.
	select {}
}

func connect(job *job) (clients []*clientv3.Client) {
	config := clientv3.Config{Logger: zap.NewNop(), DialTimeout: patience}
	if job.TLS != nil {
		config.TLS = must(job.TLS.ClientConfig())
	}
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	for _, endpoint := range job.Endpoints {
		config.Endpoints = []string{endpoint}
		client := must(clientv3.New(config))
		// The first call dials.
		must(client.Get(ctx, job.Prefix))
		clients = append(clients, client)
	}
	return clients
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
