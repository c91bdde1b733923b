package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/mountgate/mountgate/internal/etcd"
)

// ErrAuth is a refusal by etcd's own authentication.
var ErrAuth = errors.New("etcd's own authentication is turned on, and mountgate is no user with the root role; " +
	"set user and passwordFile under client in the config (for mountgate run: --user and --password-file), or give that role to the common name of its certificate")

// ErrSilent is a member that takes a connection, or not even that, and says nothing.
var ErrSilent = errors.New("it has not answered in time")

// loginError is ErrAuth or ErrSilent, in words of its own.
type loginError struct {
	kind error
	text string
}

func (e loginError) Error() string { return e.text }
func (e loginError) Unwrap() error { return e.kind }

// CannotAsk reports whether an error says nothing of the member, which may well serve: this node lacks
// a certificate or a login for it, or a route to its client port. It is never a reason to restore.
func CannotAsk(err error) bool {
	_, barred := errors.AsType[etcd.Barred](err)
	return barred || errors.Is(err, ErrAuth)
}

func isDenial(err error) bool {
	denials := []error{
		rpctypes.ErrUserEmpty, rpctypes.ErrUserNotFound, rpctypes.ErrPermissionDenied, rpctypes.ErrInvalidAuthToken, rpctypes.ErrAuthOldRevision,
	}
	return slices.ContainsFunc(denials, func(denial error) bool { return errors.Is(rpctypes.Error(err), denial) })
}

// Explain puts the error of a call into plain words.
func Explain(err error) error {
	known := rpctypes.Error(err)
	// Of a connection's error, gRPC keeps only the text.
	switch s, ofGRPC := status.FromError(known); {
	case err == nil, CannotAsk(err):
		return err
	case isDenial(err):
		return ErrAuth
	case errors.Is(err, context.DeadlineExceeded), s.Code() == codes.DeadlineExceeded:
		return ErrSilent
	case !ofGRPC:
		return known
	case strings.Contains(s.Message(), syscall.ECONNREFUSED.Error()):
		return errors.New("nothing listens there")
	case strings.Contains(s.Message(), "tls: "):
		return etcd.Barred{Cause: explainTLS(s.Message())}
	default:
		return errors.New(s.Message())
	}
}

func explainTLS(message string) error {
	_, cause, _ := strings.Cut(message, "tls: ")
	cause = "tls: " + strings.TrimRight(cause, `"`)
	switch {
	case strings.Contains(message, "remote error"):
		return refusedCertificate(cause)
	case strings.Contains(message, "unknown authority"):
		return errors.New("its certificate is signed by a CA that is not known here; set cacert under client in the config (for mountgate run: --cacert)")
	}
	return errors.New(cause)
}

func refusedCertificate(sign string) error {
	return fmt.Errorf("it refuses this node's certificate (%s); set cert and key under client in the config (for mountgate run: --cert and --key)", sign)
}
