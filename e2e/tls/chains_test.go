package tls

import (
	"crypto/tls"
	"encoding/asn1"
	"encoding/pem"
	"flag"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"quorate/e2e/framework"
)

var (
	chainSeed  = flag.Uint64("chain-seed", 1, "the seed of the random chains")
	chainCount = flag.Int("chains", 100, "how many random chains to try")
)

// The places where a member judges a chain.
const (
	clientPort = "the client port"
	peerPort   = "the peer port"
	calling    = "a call to a peer"
)

func TestChainsFareAsWithEtcd(t *testing.T) {
	t.Parallel()
	cases := slices.Concat(pathCases(), signatureCases(), constraintCases(), policyCases(), encodingCases(),
		randomCases(*chainSeed, *chainCount))
	files := trustingAll(t, cases)
	theirs, _ := judge(t, framework.NewestEtcd(t), files, cases)
	ours, log := judge(t, framework.Quorate(t), files, cases)
	random := map[bool]int{}
	for i, c := range cases {
		for _, place := range []string{clientPort, peerPort, calling} {
			assert.Equal(t, theirs[place][i], ours[place][i], "%s, on %s", c.name, place)
		}
		if c.expected != nil {
			assert.Equal(t, *c.expected, verdict{theirs[clientPort][i], theirs[calling][i]}, "etcd on %s", c.name)
		} else {
			random[theirs[clientPort][i]]++
		}
	}
	t.Logf("%d chains; of the random ones, etcd accepts %d and refuses %d", len(cases), random[true], random[false])
	require.Greater(t, min(random[true], random[false]), *chainCount/5)
	require.NotRegexp(t, `[A-Z][a-z]+[A-Z][a-z]+`, strings.ReplaceAll(log, t.Name(), ""), "a type's name in the log")
}

func TestACommonNameOfAnyStringTypeIsTheSameName(t *testing.T) {
	t.Parallel()
	top := root()
	as := func(tag int, contents string) chain { return top.leaf(commonName(tag, contents)).chain() }
	cases := []chainCase{
		{"BMPString", good, as(asn1.TagBMPString, "\x00s\x00v\x00c\x00_\x00d\x00b")},
		{"BMPString with a terminator", good, as(asn1.TagBMPString, "\x00c\x00a\x00f\x00\xe9\x00\x00")},
		{"T61String", good, as(asn1.TagT61String, "caf\xe9")},
		{"IA5String", good, as(asn1.TagIA5String, "svc_db")},
		{"UTF8String", good, as(asn1.TagUTF8String, "café")},
		{"UTF-8 in a T61String", bad, as(asn1.TagT61String, "café")},
		{"another name", bad, as(asn1.TagBMPString, "\x00s\x00v\x00c")},
	}
	files := trustingAll(t, cases)
	for _, program := range []string{framework.NewestEtcd(t), framework.Quorate(t)} {
		node := framework.NewNode(t, program, "solo", "--peer-cert-allowed-cn=svc_db,café")
		node.SecureClients(files, files)
		node.SecurePeers(files)
		node.Start()
		for _, command := range []string{"user add root:x", "user grant-role root root", "user add svc_db:x", "user add café:x",
			"user grant-role svc_db root", "user grant-role café root", "auth enable"} {
			node.Endpoints().Etcdctl(strings.Fields(command)...).OK()
		}
		for _, c := range cases {
			assert.Equal(t, c.expected.asCaller, answers(node.PeerURL, presenting(c.chain)), "%s to %s", c.name, program)
			node.ClientTLS = c.files(t, files.CA)
			assert.Equal(t, c.expected.asCaller, node.Endpoints().Etcdctl("put", "k", "v").Wait() == 0, "%s to %s", c.name, program)
		}
	}
}

// trustingAll is a good certificate of a member that trusts the roots of all cases.
func trustingAll(t *testing.T, cases []chainCase) *framework.TLSFiles {
	own := root().leaf(commonName(asn1.TagUTF8String, "svc_db")).chain()
	roots := own.roots
	for _, c := range cases {
		roots = append(roots, c.roots...)
	}
	slices.SortFunc(roots, slices.Compare)
	return own.files(t, writePEM(t, "CERTIFICATE", slices.CompactFunc(roots, slices.Equal)...))
}

func writePEM(t *testing.T, label string, blocks ...[]byte) string {
	var text []byte
	for _, block := range blocks {
		text = append(text, pem.EncodeToMemory(&pem.Block{Type: label, Bytes: block})...)
	}
	path := filepath.Join(t.TempDir(), "file.pem")
	require.NoError(t, os.WriteFile(path, text, 0o600))
	return path
}

// judge says of each case whether a program accepts it in each place, and returns its log.
func judge(t *testing.T, program string, files *framework.TLSFiles, cases []chainCase) (map[string][]bool, string) {
	node := framework.NewNode(t, program, "solo")
	node.SecureClients(files, files)
	node.SecurePeers(files)
	node.Start()
	accepted := map[string][]bool{}
	for _, c := range cases {
		accepted[clientPort] = append(accepted[clientPort], answers(node.ClientURL, presenting(c.chain)))
		accepted[peerPort] = append(accepted[peerPort], answers(node.PeerURL, presenting(c.chain)))
	}
	node.Kill()

	caller := framework.NewNode(t, program, "caller")
	caller.SecurePeers(files)
	accepted[calling] = posingAsPeers(t, caller, cases)
	return accepted, node.Log() + caller.Log()
}

func presenting(c chain) *tls.Config {
	return &tls.Config{
		InsecureSkipVerify:   true,
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &c.Certificate, nil },
	}
}

func answers(url string, config *tls.Config) bool {
	client := http.Client{Timeout: framework.Patience, Transport: &http.Transport{TLSClientConfig: config, DisableKeepAlives: true}}
	response, err := client.Get(url + "/version")
	if err != nil {
		return false
	}
	defer response.Body.Close()
	return response.StatusCode == http.StatusOK
}

// posingAsPeers starts a member whose peers present the next chain each time that it calls.
func posingAsPeers(t *testing.T, caller *framework.Node, cases []chainCase) []bool {
	accepted, waiting := make([]bool, len(cases)), make(chan int, len(cases))
	var judged sync.WaitGroup
	for i := range cases {
		judged.Add(1)
		waiting <- i
	}
	present := func(connection net.Conn) {
		defer connection.Close()
		select {
		case i := <-waiting:
			err := tls.Server(connection, &tls.Config{Certificates: []tls.Certificate{cases[i].Certificate}}).Handshake()
			if err != nil && !strings.Contains(err.Error(), "remote error") && !strings.Contains(err.Error(), "bad record MAC") {
				waiting <- i // The caller gave up, which is no verdict.
				return
			}
			accepted[i] = err == nil
			judged.Done()
		default:
		}
	}
	members := caller.Name + "=" + caller.PeerURL
	for i := range 8 {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		require.NoError(t, err)
		defer listener.Close()
		members += fmt.Sprintf(",peer%d=https://%s", i, listener.Addr())
		go func() {
			for connection, err := listener.Accept(); err == nil; connection, err = listener.Accept() {
				go present(connection)
			}
		}()
	}
	caller.SetFlag("--initial-cluster", members)
	caller.Spawn()
	defer caller.Kill()
	done := make(chan struct{})
	go func() { judged.Wait(); close(done) }()
	select {
	case <-done:
	case <-time.After(framework.Patience):
		t.Fatalf("%s has yet to judge %d chains", caller.Program, len(waiting))
	}
	return accepted
}
