package restarts

import (
	"fmt"
	"net"
	"net/http"
	"sync/atomic"

	. "github.com/mountgate/mountgate/tests/testbed"
)

// Nudger returns a container for etcd's pod, whose readiness changes each second. ip is one of the test's own.
// However short the backoff, a kubelet that meets it leaves the pod alone for 10 s, unless something happens to that.
func Nudger(t T, ip string) (yaml string) {
	port := Port()
	listener, err := net.Listen("tcp", net.JoinHostPort(ip, fmt.Sprint(port)))
	Must(t, err)
	var probes atomic.Int64
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if probes.Add(1)%2 == 0 {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	})}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { _ = server.Close() })
	return fmt.Sprintf("{name: nudger, image: %q, readinessProbe: {httpGet: {host: %s, port: %d}, periodSeconds: 1, failureThreshold: 1}}", PauseImage, ip, port)
}
