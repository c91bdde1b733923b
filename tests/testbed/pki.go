package testbed

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"net/http"
	"time"

	"k8s.io/client-go/transport"
)

// PKI is a CA, with a directory of what it has issued: NAME.crt and NAME.key.
type PKI struct {
	t   T
	Dir string
	ca  *x509.Certificate
	key *ecdsa.PrivateKey
}

// NewPKI also issues a certificate to root.
func NewPKI(t T) *PKI {
	p := &PKI{t: t, Dir: Dir(t)}
	p.ca, p.key = p.issue(&x509.Certificate{Subject: pkix.Name{CommonName: "ca"}, NotAfter: time.Now().Add(24 * time.Hour), IsCA: true, BasicConstraintsValid: true})
	p.Issue("root", p.ca.NotAfter)
	return p
}

// Issue makes a certificate for a server on 127.0.0.1, which serves for a client too.
func (p *PKI) Issue(name string, notAfter time.Time) {
	p.issue(&x509.Certificate{Subject: pkix.Name{CommonName: name}, NotAfter: notAfter, IPAddresses: []net.IP{{127, 0, 0, 1}}})
}

func (p *PKI) issue(template *x509.Certificate) (*x509.Certificate, *ecdsa.PrivateKey) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	Must(p.t, err)
	parent, signer := p.ca, p.key
	if template.IsCA {
		parent, signer = template, key
	}
	der, err := x509.CreateCertificate(rand.Reader, template, parent, key.Public(), signer)
	Must(p.t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	Must(p.t, err)
	stem := p.Dir + "/" + template.Subject.CommonName
	Write(p.t, stem+".crt", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})))
	Write(p.t, stem+".key", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER})))
	cert, err := x509.ParseCertificate(der)
	Must(p.t, err)
	return cert, key
}

// Flags issues a member its certificate, and returns the flags with which etcd wants one of everybody.
func (p *PKI) Flags(name string) (flags []string) {
	p.Issue(name, p.ca.NotAfter)
	for _, side := range []string{"--", "--peer-"} {
		flags = append(flags, side+"client-cert-auth=true", side+"trusted-ca-file="+p.Dir+"/ca.crt", side+"cert-file="+p.Dir+"/"+name+".crt", side+"key-file="+p.Dir+"/"+name+".key")
	}
	return flags
}

// Transport is root's.
func (p *PKI) Transport() http.RoundTripper {
	certified, err := transport.New(&transport.Config{TLS: transport.TLSConfig{CAFile: p.Dir + "/ca.crt", CertFile: p.Dir + "/root.crt", KeyFile: p.Dir + "/root.key"}})
	Must(p.t, err)
	return certified
}

// Etcdctl is the flags with which etcdctl is root.
func (p *PKI) Etcdctl() []string {
	return []string{"--cacert", p.Dir + "/ca.crt", "--cert", p.Dir + "/root.crt", "--key", p.Dir + "/root.key"}
}
