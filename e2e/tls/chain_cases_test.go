package tls

import (
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/asn1"
	"fmt"
	mathrand "math/rand/v2"
	"time"
)

// verdict says in which roles a chain is accepted.
type verdict struct{ asCaller, asServer bool }

var (
	good = &verdict{true, true}
	bad  = &verdict{}
)

type chainCase struct {
	name string
	// expected is nil where etcd alone decides.
	expected *verdict
	chain
}

// below is a chain of three with these edits to the intermediate and to the leaf.
func below(intermediate edit, leaf ...edit) chain {
	return root().authority(intermediate).leaf(leaf...).chain()
}

func direct(leaf ...edit) chain { return root().leaf(leaf...).chain() }

func pathCases() []chainCase {
	top, other, lapsed := root(), root(), root(expired)
	upper := top.authority()
	lower := upper.authority()
	deep := top
	for range 12 {
		deep = deep.authority()
	}
	var strangers []*link
	for range 15 {
		strangers = append(strangers, other.authority())
	}
	first := other.authority()
	second := first.authority()
	loop := second.authority(twinOf(first))
	pinned, pinnedExpired := root().leaf(), root().leaf(expired)
	unknown := extension(policy(99), true, asn1.NullRawValue)
	short := root(pathLength(0))
	return []chainCase{
		{"a leaf below a root", good, direct()},
		{"intermediates out of order", good, lower.leaf().chain().sending(upper, top, lower)},
		{"twelve intermediates", good, deep.leaf().chain()},
		{"many that are not needed", good, upper.leaf().chain().sending(append(strangers, upper)...)},
		{"a missing intermediate", bad, lower.leaf().chain().sending(lower)},
		{"an unknown root", bad, root().leaf().chain().trusting(top)},
		{"a root's namesake", bad, root(func(d *draft) { d.Subject = top.Subject }).leaf().chain().trusting(top)},
		{"a trusted intermediate", good, trustedAt(root().authority())},
		{"a trusted leaf", good, pinned.chain().trusting(pinned)},
		{"a trusted leaf that expired", bad, pinnedExpired.chain().trusting(pinnedExpired)},
		{"an expired twin first", good, upper.leaf().chain().sending(top.authority(twinOf(upper), expired), upper)},
		{"a twin from an unknown root first", good, upper.leaf().chain().sending(root().authority(twinOf(upper)), upper)},
		{"a twin from an expired root first", good, upper.leaf().chain().sending(lapsed.authority(twinOf(upper)), upper).trusting(lapsed, top)},
		{"a constrained twin first", good, upper.leaf().chain().sending(top.authority(twinOf(upper), excludes(network("127.0.0.0/8"))), upper)},
		{"a loop", bad, second.leaf().chain().sending(second, loop).trusting(top)},
		{"an expired root", bad, lapsed.leaf().chain()},
		{"an expired intermediate", bad, below(expired)},
		{"an expired leaf", bad, direct(expired)},
		{"a leaf from the future", bad, direct(func(d *draft) { d.NotBefore = time.Now().Add(time.Hour) })},
		{"a path length that is met", good, root(pathLength(1)).authority(pathLength(0)).leaf().chain()},
		{"a root's path length", bad, root(pathLength(0)).authority().leaf().chain()},
		{"an intermediate's path length", bad, top.authority(pathLength(0)).authority().leaf().chain()},
		{"a path length and a new key", bad, short.authority(func(d *draft) { d.Subject = short.Subject }).leaf().chain()},
		{"a signer that is no authority", bad, below(func(d *draft) { d.IsCA = false })},
		{"a root without basic constraints", bad, root(func(d *draft) { d.BasicConstraintsValid = false }).leaf().chain()},
		{"a signer without keyCertSign", bad, below(func(d *draft) { d.KeyUsage = x509.KeyUsageCRLSign })},
		{"a signer without key usage", good, below(func(d *draft) { d.KeyUsage = 0 })},
		{"a signer with an empty key usage", good, below(extension(standard(15), true, asn1.BitString{}))},
		{"a leaf without digitalSignature", good, direct(func(d *draft) { d.KeyUsage = x509.KeyUsageKeyEncipherment })},
		{"a v1 root", good, root(asVersion1).leaf().chain()},
		{"a v1 intermediate", bad, below(asVersion1)},
		{"a v1 leaf below constraints", &verdict{asCaller: true}, below(permits(dns("a.test")), asVersion1)},
		{"an authority as a leaf below constraints", good, top.authority(permits(dns("a.test"))).authority(named(dns("a.test"))).chain()},
		{"an unknown critical extension in a leaf", bad, direct(unknown)},
		{"an unknown critical extension in an intermediate", bad, below(unknown)},
		{"an unknown critical extension in a root", bad, root(unknown).leaf().chain()},
		{"a critical Netscape type", bad, direct(extension(asn1.ObjectIdentifier{2, 16, 840, 1, 113730, 1, 1}, true, asn1.BitString{Bytes: []byte{0xc0}, BitLength: 2}))},
		{"a leaf for clients", &verdict{asCaller: true}, direct(usages(x509.ExtKeyUsageClientAuth))},
		{"an intermediate for servers", &verdict{asServer: true}, below(usages(x509.ExtKeyUsageServerAuth))},
		{"a root for mail", bad, root(usages(x509.ExtKeyUsageEmailProtection)).leaf().chain()},
		{"any usage above a narrow one", &verdict{asCaller: true}, below(usages(x509.ExtKeyUsageAny), usages(x509.ExtKeyUsageClientAuth))},
		{"an empty list of usages", good, direct(extension(standard(37), false, sequence()))},
	}
}

func trustedAt(l *link) chain { return l.leaf().chain().sending().trusting(l) }

func signatureCases() (cases []chainCase) {
	add := func(name string, expected *verdict, key edit, algorithms ...x509.SignatureAlgorithm) {
		for _, algorithm := range algorithms {
			cases = append(cases, chainCase{fmt.Sprint(algorithm, " by ", name), expected, below(key, signedWith(algorithm))})
		}
	}
	for _, curve := range []elliptic.Curve{elliptic.P256(), elliptic.P384(), elliptic.P521()} {
		key := withKey(must(ecdsa.GenerateKey(curve, rand.Reader)))
		add(curve.Params().Name, good, key, x509.ECDSAWithSHA256, x509.ECDSAWithSHA384, x509.ECDSAWithSHA512)
	}
	key := withKey(must(rsa.GenerateKey(rand.Reader, 2048)))
	add("RSA", good, key, x509.SHA256WithRSA, x509.SHA384WithRSA, x509.SHA512WithRSA,
		x509.SHA256WithRSAPSS, x509.SHA384WithRSAPSS, x509.SHA512WithRSAPSS)
	add("RSA", bad, key, x509.SHA1WithRSA)
	add("Ed25519", good, withKey(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))), x509.PureEd25519)
	return append(cases,
		chainCase{"an intermediate signed with SHA-1", bad, below(signedWith(x509.ECDSAWithSHA1))},
		chainCase{"a root that signed itself with SHA-1", good, root(signedWith(x509.ECDSAWithSHA1)).leaf().chain()})
}

func constraintCases() []chainCase {
	lenient := func(fields ...any) edit { return extension(standard(30), false, fields) }
	return []chainCase{
		{"a permitted DNS name", good, below(permits(dns("a.test")), named(dns("a.test"), dns("X.A.test"), dns("*.a.test")))},
		{"a DNS name outside", bad, below(permits(dns("a.test")), named(dns("a.test"), dns("xa.test")))},
		{"a leading dot and the name itself", bad, below(permits(dns(".a.test")), named(dns("a.test")))},
		{"an excluded DNS name", bad, below(excludes(dns("a.test")), named(dns("x.a.test")))},
		{"a wildcard over an excluded name", bad, below(excludes(dns("x.a.test")), named(dns("*.a.test")))},
		{"every DNS name excluded", bad, below(excludes(dns("")), named(dns("a.test")))},
		{"a DNS name with a final dot", bad, below(excludes(dns("a.test")), named(dns("a.test.")))},
		{"an underscore in a DNS name", good, below(permits(dns("a.test")), named(dns("_x.a.test")))},
		{"a CN outside", good, below(permits(dns("a.test")), commonName(asn1.TagUTF8String, "b.test"))},
		{"a root's constraints", bad, root(permits(dns("a.test"))).authority().leaf(named(dns("b.test"))).chain()},
		{"an intermediate's own name outside", bad, root(permits(dns("a.test"))).authority(named(dns("b.test"))).leaf().chain()},
		{"a permitted address", good, below(permits(network("127.0.0.0/8"), network("fd00::/8")), named(ip("fd00::1")))},
		{"an address outside", bad, below(permits(network("10.0.0.0/8")))},
		{"an address of the other family", bad, below(permits(network("127.0.0.0/8")), named(ip("::1")))},
		{"an excluded address", bad, below(excludes(network("127.0.0.0/30")))},
		{"a mask with a gap", bad, below(permits(tagged(7, "\x7f\x00\x00\x00\xff\x00\xff\x00")))},
		{"a permitted URI", good, below(permits(uri("a.test")), named(uri("spiffe://a.test/ns/db")))},
		{"a URI below a permitted host", good, below(permits(uri("a.test")), named(uri("https://me@x.a.test:8443/?q#f")))},
		{"a URI below an excluded host", bad, below(excludes(uri("a.test")), named(uri("spiffe://x.a.test/db")))},
		{"a URI outside", bad, below(permits(uri("a.test")), named(uri("spiffe://a.test@b.test/a.test")))},
		{"a URI without a host", bad, below(permits(dns("a.test")), named(uri("urn:uuid:1")))},
		{"a URI with an address", bad, below(excludes(uri("a.test")), named(uri("https://10.0.0.1/")))},
		{"URI constraints and no URI", good, below(permits(uri("a.test")))},
		{"a permitted mailbox", good, below(permits(email("me@a.test")), named(email("me@A.test"), email(`"me"@a.test`)))},
		{"another mailbox", bad, below(permits(email("me@a.test")), named(email("Me@a.test")))},
		{"a mailbox below a permitted host", good, below(permits(email("a.test")), named(email("me@x.a.test")))},
		{"a mailbox below an excluded host", bad, below(excludes(email("a.test")), named(email("me@x.a.test")))},
		{"a mailbox that is none", bad, below(permits(dns("a.test")), named(email("me")))},
		{"a critical directory constraint that is met", bad, below(permits(directory("a")), func(d *draft) { d.Subject.Organization = []string{"a"} })},
		{"a directory constraint that is not critical", good, below(lenient(subtrees(0, directory("a"))))},
		{"a DNS constraint beside that", bad, below(lenient(subtrees(0, directory("a"), dns("a.test"))), named(dns("b.test")))},
		{"no permitted names beside excluded ones", bad, below(lenient(subtrees(0), subtrees(1, dns("a.test"))), named(dns("a.test")))},
		{"the same, and met", good, below(lenient(subtrees(0), subtrees(1, dns("a.test"))))},
		{"empty constraints", bad, below(lenient())},
		{"a malformed constraint", bad, below(permits(dns("a..test")))},
	}
}

func policyCases() []chainCase {
	required := policyConstraints(0, -1)
	notice := sequence(asn1.ObjectIdentifier{1, 3, 6, 1, 5, 5, 7, 2, 2}, sequence("read me"))
	statement := sequence(asn1.ObjectIdentifier{1, 3, 6, 1, 5, 5, 7, 2, 1}, "http://a.test/cps")
	return []chainCase{
		{"critical policies", good, below(policies(1))},
		{"policies with qualifiers", good, below(extension(standard(32), true, sequence(sequence(policy(1), sequence(statement, notice)))))},
		{"a policy twice", bad, direct(policies(1, 1))},
		{"a required policy", good, root().authority(required, policies(1, 2)).leaf(policies(2)).chain()},
		{"a required policy that is missing", bad, root().authority(required, policies(1)).leaf().chain()},
		{"another than the required policy", bad, root().authority(required, policies(1)).leaf(policies(2)).chain()},
		{"a policy that only the root requires", good, root(required).leaf().chain()},
		{"a policy that the leaf requires", bad, direct(required)},
		{"a mapped policy", good, root().authority(required, policies(1), maps(1, 2)).leaf(policies(2)).chain()},
		{"a policy that was mapped away", bad, root().authority(required, policies(1), maps(1, 2)).leaf(policies(1)).chain()},
		{"an inhibited mapping", bad, root().authority(policyConstraints(0, 0), policies(1)).authority(policies(1), maps(1, 2)).leaf(policies(2)).chain()},
		{"a mapping to any policy", bad, root().authority(policies(1), maps(1, anyPolicy)).leaf().chain()},
		{"any policy", good, root().authority(required, policies(1)).leaf(policies(anyPolicy)).chain()},
		{"any policy, inhibited", bad, root().authority(required, policies(1), inhibitsAnyPolicy(0)).leaf(policies(anyPolicy)).chain()},
	}
}

const (
	tagVisibleString   = 26
	tagUniversalString = 28
)

func encodingCases() []chainCase {
	negativeSerial := func(d *draft) {
		d.rewrite = func(fields []asn1.RawValue) []asn1.RawValue {
			fields[1] = asn1.RawValue{FullBytes: der(-5)}
			return fields
		}
	}
	plain := root()
	respelt := root(twinOf(plain), func(d *draft) { d.Subject.CommonName += " " })
	harmless := extension(policy(99), false, asn1.NullRawValue)
	principal := wrapped(0, policy(98), wrapped(0, "me"))
	return []chainCase{
		{"names in BMPString", good, below(commonName(asn1.TagBMPString, "\x00c\x00a"), commonName(asn1.TagBMPString, "\x04\x14"))},
		{"names in T61String", good, below(commonName(asn1.TagT61String, "caf\xe9"), commonName(asn1.TagT61String, "\xff"))},
		{"names in IA5String and NumericString", good, below(commonName(asn1.TagIA5String, "a_b"), commonName(asn1.TagNumericString, "1 2"))},
		{"a star in a PrintableString", good, direct(commonName(asn1.TagPrintableString, "*.a&b"))},
		{"an underscore in a PrintableString", bad, direct(commonName(asn1.TagPrintableString, "a_b"))},
		{"a UTF8String that is none", bad, direct(commonName(asn1.TagUTF8String, "\xff"))},
		{"half a character in a BMPString", bad, direct(commonName(asn1.TagBMPString, "\x00a\x00"))},
		{"surrogates in a BMPString", bad, direct(commonName(asn1.TagBMPString, "\xd8\x3d\xde\x00"))},
		{"a UniversalString", bad, direct(commonName(tagUniversalString, "\x00\x00\x00a"))},
		{"a VisibleString", bad, direct(commonName(tagVisibleString, "a"))},
		{"an issuer that is spelt otherwise", bad, respelt.leaf().chain().trusting(plain)},
		{"an empty subject", good, direct(func(d *draft) { d.Subject.CommonName = "" })},
		{"a negative serial", bad, direct(negativeSerial)},
		{"a malformed one that is not needed", bad, plain.leaf().chain().sending(plain.authority(negativeSerial))},
		{"an unknown extension", good, direct(harmless)},
		{"an extension twice", bad, direct(harmless, harmless)},
		{"a critical key identifier", bad, direct(extension(standard(14), true, []byte{1}))},
		{"a wrong authority key identifier", good, below(func(d *draft) { d.SubjectKeyId = []byte{1} }, extension(standard(35), false, sequence(tagged(0, "\x02"))))},
		{"critical distribution points", good, direct(extension(standard(31), true, sequence(sequence(wrapped(0, wrapped(0, uri("http://a.test/crl")))))))},
		{"malformed distribution points", bad, direct(extension(standard(31), false, 1))},
		{"a distribution point without a full name", bad, direct(extension(standard(31), false, sequence(sequence(wrapped(0, wrapped(1))))))},
		{"a usage that is no identifier", bad, direct(extension(standard(37), false, sequence(asn1.ObjectIdentifier{2, 5, 29, 37, 0}, 1)))},
		{"a damaged constraint after a sound one", bad, below(extension(standard(30), false, sequence(wrapped(1, sequence(dns("a.test")), 1))))},
		{"a negative count of certificates", good, below(inhibitsAnyPolicy(-1))},
		{"other forms of name", good, direct(named(principal, directory("a"), uri("urn:uuid:1"), email("me")))},
		{"critical names of other forms only", bad, below(extension(standard(17), true, sequence(principal)))},
		{"a DNS name that is not ASCII", bad, direct(named(dns("é.test")))},
		{"an address of five bytes", bad, direct(named(tagged(7, "12345")))},
		{"a URI that is none", bad, direct(named(uri("https://a.test:port/")))},
	}
}

// randomCases are chains whose authorities constrain either names or policies.
func randomCases(seed uint64, count int) (cases []chainCase) {
	random := mathrand.New(mathrand.NewPCG(seed, 0))
	pick := func(texts ...string) string { return texts[random.IntN(len(texts))] }
	sometimes := func(edits ...edit) (chosen []edit) {
		for _, edit := range edits {
			if random.IntN(3) == 0 {
				chosen = append(chosen, edit)
			}
		}
		return chosen
	}
	base := func() asn1.RawValue {
		host := pick("test", "a.test", ".a.test", "X.a.test", "b.test", "")
		return []asn1.RawValue{dns(host), uri(host), email(host), email("me@a.test"),
			network(pick("127.0.0.0/8", "0.0.0.0/0", "10.0.0.0/9", "fd00::/8"))}[random.IntN(5)]
	}
	name := func() asn1.RawValue {
		host := pick("a.test", "x.a.test", "*.a.test", "xa.test", "y.x.A.test", "b.test")
		return []asn1.RawValue{dns(host), uri("spiffe://" + host + pick("", ":1/x")), email(pick("me@", "you@") + host),
			ip(pick("10.0.0.1", "10.128.0.1", "fd00::1"))}[random.IntN(4)]
	}
	somePolicies := func() edit { return policies(random.Perm(4)[:1+random.IntN(2)]...) }
	top := root()
	for i := range count {
		last, leaf := top, named(name(), name())
		for range 1 + random.IntN(3) {
			edits := append(sometimes(named(name())), extension(standard(30), true,
				sequence(subtrees(0, base(), base()), subtrees(1, base()))))
			if i%2 == 0 {
				signer := last
				leaf, edits = somePolicies(), append(sometimes(maps(1+random.IntN(3), 1+random.IntN(3)),
					inhibitsAnyPolicy(random.IntN(2)), func(d *draft) { d.Subject = signer.Subject }),
					somePolicies(), policyConstraints(random.IntN(4), random.IntN(3)-1))
			}
			last = last.authority(edits...)
		}
		cases = append(cases, chainCase{fmt.Sprintf("chain %d of seed %d", i, seed), nil, last.leaf(leaf).chain()})
	}
	return cases
}
