package run

import (
	"crypto/tls"
	"io"
	"log"
	"net"
	"net/http"
	"net/url"
	"time"

	"github.com/mountgate/mountgate/internal/etcd"
)

// peerPort answers in etcd's place while an empty member waits. A cluster is founded only if every member says so.
type peerPort struct {
	server    *http.Server
	listeners []net.Listener
}

func (p *peerPort) sayEmpty(s etcd.Settings) error {
	if p.server != nil {
		return nil
	}
	p.server = &http.Server{ReadHeaderTimeout: 5 * time.Second, ErrorLog: log.New(io.Discard, "", 0)}
	p.server.Handler = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set(etcd.EmptyHeader, "true")
		http.Error(w, "mountgate: this member has no data yet", etcd.EmptyStatus)
	})
	for _, text := range s.OwnListenPeerURLs() {
		listener, err := listen(s, text)
		if err != nil {
			return err
		}
		p.listeners = append(p.listeners, listener)
		go func(server *http.Server) { _ = server.Serve(listener) }(p.server) // it ends with close
	}
	return nil
}

func listen(s etcd.Settings, text string) (net.Listener, error) {
	u, err := url.Parse(text)
	if err != nil {
		return nil, err
	} else if u.Scheme != "https" {
		return net.Listen("tcp", u.Host)
	}
	config, err := s.AsPeerPort()
	if err != nil {
		return nil, err
	}
	return tls.Listen("tcp", u.Host, config)
}

func (p *peerPort) close() {
	if p.server != nil {
		_ = p.server.Close()
	}
	for _, listener := range p.listeners { // one that Serve has not taken yet
		_ = listener.Close()
	}
	*p = peerPort{}
}
