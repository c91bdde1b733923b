package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	"github.com/mountgate/mountgate/internal/etcd"
)

// login adds a user's token to the calls of one connection.
type login struct {
	user, passwordFile, endpoint string
	// downgraded means that the endpoint has no TLS, although this node's own member takes clients only with it.
	downgraded bool
}

// tokens holds each login's last. A new one takes a quorum and an entry in the WAL, and the daemon asks every few seconds.
var tokens sync.Map

func loginOptions(s etcd.Settings, endpoint string) []grpc.DialOption {
	if s.Client.User == "" {
		return nil
	}
	plain := func(url string) bool { return strings.HasPrefix(url, "http://") }
	l := login{s.Client.User, s.Client.PasswordFile, endpoint, plain(endpoint) && !slices.ContainsFunc(s.OwnClientURLs(), plain)}
	return []grpc.DialOption{grpc.WithUnaryInterceptor(l.call), grpc.WithStreamInterceptor(l.stream)}
}

// call sends the password only once etcd has asked for a user.
func (l login) call(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
	if _, isLogin := request.(*etcdserverpb.AuthenticateRequest); isLogin {
		return invoke(ctx, method, request, reply, conn, options...)
	}
	err := invoke(l.withToken(ctx), method, request, reply, conn, options...)
	if isDenial(err) {
		if err = l.renew(ctx, conn); err == nil {
			err = invoke(l.withToken(ctx), method, request, reply, conn, options...)
		}
	}
	if ctx.Err() != nil || errors.Is(explain(err), ErrSilent) { // a restored cluster answers no call that has a token from before
		tokens.Delete(l)
	}
	return err
}

// stream cannot try again, so it first makes a call that can.
func (l login) stream(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string, open grpc.Streamer, options ...grpc.CallOption) (grpc.ClientStream, error) {
	read := &etcdserverpb.RangeRequest{Key: []byte(probeKey), CountOnly: true, Serializable: true}
	if _, err := etcdserverpb.NewKVClient(conn).Range(ctx, read); err != nil {
		return nil, err
	}
	return open(l.withToken(ctx), desc, conn, method, options...)
}

func (l login) withToken(ctx context.Context) context.Context {
	if token, found := tokens.Load(l); found {
		return metadata.AppendToOutgoingContext(ctx, rpctypes.TokenFieldNameGRPC, fmt.Sprint(token))
	}
	return ctx
}

func (l login) renew(ctx context.Context, conn *grpc.ClientConn) error {
	if l.downgraded {
		return loginError{ErrAuth, "it asks for a login with no TLS, which this node's member requires, so it is sent no password; use its https URL"}
	}
	password, err := etcd.ReadFile(l.passwordFile)
	if err != nil {
		return loginError{ErrAuth, fmt.Sprintf("the password of etcd's user %q cannot be read: %v", l.user, err)}
	}
	request := &etcdserverpb.AuthenticateRequest{Name: l.user, Password: strings.TrimRight(string(password), "\r\n")}
	reply, err := etcdserverpb.NewAuthClient(conn).Authenticate(clientv3.WithRequireLeader(ctx), request)
	switch known := rpctypes.Error(err); {
	case err == nil:
		tokens.Store(l, reply.Token)
	case errors.Is(known, rpctypes.ErrAuthFailed):
		return loginError{ErrAuth, fmt.Sprintf("etcd refuses the user %q with the password in %s; correct either", l.user, l.passwordFile)}
	case errors.Is(known, rpctypes.ErrNoLeader):
		return loginError{ErrSilent, "it has no leader, and so takes no login"}
	}
	return err
}
