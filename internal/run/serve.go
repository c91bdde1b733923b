package run

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/etcd/cluster"
	"github.com/mountgate/mountgate/internal/metrics"
	"github.com/mountgate/mountgate/internal/outcome"
	"github.com/mountgate/mountgate/internal/statefulset"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// A keeper answers kubelet and Prometheus on a port, and kubectl mountgate on a socket that only its own container has.

func (k *keeper) serve(ctx context.Context) error {
	server, err := metrics.Serve(ctx, k.pod.MetricsAddress)
	if err != nil {
		return err
	}
	k.metrics = metrics.New(server)
	server.Handle("/readyz", probe(k.checkReady))
	server.Handle("/livez", probe(k.checkLive))

	calls := http.NewServeMux()
	calls.Handle("/"+statefulset.CallStatus, call(k.status))
	calls.Handle("/"+statefulset.CallBackup, call(k.backUpNow))
	calls.Handle("/"+statefulset.CallDefrag, call(k.defrag))
	calls.Handle("/"+statefulset.CallClean, call(k.clean))
	calls.Handle("/"+CallHome, call(k.home))
	calls.Handle("/"+statefulset.CallDiscard, call(order(k, k.discard))) // after a save whose caller has left
	calls.Handle("/"+statefulset.CallSaved, call(k.saved))
	calls.Handle("/"+statefulset.CallRejoin, call(order(k, k.rejoinNow)))
	calls.Handle("/"+statefulset.CallAccept, call(order(k, k.accept)))
	calls.Handle("/"+statefulset.CallSurvivor, call(order(k, k.survivor)))
	calls.Handle("/"+statefulset.CallPreview, call(order(k, k.preview)))
	calls.HandleFunc("/"+statefulset.CallUpload, func(w http.ResponseWriter, r *http.Request) {
		uploaded, err := k.upload(r.Body)
		reply(w, uploaded, err)
	})
	calls.HandleFunc("/"+statefulset.CallDownload, func(w http.ResponseWriter, r *http.Request) {
		if name, err := argumentOf[string](r); err != nil {
			fail(w, err)
		} else if err := k.download(name, w); err != nil {
			fail(w, err)
		}
	})
	_ = os.Remove(k.pod.Socket) // that of the container's last run
	listener, err := new(net.ListenConfig).Listen(ctx, "unix", k.pod.Socket)
	if err != nil {
		return fmt.Errorf("%w; mount an emptyDir on its directory", err)
	} else if err := os.Chmod(k.pod.Socket, 0o600); err != nil {
		return err
	}
	go func() { _ = (&http.Server{Handler: calls, ReadHeaderTimeout: 10 * time.Second}).Serve(listener) }() // it ends with the process
	return nil
}

func probe(check func(context.Context) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if err := check(r.Context()); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
		}
	}
}

// checkReady passes only for a voter, so that a disruption budget and a rollout count nothing else.
func (k *keeper) checkReady(ctx context.Context) error {
	if now := k.shown.Load(); now.held != (hold{}) {
		return errors.New(now.held.String())
	} else if !now.listed {
		return errors.New("it does not vote yet")
	}
	return cluster.ProbeOwn(ctx, k.settings).Err
}

// checkLive fails only for an etcd that has served, and now hangs. A restart cures no hold, and brings no quorum back.
func (k *keeper) checkLive(ctx context.Context) error {
	if !k.shown.Load().served {
		return nil
	}
	_, err := k.settings.Health(ctx, etcd.Dialable(append(k.settings.MetricsURLs, k.settings.OwnClientURLs()...)[0]), false)
	return err
}

func argumentOf[In any](r *http.Request) (in In, _ error) {
	err := json.Unmarshal([]byte(cmp.Or(r.URL.Query().Get("argument"), "null")), &in)
	return in, err
}

func call[In, Out any](do func(context.Context, In) (Out, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var out Out
		in, err := argumentOf[In](r)
		if err == nil {
			out, err = do(r.Context(), in)
		}
		reply(w, out, err)
	}
}

func reply[Out any](w http.ResponseWriter, out Out, err error) {
	if err != nil {
		fail(w, err)
	} else {
		_ = json.NewEncoder(w).Encode(out) // the caller may be gone
	}
}

func fail(w http.ResponseWriter, err error) {
	if refusal, is := errors.AsType[*mounter.Refusal](err); is {
		http.Error(w, refusal.Found+". "+refusal.Next, http.StatusConflict)
	} else {
		http.Error(w, err.Error(), http.StatusInternalServerError)
	}
}

// order has the keeper's own goroutine do the work. Once that has begun, it goes on even if the caller leaves.
func order[In, Out any](k *keeper, do func(context.Context, In) (Out, error)) func(context.Context, In) (Out, error) {
	return func(ctx context.Context, in In) (out Out, err error) {
		done := make(chan struct{})
		work := func(ctx context.Context) {
			defer close(done)
			out, err = do(ctx, in)
		}
		select {
		case k.orders <- work:
			<-done
			return out, err
		case <-ctx.Done():
			return out, ctx.Err()
		}
	}
}

// Call is the other end of the socket. It copies the answer to out.
func Call(ctx context.Context, socket, verb, argument string, in io.Reader, out io.Writer) error {
	transport := &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", socket)
	}}
	address := url.URL{Scheme: "http", Host: "run", Path: verb, RawQuery: url.Values{"argument": {argument}}.Encode()}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, address.String(), in)
	if err != nil {
		return err
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return fmt.Errorf("mountgate run does not answer: %w", err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		text, _ := io.ReadAll(response.Body)
		kind := outcome.Failed
		if response.StatusCode == http.StatusConflict {
			kind = outcome.Refused
		}
		return kind.Errorf("%s", strings.TrimSpace(string(text)))
	}
	_, err = io.Copy(out, response.Body)
	return err
}
