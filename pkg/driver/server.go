package driver

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/status"
	"k8s.io/klog/v2"
)

// drainTime fits in a pod's default grace period.
const drainTime = 25 * time.Second

// Serve answers calls at endpoint, unix:///PATH, until ctx ends. It then lets
// the calls in flight finish, and unmounts nothing. An etcd that runs goes on, and none starts until a driver is back.
func (d *Driver) Serve(ctx context.Context, endpoint string) error {
	listener, err := listen(ctx, endpoint)
	if err != nil {
		return err
	}
	server := grpc.NewServer(grpc.UnaryInterceptor(d.intercept))
	csi.RegisterIdentityServer(server, identity{Driver: d})
	if d.config.Mode != ModeNode {
		csi.RegisterControllerServer(server, controller{Driver: d})
		if d.kube != nil {
			go d.serveAttachments(ctx)
		}
	}
	if d.config.Mode != ModeController {
		csi.RegisterNodeServer(server, node{Driver: d})
		stop := d.guard(ctx)
		defer stop()
	}
	klog.InfoS("Serving", "endpoint", endpoint, "driver", d.config.Name, "node", d.config.NodeID, "mode", d.config.Mode)
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	defer time.AfterFunc(drainTime, server.Stop).Stop()
	server.GracefulStop()
	return nil
}

func listen(ctx context.Context, endpoint string) (net.Listener, error) {
	socket, ok := strings.CutPrefix(endpoint, "unix://")
	if !ok || !filepath.IsAbs(socket) || len(socket) > 107 {
		return nil, fmt.Errorf("invalid endpoint %q: use unix:///PATH, with an absolute path of up to 107 bytes", endpoint)
	}
	if err := os.MkdirAll(filepath.Dir(socket), 0o750); err != nil {
		return nil, err
	}
	if info, err := os.Lstat(socket); err == nil {
		if info.Mode().Type() != fs.ModeSocket {
			return nil, fmt.Errorf("%s exists and is not a socket; choose another endpoint", socket)
		}
		if conn, err := new(net.Dialer).DialContext(ctx, "unix", socket); err == nil {
			return nil, errors.Join(fmt.Errorf("another process serves %s; stop it, or choose another endpoint", socket), conn.Close())
		}
		if err := os.Remove(socket); err != nil {
			return nil, err
		}
	}
	// A mode set before bind leaves no moment in which others could connect.
	config := net.ListenConfig{Control: func(_, _ string, conn syscall.RawConn) (err error) {
		return errors.Join(conn.Control(func(fd uintptr) { err = syscall.Fchmod(int(fd), 0o600) }), err)
	}}
	return config.Listen(ctx, "unix", socket)
}

// intercept maps, counts and logs every call. Requests are never logged: they
// carry secrets and mount flags.
func (d *Driver) intercept(ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	start, method := time.Now(), path.Base(info.FullMethod)
	response, err := handler(ctx, request)
	err = toStatus(method, err)
	took := time.Since(start)
	d.metrics.Called(method, status.Code(err).String(), took)
	volume := ""
	if r, ok := request.(interface{ GetVolumeId() string }); ok {
		volume = fmt.Sprintf("%.256s", r.GetVolumeId())
	}
	if err != nil {
		klog.ErrorS(err, "Call failed", "method", method, "volume", volume, "took", took)
	} else {
		klog.V(2).InfoS("Call succeeded", "method", method, "volume", volume, "took", took)
	}
	return response, err
}
