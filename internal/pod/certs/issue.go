package certs

import (
	"cmp"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	certutil "k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	"github.com/mountgate/mountgate/internal/kube"
)

// The CA of a StatefulSet that has no other. It is made in the cluster, so that no manifest has a key in it.

// Set names a StatefulSet, whose Services are NAME and NAME-client.
type Set struct{ Namespace, Name, Domain, Kubeconfig string }

// A member that cannot renew in time is an outage, and nothing here runs on a schedule. So a certificate
// lasts long, and each upgrade of the chart renews one that is past its middle. etcd reads it anew by itself.
const (
	year                      = 365 * 24 * time.Hour
	caLasts, certificateLasts = 30 * year, 10 * year
)

// wanted returns the certificates, by the end of their Secret's name.
func (s Set) wanted() map[string]*x509.Certificate {
	member := pkix.Name{CommonName: s.Name + "." + s.Namespace}
	names := []string{"localhost"}
	for _, service := range []string{"*." + s.Name, s.Name, s.Name + "-client"} {
		inNamespace := service + "." + s.Namespace
		names = append(names, service, inNamespace, inNamespace+".svc", inNamespace+".svc."+s.Domain)
	}
	client := []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}
	return map[string]*x509.Certificate{
		"server-tls": {Subject: member, DNSNames: names, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback}, ExtKeyUsage: append(client, x509.ExtKeyUsageServerAuth)},
		// With a name in it, etcd would look the caller's address up in DNS, which lags behind a new pod.
		"peer-tls":   {Subject: member, ExtKeyUsage: client},
		"client-tls": {Subject: pkix.Name{CommonName: "root"}, ExtKeyUsage: client},
	}
}

// Issue makes the Secrets that are missing or old. It never replaces a CA, which every member would have to learn of at once.
func Issue(ctx context.Context, s Set) error {
	config, err := kube.Config(s.Kubeconfig)
	if err != nil {
		return err
	}
	client, err := kube.New(config)
	if err != nil {
		return err
	}
	i := issuer{s, client}
	ca, err := i.load(ctx, "ca")
	if apierrors.IsNotFound(err) {
		ca, err = i.makeCA(ctx)
	}
	if err != nil {
		return err
	}
	for name, template := range s.wanted() {
		old, err := i.load(ctx, name)
		switch missing := apierrors.IsNotFound(err); {
		case err != nil && !missing:
			return err
		case !missing && time.Until(old.Leaf.NotAfter) > certificateLasts/2 && slices.Equal(old.Leaf.DNSNames, template.DNSNames):
		default:
			if err := i.issue(ctx, name, template, &ca, missing); err != nil {
				return err
			}
		}
	}
	return nil
}

type issuer struct {
	Set
	client *kube.Client
}

func (i issuer) load(ctx context.Context, name string) (tls.Certificate, error) {
	var secret corev1.Secret
	if err := i.client.Core.Get().Namespace(i.Namespace).Resource("secrets").Name(i.Name + "-" + name).Do(ctx).Into(&secret); err != nil {
		return tls.Certificate{}, err
	}
	pair, err := tls.X509KeyPair(secret.Data[corev1.TLSCertKey], secret.Data[corev1.TLSPrivateKeyKey])
	if err != nil {
		err = fmt.Errorf("the Secret %s cannot be used: %w", secret.Name, err)
	}
	return pair, err
}

func (i issuer) makeCA(ctx context.Context) (tls.Certificate, error) {
	if _, err := i.load(ctx, "server-tls"); !apierrors.IsNotFound(err) {
		return tls.Certificate{}, cmp.Or(err, fmt.Errorf("the Secret %[1]s-ca is gone, and %[1]s-server-tls is not. Put it back; or, for a new CA, scale the StatefulSet to zero and delete %[1]s-*-tls", i.Name))
	}
	template := &x509.Certificate{Subject: pkix.Name{CommonName: "CA of " + i.Name}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign}
	if err := i.issue(ctx, "ca", template, nil, true); err != nil {
		return tls.Certificate{}, err
	}
	return i.load(ctx, "ca")
}

// issue signs with the certificate's own key if ca is nil.
func (i issuer) issue(ctx context.Context, name string, template *x509.Certificate, ca *tls.Certificate, isNew bool) error {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(certificateLasts) // clocks differ
	if template.KeyUsage |= x509.KeyUsageDigitalSignature; ca == nil {
		template.NotAfter, ca = time.Now().Add(caLasts), &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	signed, err := x509.CreateCertificate(rand.Reader, template, ca.Leaf, key.Public(), ca.PrivateKey)
	keyText, keyErr := keyutil.MarshalPrivateKeyToPEM(key)
	if err := cmp.Or(err, keyErr); err != nil {
		return err
	}
	encode := func(der []byte) []byte {
		return pem.EncodeToMemory(&pem.Block{Type: certutil.CertificateBlockType, Bytes: der})
	}
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: i.Name + "-" + name}, Type: corev1.SecretTypeTLS, Data: map[string][]byte{
		corev1.TLSCertKey: encode(signed), corev1.TLSPrivateKeyKey: keyText, "ca.crt": encode(append(ca.Certificate, signed)[0]),
	}}
	request := i.client.Core.Put().Name(secret.Name)
	if isNew {
		request = i.client.Core.Post()
	}
	return request.Namespace(i.Namespace).Resource("secrets").Body(secret).Do(ctx).Error()
}
