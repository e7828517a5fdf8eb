package main

import (
	"bufio"
	"encoding/binary"
	"encoding/json"
	"io"
	"log"
	"strconv"

	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/client/pkg/v3/transport"
)

type job struct {
	// Endpoints has one URL for each client.
	Endpoints []string
	TLS       *transport.TLSInfo
	// Kind is a key of requestKinds.
	Kind                         string
	Requests, InFlight, Watchers int
	// PageKeys is the limit of a range, or 0 for none.
	PageKeys int
	Prefix   string
	// Order has the index of each pair, in the order in which requests are for them.
	Order []int
	// pairs are in the order of their keys.
	pairs []pair
}

type pair struct{ key, value string }

// readJob reads a line of JSON, then keys and values in turn, each after its length.
func readJob(in *bufio.Reader) *job {
	var job job
	check(json.Unmarshal(must(in.ReadBytes('\n')), &job))
	readPart := func() string {
		var length uint32
		check(binary.Read(in, binary.LittleEndian, &length))
		part := make([]byte, length)
		must(io.ReadFull(in, part))
		return string(part)
	}
	for range job.Order {
		job.pairs = append(job.pairs, pair{key: readPart(), value: readPart()})
	}
	return &job
}

// target is the pair that the nth request is for.
func (j *job) target(nth int) pair {
	return j.pairs[j.Order[nth%len(j.Order)]]
}

// named is the pair with this key, which ends in its index.
func (j *job) named(key []byte) pair {
	return j.pairs[must(strconv.Atoi(string(key[len(j.Prefix):])))]
}

func (p pair) expect(found *mvccpb.KeyValue) {
	if string(found.Key) != p.key || string(found.Value) != p.value {
		log.Fatalf("expected %s with its value, and found %s", p.key, found.Key)
	}
}
