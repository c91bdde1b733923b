package volume

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	certutil "k8s.io/client-go/util/cert"

	"github.com/mountgate/mountgate/internal/etcd"
)

// Which CAs an etcd trusts. A CA is its key: neither a renewal nor the file's other bytes make another.

const keysPrefix = "keys:"

// fingerprint lists the CAs in etcd's CA file, or is "".
func fingerprint(s etcd.Settings) string {
	text, _ := etcd.ReadFile(cmp.Or(s.PeerTLS.CA.Host, s.ClientTLS.CA.Host))
	certs, err := certutil.ParseCertsPEM(text)
	if err != nil {
		return ""
	}
	var keys []string
	for _, cert := range certs {
		keys = append(keys, fmt.Sprintf("%.8x", sha256.Sum256(cert.RawSubjectPublicKeyInfo)))
	}
	return keysPrefix + strings.Join(slices.Compact(slices.Sorted(slices.Values(keys))), ",")
}

// trustsNoneOf reports whether both fingerprints list their CAs, and have none in common.
func trustsNoneOf(known, now string) bool {
	before, knownListed := strings.CutPrefix(known, keysPrefix)
	after, nowListed := strings.CutPrefix(now, keysPrefix)
	return knownListed && nowListed && !slices.ContainsFunc(strings.Split(before, ","), func(key string) bool { return strings.Contains(after, key) })
}
