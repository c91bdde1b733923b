package lab

import (
	"context"
	"crypto/tls"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"sync"
	"time"

	. "github.com/mountgate/mountgate/tests/testbed"
)

const apiPort = "6443"

// balancer spreads connections over the API servers that are ready, and drops those of one that stops being so.
type balancer struct {
	mu sync.Mutex
	// ready has a context for each address that is, which ends when it is no more.
	ready map[string]context.Context
}

func (l *Lab) startBalancer() {
	ctx, stop := context.WithCancel(context.Background())
	l.Cleanup(stop)
	b := &balancer{ready: map[string]context.Context{}}
	for _, m := range l.Machines {
		go b.watch(ctx, net.JoinHostPort(m.IP, apiPort))
	}
	for _, address := range []string{net.JoinHostPort(lanIP, apiPort), net.JoinHostPort(apiServiceIP, "443")} {
		listener, err := net.Listen("tcp", address)
		Must(l, err)
		l.Cleanup(func() { _ = listener.Close() })
		go func() {
			for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
				go b.forward(client)
			}
		}()
	}
}

// anyCertificate is for health checks, which begin before there is a CA.
var anyCertificate = &http.Client{Timeout: 3 * time.Second, Transport: &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, DisableKeepAlives: true}}

func isReady(address string) bool {
	response, err := anyCertificate.Get("https://" + address + "/readyz")
	return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
}

func (b *balancer) watch(ctx context.Context, address string) {
	for ; ctx.Err() == nil; time.Sleep(time.Second) {
		if isReady(address) {
			b.serveWhileReady(ctx, address)
		}
	}
}

func (b *balancer) serveWhileReady(ctx context.Context, address string) {
	ctx, drop := context.WithCancel(ctx)
	defer drop()
	b.mu.Lock()
	b.ready[address] = ctx
	b.mu.Unlock()
	for failures := 0; ctx.Err() == nil && failures < 2; time.Sleep(time.Second) {
		if failures++; isReady(address) {
			failures = 0
		}
	}
}

// pick returns a ready server, or "".
func (b *balancer) pick() (string, context.Context) {
	b.mu.Lock()
	defer b.mu.Unlock()
	var addresses []string
	for address, ctx := range b.ready {
		if ctx.Err() == nil {
			addresses = append(addresses, address)
		}
	}
	if len(addresses) == 0 {
		return "", nil
	}
	address := addresses[rand.IntN(len(addresses))]
	return address, b.ready[address]
}

func (b *balancer) forward(client net.Conn) {
	defer client.Close()
	address, ctx := b.pick()
	if address == "" {
		return
	}
	server, err := (&net.Dialer{}).DialContext(ctx, "tcp", address)
	if err != nil {
		return
	}
	defer server.Close()
	ctx, done := context.WithCancel(ctx)
	defer done()
	for _, way := range [][2]net.Conn{{server, client}, {client, server}} {
		go func() {
			_, _ = io.Copy(way[0], way[1])
			done()
		}()
	}
	<-ctx.Done()
}
