package framework

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/client/pkg/v3/transport"
)

// Authority issues certificates.
type Authority struct {
	// File is its own certificate.
	File        string
	t           testing.TB
	certificate *x509.Certificate
	key         *ecdsa.PrivateKey
}

// TLSFiles are the PEM files for one end of a connection.
type TLSFiles struct{ CA, Cert, Key string }

func NewAuthority(t testing.TB) *Authority {
	a := &Authority{t: t, certificate: template("test CA"), key: newKey(t)}
	a.certificate.IsCA = true
	a.certificate.BasicConstraintsValid = true
	a.certificate.KeyUsage = x509.KeyUsageCertSign
	a.File = a.sign(a.certificate, a.key)
	return a
}

// Issue makes a certificate for a server or client on loopback. Each edit may alter it first.
func (a *Authority) Issue(commonName string, edits ...func(*x509.Certificate)) *TLSFiles {
	certificate, key := template(commonName), newKey(a.t)
	certificate.KeyUsage = x509.KeyUsageDigitalSignature
	certificate.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth}
	certificate.DNSNames = []string{"localhost"}
	certificate.IPAddresses = []net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback}
	for _, edit := range edits {
		edit(certificate)
	}
	keyBytes, err := x509.MarshalPKCS8PrivateKey(key)
	require.NoError(a.t, err)
	return &TLSFiles{a.File, a.sign(certificate, key), writePEM(a.t, "PRIVATE KEY", keyBytes)}
}

func (a *Authority) sign(certificate *x509.Certificate, key *ecdsa.PrivateKey) string {
	signed, err := x509.CreateCertificate(rand.Reader, certificate, a.certificate, key.Public(), a.key)
	require.NoError(a.t, err)
	return writePEM(a.t, "CERTIFICATE", signed)
}

// ServerFlags serve with these files and demand a certificate. side is "" or "peer-".
func (f *TLSFiles) ServerFlags(side string) []string {
	return []string{
		"--" + side + "cert-file=" + f.Cert,
		"--" + side + "key-file=" + f.Key,
		"--" + side + "trusted-ca-file=" + f.CA,
		"--" + side + "client-cert-auth=true",
	}
}

// ClientConfig is nil for nil files.
func (f *TLSFiles) ClientConfig(t testing.TB) *tls.Config {
	if f == nil {
		return nil
	}
	config, err := transport.TLSInfo{TrustedCAFile: f.CA, CertFile: f.Cert, KeyFile: f.Key}.ClientConfig()
	require.NoError(t, err)
	return config
}

func template(commonName string) *x509.Certificate {
	return &x509.Certificate{
		Subject:   pkix.Name{CommonName: commonName},
		NotBefore: time.Now().Add(-time.Hour),
		NotAfter:  time.Now().AddDate(1, 0, 0),
	}
}

func newKey(t testing.TB) *ecdsa.PrivateKey {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	require.NoError(t, err)
	return key
}

func writePEM(t testing.TB, kind string, data []byte) string {
	path := filepath.Join(t.TempDir(), "file.pem")
	require.NoError(t, os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: data}), 0o600))
	return path
}
