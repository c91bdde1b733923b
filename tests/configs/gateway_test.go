package configs

import (
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/grpc-ecosystem/grpc-gateway/v2/runtime"
	"go.etcd.io/etcd/api/v3/etcdserverpb/gw"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/encoding/protojson"

	. "github.com/mountgate/mountgate/tests/testbed"
)

// gateway serves JSON in front of a plain client URL. With a separate client CA, etcd's own gateway is refused by etcd.
func gateway(t *testing.T, clientURL string) (url string) {
	soon := grpc.ConnectParams{Backoff: backoff.Config{BaseDelay: 100 * time.Millisecond, Multiplier: 1, MaxDelay: 100 * time.Millisecond}, MinConnectTimeout: 5 * time.Second}
	conn, err := grpc.NewClient(strings.TrimPrefix(clientURL, "http://"), grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithConnectParams(soon), grpc.WithNoProxy())
	Must(t, err)
	mux := runtime.NewServeMux(runtime.WithMarshalerOption(runtime.MIMEWildcard, &runtime.JSONPb{MarshalOptions: protojson.MarshalOptions{UseProtoNames: true}}))
	Must(t, gw.RegisterKVHandler(t.Context(), mux, conn))
	Must(t, gw.RegisterClusterHandler(t.Context(), mux, conn))
	Must(t, gw.RegisterMaintenanceHandler(t.Context(), mux, conn))
	server := httptest.NewServer(mux)
	t.Cleanup(func() {
		_ = conn.Close()
		server.Close()
	})
	return server.URL
}
