package etcd

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	certutil "k8s.io/client-go/util/cert"
)

// AsPeer is how this member speaks to another's peer port. With auto-TLS it verifies nothing, as etcd does not either.
func (s Settings) AsPeer() (config *tls.Config, err error) {
	config = &tls.Config{InsecureSkipVerify: s.PeerTLS.Auto}
	if s.PeerTLS.CA != (Path{}) {
		if config.RootCAs, err = certutil.NewPool(s.PeerTLS.CA.Host); err != nil {
			return nil, fmt.Errorf("etcd's CA %s cannot be read: %w", s.PeerTLS.CA, err)
		}
	}
	config.Certificates, err = clientCertificates(s.PeerTLS)
	return config, err
}

// AsPeerPort is how it answers on its own peer port.
func (s Settings) AsPeerPort() (*tls.Config, error) {
	if s.PeerTLS.Auto {
		cert, key, err := certutil.GenerateSelfSignedCertKey("mountgate", nil, nil)
		pair, pairErr := tls.X509KeyPair(cert, key)
		return &tls.Config{Certificates: []tls.Certificate{pair}}, cmp.Or(err, pairErr)
	}
	pair, err := loadPair(s.PeerTLS.Cert, s.PeerTLS.Key)
	config := &tls.Config{Certificates: []tls.Certificate{pair}}
	if err == nil && s.PeerTLS.CA != (Path{}) {
		config.ClientAuth = tls.RequireAndVerifyClientCert
		config.ClientCAs, err = certutil.NewPool(s.PeerTLS.CA.Host)
	}
	return config, err
}

// AsClient is how it speaks to a client port, with no password.
// With auto-TLS, it verifies nothing unless the operator has named the certificates.
func (s Settings) AsClient() (*tls.Config, error) {
	if s.ClientTLS.Auto && s.Client.CACert == "" {
		return &tls.Config{InsecureSkipVerify: true}, nil
	}
	return s.AsUser()
}

// AsUser is AsClient for a connection that may carry a password. It always verifies the server.
func (s Settings) AsUser() (config *tls.Config, err error) {
	sides := []TLS{s.ClientTLS, s.PeerTLS}
	if s.Client.Cert != "" {
		sides = []TLS{{Cert: Path{Host: s.Client.Cert}, Key: Path{Host: s.Client.Key}}}
	}
	config = &tls.Config{}
	if config.Certificates, err = clientCertificates(sides...); err != nil {
		return nil, err
	}
	if s.ClientTLS.Auto {
		config.InsecureSkipVerify, config.VerifyConnection = true, s.verifySelfSigned
		return config, nil
	}
	config.RootCAs, err = s.serverCAs()
	return config, err
}

// verifySelfSigned knows this member's own certificate, and those that the operator has listed. It checks
// no name, because etcd puts the addresses that it listens on into them, such as 0.0.0.0.
func (s Settings) verifySelfSigned(connection tls.ConnectionState) error {
	for _, path := range []string{s.Client.CACert, filepath.Join(s.DataDir.Host, "fixtures", "client", "cert.pem")} {
		if known, _ := certutil.CertsFromFile(path); slices.ContainsFunc(known, connection.PeerCertificates[0].Equal) {
			return nil
		}
	}
	return errors.New("its self-signed certificate is not known here, so it is sent no password; " +
		"gather each member's fixtures/client/cert.pem in one file, and give that as the client's cacert")
}

// serverCAs returns who signs the client ports' certificates. No setting of etcd's says so: --trusted-ca-file signs
// the clients', and one of those must not pass for a server. So a CA counts only if it has signed this member's own.
func (s Settings) serverCAs() (*x509.CertPool, error) {
	if s.Client.CACert != "" {
		pool, err := certutil.NewPool(s.Client.CACert)
		if err != nil {
			return nil, fmt.Errorf("the client's cacert cannot be read: %w", err)
		}
		return pool, nil
	}
	own, _ := certutil.CertsFromFile(s.ClientTLS.Cert.Host) // a member may have none
	signsOwn := func(ca *x509.Certificate) bool {
		return len(own) == 0 || slices.ContainsFunc(own, func(c *x509.Certificate) bool { return c.Equal(ca) || c.CheckSignatureFrom(ca) == nil })
	}
	pool, err := x509.SystemCertPool()
	if err != nil {
		pool = x509.NewCertPool()
	}
	trusted := own
	for _, path := range []Path{s.ClientTLS.CA, s.PeerTLS.CA} {
		bundle, err := certutil.CertsFromFile(path.Host)
		if err != nil && path != (Path{}) {
			return nil, fmt.Errorf("etcd's CA %s cannot be read: %w", path, err)
		} else if slices.ContainsFunc(bundle, signsOwn) {
			pool, trusted = x509.NewCertPool(), bundle
			break
		}
	}
	for _, ca := range trusted {
		pool.AddCert(ca)
	}
	return pool, nil
}

// clientCertificates returns those that a client may use. The handshake picks the first whose CA the server names.
func clientCertificates(sides ...TLS) (usable []tls.Certificate, failure error) {
	for _, side := range sides {
		cert, key := cmp.Or(side.ClientCert, side.Cert), cmp.Or(side.ClientKey, side.Key)
		if cert == (Path{}) {
			continue
		}
		pair, err := loadPair(cert, key)
		if err != nil {
			failure = cmp.Or(failure, err)
		} else if uses := pair.Leaf.ExtKeyUsage; len(uses) == 0 || slices.Contains(uses, x509.ExtKeyUsageClientAuth) || slices.Contains(uses, x509.ExtKeyUsageAny) {
			usable = append(usable, pair)
		}
	}
	if len(usable) > 0 {
		return usable, nil
	}
	return nil, failure
}

func loadPair(cert, key Path) (tls.Certificate, error) {
	pair, err := tls.LoadX509KeyPair(cert.Host, key.Host)
	if err != nil {
		return pair, fmt.Errorf("the certificate %s and its key cannot be read: %w", cert, err)
	} else if end := pair.Leaf.NotAfter; time.Now().After(end) {
		return pair, fmt.Errorf("the certificate %s expired on %s; renew it (with kubeadm: kubeadm certs renew all)", cert, end.Format(time.DateOnly))
	}
	return pair, nil
}

// Credentials are what the operator has given mountgate for etcd's client port. Any may be empty.
type Credentials struct {
	User string
	// The rest are paths on this host. CACert signs the servers' certificates.
	PasswordFile, Cert, Key, CACert string
}

// Check refuses half of a pair. It reads no file.
func (c Credentials) Check() error {
	switch {
	case strings.Contains(c.User, ":"):
		return errors.New("the user has a colon in it; give the name alone, and put the password in a file")
	case (c.User == "") != (c.PasswordFile == ""):
		return errors.New("a user and a password file go together; give both")
	case (c.Cert == "") != (c.Key == ""):
		return errors.New("a certificate and its key go together; give both")
	}
	return nil
}
