package tls

import (
	"crypto"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"encoding/asn1"
	"encoding/pem"
	"os"
	"time"

	"github.com/stretchr/testify/require"

	"quorate/e2e/framework"
)

// version1 makes an X.509 v1 certificate that expires in so many days, followed by its signers
// unless that is the root. Newer releases of openssl make none, so this cuts down a v3 one.
func (w workshop) version1(name string, days int, signers ...string) *framework.TLSFiles {
	files := w.issue(name, sec1P256, signers[0], forLoopback, "-sha256")
	leaf, err := tls.LoadX509KeyPair(files.Cert, files.Key)
	require.NoError(w.t, err)
	signer, err := tls.LoadX509KeyPair(w.path(signers[0]+".pem"), w.path(signers[0]+".key"))
	require.NoError(w.t, err)

	var certificate struct {
		Fields    []asn1.RawValue
		Algorithm asn1.RawValue
		Signature asn1.BitString
	}
	_, err = asn1.Unmarshal(leaf.Certificate[0], &certificate)
	require.NoError(w.t, err)
	// Without the version and the extensions: serial, algorithm, issuer, validity, subject, key.
	certificate.Fields = certificate.Fields[1:7]
	now := time.Now().UTC()
	certificate.Fields[3] = asn1.RawValue{FullBytes: w.der([]time.Time{now.AddDate(0, 0, -2), now.AddDate(0, 0, days)})}
	digest := sha256.Sum256(w.der(certificate.Fields))
	signature, err := signer.PrivateKey.(crypto.Signer).Sign(rand.Reader, digest[:], crypto.SHA256)
	require.NoError(w.t, err)
	certificate.Signature = asn1.BitString{Bytes: signature, BitLength: 8 * len(signature)}

	chain := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: w.der(certificate)})
	for _, signer := range signers {
		if signer != "ca" {
			text, err := os.ReadFile(w.path(signer + ".pem"))
			require.NoError(w.t, err)
			chain = append(chain, text...)
		}
	}
	require.NoError(w.t, os.WriteFile(files.Cert, chain, 0o600))
	require.Contains(w.t, w.openssl("x509 -noout -text -in "+files.Cert), "Version: 1 ")
	return files
}

func (w workshop) der(value any) []byte {
	encoded, err := asn1.Marshal(value)
	require.NoError(w.t, err)
	return encoded
}
