package faults

import (
	"crypto/tls"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"quorate/e2e/framework"
)

const http2Preface = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"

// What a connection may begin with, before it turns to noise or silence.
var openings = []string{
	"",
	"\x16\x03\x01\x02\x00\x01\x00\x01\xfc\x03\x03",
	http2Preface[:10],
	http2Preface,
	http2Preface + "\x00\x00\x00\x04\x00\x00\x00\x00\x00",
	"GET /version HTTP/1.1\r\nHost: localhost\r\nX-",
	"POST /raft HTTP/1.1\r\nHost: localhost\r\nContent-Length: 60000\r\n\r\n",
	"POST /v3/kv/put HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n",
}

// Longer than an HTTP/1.1 head may be: one that arrives in pieces is not judged until it ends.
func noise() io.Reader {
	return io.LimitReader(rand.NewChaCha8([32]byte{}), mib)
}

func dial(t *testing.T, url string) net.Conn {
	connection, err := net.DialTimeout("tcp", address(url), framework.Patience)
	require.NoError(t, err)
	require.NoError(t, connection.SetDeadline(time.Now().Add(framework.Patience)))
	t.Cleanup(func() { connection.Close() })
	return connection
}

func requireClosedByServer(t *testing.T, connection net.Conn, what string) {
	t.Helper()
	_, err := io.Copy(io.Discard, connection)
	require.NotErrorIs(t, err, os.ErrDeadlineExceeded, what)
	connection.Close()
}

func TestGarbageAndHalfOpenHandshakesOnEveryPortDisturbNobody(t *testing.T) {
	t.Parallel()
	for _, scheme := range []string{"http", "https"} {
		t.Run(scheme, func(t *testing.T) {
			t.Parallel()
			config := framework.Config{Calm: true}
			if scheme == "https" {
				config.Authority = framework.NewAuthority(t)
			}
			cluster := framework.NewCluster(t, config)
			node, metricsURL := cluster.Nodes[0], framework.FreeURL(t, scheme)
			node.SetFlag("--listen-metrics-urls", metricsURL)
			cluster.Start()
			client := node.Client()

			var halfOpen []net.Conn
			for _, url := range []string{node.ClientURL, node.PeerURL, metricsURL} {
				for _, opening := range openings {
					silent := dial(t, url)
					_, _ = io.WriteString(silent, opening)
					halfOpen = append(halfOpen, silent)

					connections := []net.Conn{dial(t, url)}
					if settings := node.ClientTLS.ClientConfig(t); settings != nil {
						settings.ServerName = "localhost"
						secured := tls.Client(dial(t, url), settings)
						require.NoError(t, secured.Handshake())
						connections = append(connections, secured)
					}
					for _, connection := range connections {
						_, _ = io.Copy(connection, io.MultiReader(strings.NewReader(opening), noise()))
						requireClosedByServer(t, connection, fmt.Sprintf("%s, after %q and noise", url, opening))
					}
					_, err := client.Put(framework.Context(t), "served", url)
					require.NoError(t, err)
				}
			}
			if scheme == "https" {
				for _, connection := range halfOpen {
					requireClosedByServer(t, connection, "an unfinished TLS handshake")
				}
			}
			require.Len(t, cluster.Running(), 3)
			cluster.RequireSameHistory()
		})
	}
}

func TestTenThousandIdleConnectionsAreCheap(t *testing.T) {
	t.Parallel()
	const connections, bytesEach = 10_000, 48 << 10
	node := framework.StartSingle(t, framework.Quorate(t))
	put(t, node.Client(), "before", "v")
	memory, descriptors := node.PeakMemory(), node.Descriptors()
	waitForDescriptors := func(least, most int) {
		framework.Eventually(t, "the descriptors to follow", func() error {
			if open := node.Descriptors(); open < least || open > most {
				return fmt.Errorf("%d are open", open)
			}
			return nil
		})
	}

	var idle []net.Conn
	for number := range connections {
		connection := dial(t, node.ClientURL)
		// A third are silent, a third are idle HTTP/2, and a third stop amid an HTTP/1.1 request.
		_, err := io.WriteString(connection, []string{"", openings[4], openings[5]}[number%3])
		require.NoError(t, err)
		idle = append(idle, connection)
	}
	waitForDescriptors(connections, 2*connections)
	put(t, node.Client(), "among", "them")
	growth := node.PeakMemory() - memory
	t.Logf("%d bytes each", growth/connections)
	require.Less(t, growth, int64(connections*bytesEach))

	for _, connection := range idle {
		connection.Close()
	}
	waitForDescriptors(0, descriptors+10)
}

func TestClientsCannotTakeTheDescriptorsThatFilesAndPeersNeed(t *testing.T) {
	t.Parallel()
	const limit = 300
	limited := filepath.Join(t.TempDir(), "limited")
	script := fmt.Sprintf("ulimit -n %d; exec '%s' \"$@\"\n", limit, framework.Quorate(t))
	// Written by a child, so that no other test's fork holds it open when it is run.
	framework.Run(t, framework.Command("/bin/sh", "-c", `printf '#!/bin/sh\n%s' "$1" >"$2"; chmod +x "$2"`, "sh", script, limited)).OK()
	cluster := framework.StartCluster(t, framework.Config{Programs: []string{limited, framework.Quorate(t)}})
	node, peer := cluster.Nodes[0], cluster.Nodes[1]
	client := node.Client()
	put(t, client, "before", "v")

	var crowd []net.Conn
	for range limit {
		crowd = append(crowd, dial(t, node.ClientURL))
	}
	requireClosedByServer(t, dial(t, node.ClientURL), "a connection past the limit")
	node.WaitForLog("check the limit on open files")

	// A peer connects again, the log starts new segments, and a new store is built.
	peer.Kill()
	peer.Start()
	for range 3 {
		put(t, client, "large", strings.Repeat("v", mib))
	}
	_, err := client.Defragment(framework.Context(t), node.ClientURL)
	require.NoError(t, err)

	for _, connection := range crowd {
		connection.Close()
	}
	cluster.RequireSameHistory()
}
