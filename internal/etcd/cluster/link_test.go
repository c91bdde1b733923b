package cluster

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"os"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	certutil "k8s.io/client-go/util/cert"
)

// certificate returns a server's, and the file of its CA.
func certificate(t *testing.T, host string) (tls.Certificate, string) {
	cert, key, err := certutil.GenerateSelfSignedCertKey(host, nil, nil)
	pair, pairErr := tls.X509KeyPair(cert, key)
	file := t.TempDir() + "/ca.crt"
	if err := errors.Join(err, pairErr, os.WriteFile(file, cert, 0o600)); err != nil {
		t.Fatal(err)
	}
	return pair, file
}

// A member whose certificate or ours does not fit may well serve, and one that takes no connection does not.
func TestWhyAMemberDoesNotAnswer(t *testing.T) {
	known, knownCA := certificate(t, "127.0.0.1")
	misnamed, otherCA := certificate(t, "another")
	serves := func(cert tls.Certificate, clients tls.ClientAuthType, version uint16) func(*testing.T, *fakeMember) {
		config := &tls.Config{Certificates: []tls.Certificate{cert}, ClientAuth: clients, MaxVersion: version}
		return func(t *testing.T, m *fakeMember) { m.start(t, grpc.Creds(credentials.NewTLS(config))) }
	}
	hangsUp := func(_ *testing.T, m *fakeMember) {
		go func() {
			if conn, err := m.clientPort.Accept(); err == nil {
				_ = conn.Close()
			}
		}()
	}
	answersPlainly := func(_ *testing.T, m *fakeMember) {
		go func() {
			if conn, err := m.clientPort.Accept(); err == nil {
				_, _ = io.WriteString(conn, "HTTP/1.1 400 Bad Request\r\n\r\n")
				_, _ = io.Copy(io.Discard, conn)
			}
		}()
	}
	for name, c := range map[string]struct {
		start     func(*testing.T, *fakeMember)
		ca        string
		cannotAsk bool
		says      string
	}{
		"an unknown CA":               {serves(known, tls.NoClientCert, 0), otherCA, true, "set cacert"},
		"another host's certificate":  {serves(misnamed, tls.NoClientCert, 0), otherCA, true, "127.0.0.1"},
		"ours is missing, in TLS 1.2": {serves(known, tls.RequireAnyClientCert, tls.VersionTLS12), knownCA, true, "set cert and key"},
		"ours is missing, in TLS 1.3": {serves(known, tls.RequireAnyClientCert, tls.VersionTLS13), knownCA, true, "set cert and key"},
		"it has no TLS":               {answersPlainly, knownCA, true, "TLS handshake"},
		"it hangs up":                 {hangsUp, knownCA, false, ""},
		"nothing listens":             {func(_ *testing.T, m *fakeMember) { _ = m.clientPort.Close() }, knownCA, false, "nothing listens"},
		"it is silent":                {func(*testing.T, *fakeMember) {}, knownCA, false, ErrSilent.Error()},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := newCluster(t, 1)[0]
			c.start(t, m)
			s := m.settings()
			s.Client.CACert = c.ca
			ctx, stop := context.WithTimeout(t.Context(), 2*time.Second)
			defer stop()
			err := Probe(ctx, s, "https://"+m.clientPort.Addr().String()).Err
			if err == nil || CannotAsk(err) != c.cannotAsk || !strings.Contains(err.Error(), c.says) {
				t.Errorf("got %v, and CannotAsk %t", err, CannotAsk(err))
			}
		})
	}
}
