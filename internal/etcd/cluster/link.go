package cluster

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"sync/atomic"
	"syscall"

	"google.golang.org/grpc/credentials"

	"github.com/mountgate/mountgate/internal/etcd"
)

// link makes a client's connection, and notes how that ends: of such an error, gRPC keeps only the text.
type link struct {
	credentials.TransportCredentials
	// connected means that something has accepted a TCP connection, and secured that TLS has been set up on it.
	connected, secured atomic.Bool
	failure            atomic.Pointer[error]
}

func (l *link) dial(ctx context.Context, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	l.connected.Store(err == nil)
	l.failure.Store(nil)
	if errors.Is(err, syscall.ECONNREFUSED) {
		l.fail(errors.New("nothing listens there"))
	}
	return conn, err
}

func (l *link) fail(cause error) { l.failure.Store(&cause) }

// ClientHandshake is called by gRPC.
func (l *link) ClientHandshake(ctx context.Context, authority string, plain net.Conn) (net.Conn, credentials.AuthInfo, error) {
	conn, info, err := l.TransportCredentials.ClientHandshake(ctx, authority, plain)
	if err != nil {
		if cause := tlsCause(err); cause != nil && ctx.Err() == nil {
			l.fail(etcd.HandshakeError{Cause: cause})
		}
		return nil, nil, err
	}
	l.secured.Store(info.AuthType() == "tls")
	return linkConn{conn, l}, info, nil
}

// linkConn sees the alert of a server that judges our certificate after the handshake, as in TLS 1.3.
type linkConn struct {
	net.Conn
	link *link
}

func (c linkConn) Read(buffer []byte) (int, error) {
	n, err := c.Conn.Read(buffer)
	if isAlert(err) {
		c.link.fail(etcd.HandshakeError{Cause: tlsCause(err)})
	}
	return n, err
}

// isAlert goes by the operation, because crypto/tls exports no type for an alert that it has received.
func isAlert(err error) bool {
	op, _ := errors.AsType[*net.OpError](err)
	return op != nil && op.Op == "remote error"
}

// tlsCause says why a handshake has failed, or returns nil if only the connection has.
func tlsCause(err error) error {
	_, unknownCA := errors.AsType[x509.UnknownAuthorityError](err)
	_, broken := errors.AsType[syscall.Errno](err)
	switch {
	case isAlert(err):
		return refusedCertificate(errors.Unwrap(err).Error())
	case unknownCA:
		return errors.New("its certificate is signed by a CA that is not known here; set cacert under client in the config (for mountgate run: --cacert)")
	case broken, errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return nil
	}
	return err
}

func refusedCertificate(sign string) error {
	return fmt.Errorf("it refuses this node's certificate (%s); set cert and key under client in the config (for mountgate run: --cert and --key)", sign)
}
