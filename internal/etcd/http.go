package etcd

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// What a client port tells over HTTP. None of it needs a login.

// Raft is a member's own view of the consensus.
type Raft struct {
	Leader
	ID     string `json:"id"`
	Lead   string `json:"lead"`
	State  string `json:"raftState"`
	Commit uint64 `json:"commit"`
	// URL is where the member serves HTTP.
	URL string `json:"-"`
}

// RaftOf reads /debug/vars of the member with this id, wherever it serves HTTP beside these client URLs.
func (s Settings) RaftOf(ctx context.Context, memberID string, clientURLs []string) (Raft, error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var urls []string
	for _, clientURL := range clientURLs {
		urls = append(urls, s.httpURLsOf(clientURL)...)
	}
	urls = distinct(urls[:min(len(urls), maxPeers)])
	found, failures := make(chan Raft, len(urls)), make([]string, len(urls))
	for i, base := range urls {
		go func() {
			vars, _, err := get[struct {
				Raft Raft `json:"raft.status"`
			}](ctx, s.AsClient, base+"/debug/vars", "")
			if err == nil && vars.Raft.ID == memberID {
				vars.Raft.URL = base
			} else {
				failures[i] = fmt.Sprintf("%q: %v", base+"/debug/vars", cmp.Or(err, errors.New("it is not this member's")))
			}
			found <- vars.Raft
		}()
	}
	for range urls {
		if raft := <-found; raft.URL != "" {
			return raft, nil
		}
	}
	return Raft{}, errors.New(strings.Join(failures, ", "))
}

// Unhealthy is a member's own word that it cannot read.
type Unhealthy struct{ Reason string }

func (u Unhealthy) Error() string { return fmt.Sprintf("its health check fails: %.100q", u.Reason) }

// Health asks /health at an HTTP or metrics URL, and returns the kinds of alarm that stand in the cluster.
// With throughQuorum, the member makes a linearizable read.
func (s Settings) Health(ctx context.Context, base string, throughQuorum bool) (alarms []string, _ error) {
	for {
		// It names one alarm at a time, only as text, and reads only once all are excluded.
		query := url.Values{"exclude": alarms, "serializable": {fmt.Sprint(!throughQuorum)}}
		health, _, err := get[struct{ Health, Reason string }](ctx, s.AsClient, base+"/health?"+query.Encode(), "")
		switch alarm := strings.TrimPrefix(health.Reason, "ALARM "); {
		case health.Health == "true":
			return alarms, nil
		case health.Health == "":
			return alarms, cmp.Or(err, errors.New("it is no etcd"))
		case slices.Contains(AlarmKinds, alarm) && !slices.Contains(alarms, alarm):
			alarms = append(alarms, alarm)
		default:
			return alarms, Unhealthy{health.Reason}
		}
	}
}

// AlarmKinds are etcd's. While any alarm stands, whichever member it names, the cluster takes no write.
var AlarmKinds = []string{"CORRUPT", "NOSPACE"}

// get uses no proxy and follows no redirect: the certificate goes only where the cluster's own list says.
// It decodes the body of a failure too.
func get[T any](ctx context.Context, secure func() (*tls.Config, error), url, body string) (value T, _ http.Header, _ error) {
	direct := &http.Transport{DisableKeepAlives: true}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, strings.NewReader(body))
	if err == nil && request.URL.Scheme == "https" {
		direct.TLSClientConfig, err = secure()
	}
	if err != nil {
		return value, nil, err
	}
	response, err := direct.RoundTrip(request)
	if err != nil {
		return value, nil, err
	}
	defer response.Body.Close()
	err = json.NewDecoder(io.LimitReader(response.Body, 1<<20)).Decode(&value)
	if response.StatusCode != http.StatusOK {
		return value, response.Header, fmt.Errorf("it answers %d %s", response.StatusCode, http.StatusText(response.StatusCode))
	}
	return value, response.Header, cmp.Or(err, ctx.Err())
}
