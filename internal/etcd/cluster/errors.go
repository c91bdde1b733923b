package cluster

import (
	"context"
	"errors"
	"slices"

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
	_, handshake := errors.AsType[etcd.HandshakeError](err)
	return handshake || errors.Is(err, ErrAuth)
}

func isDenial(err error) bool {
	denials := []error{
		rpctypes.ErrUserEmpty, rpctypes.ErrUserNotFound, rpctypes.ErrPermissionDenied, rpctypes.ErrInvalidAuthToken, rpctypes.ErrAuthOldRevision,
	}
	return slices.ContainsFunc(denials, func(denial error) bool { return errors.Is(rpctypes.Error(err), denial) })
}

// explain puts the error of a call into plain words.
func explain(err error) error {
	known := rpctypes.Error(err)
	switch s, ofGRPC := status.FromError(known); {
	case err == nil, CannotAsk(err):
		return err
	case isDenial(err):
		return ErrAuth
	case errors.Is(err, context.DeadlineExceeded), s.Code() == codes.DeadlineExceeded:
		return ErrSilent
	case !ofGRPC:
		return known
	default:
		return errors.New(s.Message())
	}
}

// Explain puts the error of one of this client's calls into plain words.
func (c *Client) Explain(err error) error {
	if cause := c.link.failure.Load(); cause != nil && status.Code(err) == codes.Unavailable {
		return *cause
	}
	return explain(err)
}
