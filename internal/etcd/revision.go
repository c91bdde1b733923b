package etcd

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"time"
)

// RevisionOf asks a peer port, which answers even while its member waits for a quorum. The member
// hashes its keys for that, so this is for a rare question. It returns 0 if there is no answer.
func (s Settings) RevisionOf(ctx context.Context, url string) int64 {
	ctx, stop := context.WithTimeout(ctx, 30*time.Second)
	defer stop()
	direct := &http.Transport{DisableKeepAlives: true}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url+"/members/hashkv", strings.NewReader("{}"))
	if err == nil && request.URL.Scheme == "https" {
		direct.TLSClientConfig, err = s.AsPeer()
	}
	if err != nil {
		return 0
	}
	response, err := direct.RoundTrip(request)
	if err != nil {
		return 0
	}
	defer response.Body.Close()
	var reply struct{ Header struct{ Revision int64 } }
	_ = json.NewDecoder(io.LimitReader(response.Body, 1<<20)).Decode(&reply)
	return reply.Header.Revision
}
