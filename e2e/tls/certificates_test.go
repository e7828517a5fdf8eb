// Package tls tests certificates as openssl makes them, and TLS beside etcd.
package tls

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"quorate/e2e/framework"
)

// Commands that write a key, to be followed by -out.
const (
	pkcs1RSA = "genrsa -traditional"
	pkcs8RSA = "genpkey -algorithm RSA"
	sec1P256 = "ecparam -genkey -name prime256v1"
	sec1P521 = "ecparam -genkey -name secp521r1"
)

const (
	forLoopback = "subjectAltName=IP:127.0.0.1"
	asAuthority = "basicConstraints=critical,CA:true"
)

// workshop is a directory with an authority named ca.
type workshop struct {
	t   *testing.T
	dir string
}

func newWorkshop(t *testing.T) workshop {
	w := workshop{t, t.TempDir()}
	w.issue("ca", sec1P256, "ca", asAuthority)
	return w
}

func (w workshop) openssl(args string) string {
	cmd := framework.Command(framework.Program(w.t, "openssl"), strings.Fields(args)...)
	cmd.Dir = w.dir
	return framework.Run(w.t, cmd).OK()
}

func (w workshop) path(name string) string { return filepath.Join(w.dir, name) }

func (w workshop) write(name, text string) string {
	require.NoError(w.t, os.WriteFile(w.path(name), []byte(text), 0o600))
	return w.path(name)
}

// issue makes name.pem and name.key.
func (w workshop) issue(name, keyCommand, signer, extensions string, options ...string) *framework.TLSFiles {
	command, keyOptions, _ := strings.Cut(keyCommand, " ")
	w.openssl(command + " -out " + name + ".key " + keyOptions)
	w.openssl("req -new -key " + name + ".key -subj /CN=" + name + " -out request")
	w.write("extensions", extensions)
	signing := "-CA " + signer + ".pem -CAkey " + signer + ".key"
	if signer == name {
		signing = "-signkey " + name + ".key"
	}
	w.openssl("x509 -req -in request -extfile extensions -out " + name + ".pem " + signing + " " +
		strings.Join(options, " "))
	return &framework.TLSFiles{CA: w.path("ca.pem"), Cert: w.path(name + ".pem"), Key: w.path(name + ".key")}
}

func serve(t *testing.T, program string, files *framework.TLSFiles) *framework.Node {
	node := framework.NewNode(t, program, "solo")
	node.SecureClients(files, files)
	node.Start()
	return node
}

// admits uses curl, for a second TLS implementation.
func admits(t *testing.T, node *framework.Node, files *framework.TLSFiles, options ...string) bool {
	args := []string{"--silent", "--fail", "--noproxy", "*", "--cacert", files.CA,
		"--cert", files.Cert, "--key", files.Key, node.ClientURL + "/version"}
	return framework.Run(t, framework.Command(framework.Program(t, "curl"), append(args, options...)...)).Wait() == 0
}

func TestEveryKeyFormatServesAndCalls(t *testing.T) {
	t.Parallel()
	w := newWorkshop(t)
	for _, key := range []string{pkcs1RSA, pkcs8RSA, sec1P256, sec1P521, "genpkey -algorithm ed25519"} {
		files := w.issue("both", key, "ca", forLoopback)
		node := serve(t, framework.Quorate(t), files)
		require.Equal(t, "OK", node.Endpoints().Etcdctl("put", "k", "v").OK(), key)
		require.True(t, admits(t, node, files, "--tls-max", "1.2"), key)
		node.Kill()
	}
}

func TestUnusualClientCertificatesFareAsWithEtcd(t *testing.T) {
	t.Parallel()
	w, namesake := newWorkshop(t), newWorkshop(t)
	w.issue("middle", pkcs1RSA, "ca", asAuthority)
	w.issue("leaf", sec1P256, "ca", forLoopback)
	w.issue("last", sec1P256, "ca", asAuthority+",pathlen:0")
	w.issue("beyond", sec1P256, "last", asAuthority)
	server := w.issue("server", sec1P256, "ca", forLoopback)
	cases := []struct {
		name     string
		files    *framework.TLSFiles
		admitted bool
	}{
		{"v1", w.version1("a", 1, "ca"), true},
		{"v1 below an intermediate", w.version1("b", 1, "middle"), true},
		{"v1, expired", w.version1("c", -1, "ca"), false},
		{"v1 from another signer of the same name", namesake.version1("d", 1, "ca"), false},
		{"v1 signed by a leaf", w.version1("e", 1, "leaf"), false},
		{"v1 past a path length", w.version1("f", 1, "beyond", "last"), false},
		{"an authority as its own leaf", &framework.TLSFiles{Cert: w.path("ca.pem"), Key: w.path("ca.key")}, true},
		{"an intermediate as a leaf", w.issue("g", sec1P521, "ca", asAuthority), true},
		{"one with an unknown critical extension", w.issue("h", sec1P256, "ca", asAuthority+"\n1.2.3.4=critical,ASN1:NULL"), false},
	}
	for _, program := range []string{framework.Quorate(t), framework.Etcd(t)} {
		node := serve(t, program, server)
		for _, c := range cases {
			c.files.CA = server.CA
			for _, version := range []string{"1.2", "1.3"} {
				require.Equal(t, c.admitted, admits(t, node, c.files, "--tls-max", version),
					"%s to %s over TLS %s", c.name, program, version)
			}
		}
	}
}

func TestWeakKeysAndHashesAreRefusedByName(t *testing.T) {
	t.Parallel()
	w := newWorkshop(t)
	node := serve(t, framework.Quorate(t), w.issue("server", sec1P256, "ca", forLoopback))
	weak := w.issue("weak", "genrsa 1024", "ca", forLoopback)
	for fault, files := range map[string]*framework.TLSFiles{
		"weak 1024-bit RSA key": weak,
		"weak hash SHA-1":       w.issue("old", sec1P256, "ca", forLoopback, "-sha1"),
	} {
		node.ClientTLS = files
		_, err := node.Endpoints().HTTP().Get(node.ClientURL + "/version")
		require.ErrorContains(t, err, "tls: ")
		node.WaitForLog(fault)
	}
	for fault, files := range map[string]*framework.TLSFiles{
		"weak 1024-bit RSA key": weak,
		"224-bit EC key":        w.issue("small", "ecparam -genkey -name secp224r1", "ca", forLoopback),
	} {
		node := framework.NewNode(t, framework.Quorate(t), "solo")
		node.SecureClients(files, files)
		node.Spawn()
		require.Regexp(t, "--cert-file "+files.Cert+".*"+fault, node.Fails())
	}
}

func TestOpenSSLsTrustSettingsAreNotDroppedSilently(t *testing.T) {
	t.Parallel()
	w, other := newWorkshop(t), newWorkshop(t)
	files := w.issue("server", sec1P256, "ca", forLoopback)
	first := w.openssl("x509 -in ca.pem -trustout") + "\n"
	files.CA = w.write("bundle.pem", first+other.openssl("x509 -in ca.pem -trustout -addreject clientAuth"))
	node := serve(t, framework.Quorate(t), files)
	node.WaitForLog(fmt.Sprintf("bundle.pem at line %d has a PEM block that is not used: it carries OpenSSL's trust",
		strings.Count(first, "\n")+1))
	require.Equal(t, 1, strings.Count(node.Log(), "is not used"))
	files.CA = w.path("ca.pem")
	require.True(t, admits(t, node, files))
	stranger := other.issue("client", sec1P256, "ca", forLoopback)
	stranger.CA = files.CA
	require.False(t, admits(t, node, stranger))
}
