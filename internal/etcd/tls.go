package etcd

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"slices"
	"time"

	certutil "k8s.io/client-go/util/cert"
)

// AsPeer is how this member speaks to another's peer port.
func (s Settings) AsPeer() (*tls.Config, error) { return dialing(s.PeerTLS.CA, s.PeerTLS) }

// AsClient is how it speaks to a client port. Where the serving certificate
// is not meant for a client, the peer certificate stands in.
func (s Settings) AsClient() (*tls.Config, error) {
	return dialing(cmp.Or(s.ClientTLS.CA, s.PeerTLS.CA), s.ClientTLS, s.PeerTLS)
}

// AsPeerPort is how it answers on its own peer port.
func (s Settings) AsPeerPort() (*tls.Config, error) {
	pair, err := loadPair(s.PeerTLS.Cert, s.PeerTLS.Key)
	config := &tls.Config{Certificates: []tls.Certificate{pair}}
	if err == nil && s.PeerTLS.CA != (Path{}) {
		config.ClientAuth = tls.RequireAndVerifyClientCert
		config.ClientCAs, err = certutil.NewPool(s.PeerTLS.CA.Host)
	}
	return config, err
}

// dialing shows the first certificate that may be used by a client.
func dialing(ca Path, sides ...TLS) (config *tls.Config, err error) {
	config = &tls.Config{}
	if ca != (Path{}) {
		if config.RootCAs, err = certutil.NewPool(ca.Host); err != nil {
			return nil, fmt.Errorf("etcd's CA %s cannot be read: %w", ca, err)
		}
	}
	for _, side := range sides {
		cert, key := cmp.Or(side.ClientCert, side.Cert), cmp.Or(side.ClientKey, side.Key)
		if cert == (Path{}) {
			continue
		}
		pair, err := loadPair(cert, key)
		if err != nil {
			return nil, err
		}
		if uses := pair.Leaf.ExtKeyUsage; len(uses) == 0 || slices.Contains(uses, x509.ExtKeyUsageClientAuth) || slices.Contains(uses, x509.ExtKeyUsageAny) {
			config.Certificates = []tls.Certificate{pair}
			break
		}
	}
	return config, nil
}

func loadPair(cert, key Path) (tls.Certificate, error) {
	pair, err := tls.LoadX509KeyPair(cert.Host, key.Host)
	if err != nil {
		return pair, fmt.Errorf("etcd's certificate %s and its key cannot be read: %w", cert, err)
	} else if end := pair.Leaf.NotAfter; time.Now().After(end) {
		return pair, fmt.Errorf("etcd's certificate %s expired on %s; renew it (with kubeadm: kubeadm certs renew all)", cert, end.Format(time.DateOnly))
	}
	return pair, nil
}
