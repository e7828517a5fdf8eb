package tls

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"fmt"
	"math/big"
	"net"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"quorate/e2e/framework"
)

// draft is a certificate before it is signed.
type draft struct {
	x509.Certificate
	key crypto.Signer
	// rewrite changes the signed fields in ways that Go's own encoder refuses.
	rewrite func(fields []asn1.RawValue) []asn1.RawValue
}

type edit func(*draft)

// link is a signed certificate, which may be malformed.
type link struct {
	*draft
	der    []byte
	signer *link
}

var serial atomic.Int64

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newDraft(kind string) *draft {
	number := serial.Add(1)
	return &draft{key: must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)), Certificate: x509.Certificate{
		SerialNumber: big.NewInt(number),
		Subject:      pkix.Name{CommonName: fmt.Sprint(kind, " ", number)},
		NotBefore:    time.Now().Add(-time.Hour),
		NotAfter:     time.Now().AddDate(1, 0, 0),
	}}
}

func root(edits ...edit) *link { return (*link)(nil).authority(edits...) }

func (l *link) authority(edits ...edit) *link {
	d := newDraft("authority")
	d.IsCA, d.BasicConstraintsValid, d.MaxPathLen, d.KeyUsage = true, true, -1, x509.KeyUsageCertSign
	return l.sign(d, edits)
}

func (l *link) leaf(edits ...edit) *link {
	d := newDraft("leaf")
	d.IPAddresses = []net.IP{{127, 0, 0, 1}}
	return l.sign(d, edits)
}

// sign makes a self-signed certificate if l is nil.
func (l *link) sign(d *draft, edits []edit) *link {
	for _, edit := range edits {
		edit(d)
	}
	signer := d
	if l != nil {
		signer = l.draft
	}
	encoded := must(x509.CreateCertificate(rand.Reader, &d.Certificate, &signer.Certificate, d.key.Public(), signer.key))
	if d.rewrite != nil {
		var parts struct {
			Fields    []asn1.RawValue
			Algorithm asn1.RawValue
			Signature asn1.BitString
		}
		must(asn1.Unmarshal(encoded, &parts))
		parts.Fields = d.rewrite(parts.Fields)
		digest := sha256.Sum256(der(parts.Fields))
		signature := must(signer.key.Sign(rand.Reader, digest[:], crypto.SHA256))
		parts.Signature = asn1.BitString{Bytes: signature, BitLength: 8 * len(signature)}
		encoded = der(parts)
	}
	return &link{d, encoded, l}
}

// chain is what one end presents, and the roots that the other trusts.
type chain struct {
	tls.Certificate
	roots [][]byte
}

// chain presents the certificates from l up, and trusts the last.
func (l *link) chain() chain {
	c := chain{Certificate: tls.Certificate{PrivateKey: l.key, Certificate: [][]byte{l.der}}}
	for ; l.signer != nil; l = l.signer {
		if l.signer.signer != nil {
			c.Certificate.Certificate = append(c.Certificate.Certificate, l.signer.der)
		}
	}
	c.roots = [][]byte{l.der}
	return c
}

// sending replaces what follows the leaf.
func (c chain) sending(links ...*link) chain {
	c.Certificate.Certificate = slices.Concat(c.Certificate.Certificate[:1], encodings(links))
	return c
}

func (c chain) trusting(links ...*link) chain {
	c.roots = encodings(links)
	return c
}

func (c chain) files(t *testing.T, ca string) *framework.TLSFiles {
	key := writePEM(t, "PRIVATE KEY", must(x509.MarshalPKCS8PrivateKey(c.PrivateKey)))
	return &framework.TLSFiles{CA: ca, Cert: writePEM(t, "CERTIFICATE", c.Certificate.Certificate...), Key: key}
}

func encodings(links []*link) (all [][]byte) {
	for _, l := range links {
		all = append(all, l.der)
	}
	return all
}

func der(value any) []byte { return must(asn1.Marshal(value)) }

func sequence(items ...any) []any { return items }

func tagged(tag int, contents string) asn1.RawValue {
	return asn1.RawValue{Class: asn1.ClassContextSpecific, Tag: tag, Bytes: []byte(contents)}
}

func wrapped(tag int, items ...any) asn1.RawValue {
	value := asn1.RawValue{Class: asn1.ClassContextSpecific, Tag: tag, IsCompound: true}
	for _, item := range items {
		value.Bytes = append(value.Bytes, der(item)...)
	}
	return value
}

// standard is the identifier of one of X.509's own extensions.
func standard(number int) asn1.ObjectIdentifier { return asn1.ObjectIdentifier{2, 5, 29, number} }

func extension(id asn1.ObjectIdentifier, critical bool, value any) edit {
	return func(d *draft) {
		d.ExtraExtensions = append(d.ExtraExtensions, pkix.Extension{Id: id, Critical: critical, Value: der(value)})
	}
}

// The forms of a general name.
func email(text string) asn1.RawValue { return tagged(1, text) }
func dns(text string) asn1.RawValue   { return tagged(2, text) }
func uri(text string) asn1.RawValue   { return tagged(6, text) }
func ip(text string) asn1.RawValue {
	address := net.ParseIP(text)
	if short := address.To4(); short != nil {
		address = short
	}
	return tagged(7, string(address))
}

func network(text string) asn1.RawValue {
	_, network, _ := net.ParseCIDR(text)
	return tagged(7, string(network.IP)+string(network.Mask))
}

func directory(organization string) asn1.RawValue {
	return wrapped(4, pkix.Name{Organization: []string{organization}}.ToRDNSequence())
}

// named gives a certificate these alternative names, beside the loopback address.
func named(names ...asn1.RawValue) edit {
	return extension(standard(17), false, append(names, ip("127.0.0.1")))
}

func subtrees(tag int, bases ...asn1.RawValue) asn1.RawValue {
	var all []any
	for _, base := range bases {
		all = append(all, sequence(base))
	}
	return wrapped(tag, all...)
}

func permits(bases ...asn1.RawValue) edit {
	return extension(standard(30), true, sequence(subtrees(0, bases...)))
}

func excludes(bases ...asn1.RawValue) edit {
	return extension(standard(30), true, sequence(subtrees(1, bases...)))
}

const anyPolicy = 0

func policy(number int) asn1.ObjectIdentifier {
	if number == anyPolicy {
		return asn1.ObjectIdentifier{2, 5, 29, 32, 0}
	}
	return asn1.ObjectIdentifier{1, 3, 6, 1, 4, 1, 32473, number}
}

func policies(numbers ...int) edit {
	var all []any
	for _, number := range numbers {
		all = append(all, sequence(policy(number)))
	}
	return extension(standard(32), true, all)
}

func maps(from, to int) edit {
	return extension(standard(33), true, sequence(sequence(policy(from), policy(to))))
}

// policyConstraints leaves out a count that is negative.
func policyConstraints(requireAfter, inhibitMappingAfter int) edit {
	var fields []any
	for tag, count := range []int{requireAfter, inhibitMappingAfter} {
		if count >= 0 {
			fields = append(fields, tagged(tag, string([]byte{byte(count)})))
		}
	}
	return extension(standard(36), true, fields)
}

func inhibitsAnyPolicy(after int) edit { return extension(standard(54), true, after) }

// commonName sets a subject whose CN has this string type and these bytes.
func commonName(tag int, contents string) edit {
	return func(d *draft) {
		d.RawSubject = der(pkix.RDNSequence{
			{{Type: asn1.ObjectIdentifier{2, 5, 4, 5}, Value: d.SerialNumber.String()}},
			{{Type: asn1.ObjectIdentifier{2, 5, 4, 3}, Value: asn1.RawValue{Tag: tag, Bytes: []byte(contents)}}},
		})
	}
}

// twinOf gives a certificate another's subject and key, as cross-signing and renewal do.
func twinOf(l *link) edit { return func(d *draft) { d.Subject, d.key = l.Subject, l.key } }

func withKey(key crypto.Signer) edit { return func(d *draft) { d.key = key } }

func signedWith(algorithm x509.SignatureAlgorithm) edit {
	return func(d *draft) { d.SignatureAlgorithm = algorithm }
}

func usages(all ...x509.ExtKeyUsage) edit { return func(d *draft) { d.ExtKeyUsage = all } }

func pathLength(length int) edit {
	return func(d *draft) { d.MaxPathLen, d.MaxPathLenZero = length, length == 0 }
}

func expired(d *draft) { d.NotAfter = time.Now().Add(-time.Minute) }

// asVersion1 keeps the serial, algorithm, issuer, validity, subject and key.
func asVersion1(d *draft) {
	d.rewrite = func(fields []asn1.RawValue) []asn1.RawValue { return fields[1:7] }
}
