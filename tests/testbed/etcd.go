package testbed

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"strings"
	"sync/atomic"
	"time"
)

// Etcd is a real single-member etcd.
type Etcd struct {
	*Process
	EtcdClient
}

var lastPort atomic.Int32

// Port returns a port that nothing in this network namespace has used.
func Port() int { return 20000 + int(lastPort.Add(1)) }

// EtcdCommand is the command line of a member on dataDir, and its client URL.
func EtcdCommand(dataDir string, args ...string) (cmd *exec.Cmd, url string) {
	url = fmt.Sprintf("http://127.0.0.1:%d", Port())
	return exec.Command("etcd", append([]string{
		"--data-dir", dataDir, "--listen-client-urls", url, "--advertise-client-urls", url,
		"--listen-peer-urls", fmt.Sprintf("http://127.0.0.1:%d", Port()),
		"--heartbeat-interval", "10", "--election-timeout", "50", "--log-level", "panic",
	}, args...)...), url
}

// StartEtcd starts etcd on dataDir and waits until it serves.
func StartEtcd(t T, dataDir string, args ...string) *Etcd {
	t.Helper()
	cmd, url := EtcdCommand(dataDir, args...)
	return ServeEtcd(t, cmd, url)
}

// ServeEtcd is StartEtcd for a command that the caller has changed.
func ServeEtcd(t T, cmd *exec.Cmd, url string) *Etcd {
	t.Helper()
	e := &Etcd{Process: Start(t, cmd), EtcdClient: EtcdClient{URL: url}}
	// A large database takes long to open. The pace is steady, because benchmarks time this.
	for deadline := time.Now().Add(Patience); ; time.Sleep(10 * time.Millisecond) {
		if !e.Alive() {
			t.Fatalf("etcd has exited")
		}
		if _, err := e.Get("ready"); err == nil {
			return e
		} else if time.Now().After(deadline) {
			t.Fatalf("waiting for etcd: %v", err)
		}
	}
}

// EtcdClient speaks to etcd's JSON gateway.
type EtcdClient struct {
	URL string
	// Transport, if set, has the certificates.
	Transport http.RoundTripper
	// Password, if set, is that of the user root, as whom each request logs in.
	Password string
	// Timeout, if set, takes the place of 5 s.
	Timeout time.Duration
}

type keyValue struct {
	Key      []byte `json:"key,omitempty"`
	Value    []byte `json:"value,omitempty"`
	RangeEnd []byte `json:"range_end,omitempty"`
	Revision int64  `json:"revision,omitempty"`
}

// Reply is what the tests read of etcd's answers.
type Reply struct {
	Header struct {
		ClusterID uint64 `json:"cluster_id,string"`
		MemberID  uint64 `json:"member_id,string"`
		Revision  int64  `json:",string"`
	}
	Token   string
	Hash    uint32
	DBSize  int64 `json:"dbSize,string"`
	KVs     []keyValue
	Leader  uint64 `json:",string"`
	Members []struct {
		ID        uint64 `json:",string"`
		IsLearner bool
	}
}

// Learners counts those of the members.
func (r Reply) Learners() (count int) {
	for _, m := range r.Members {
		if m.IsLearner {
			count++
		}
	}
	return count
}

func (c EtcdClient) post(method string, request any) (Reply, error) {
	if c.Password == "" {
		return c.postWith("", method, request)
	}
	login, err := c.postWith("", "auth/authenticate", map[string]string{"name": "root", "password": c.Password})
	if err != nil {
		return login, err
	}
	return c.postWith(login.Token, method, request)
}

func (c EtcdClient) postWith(token, method string, message any) (reply Reply, _ error) {
	body, _ := json.Marshal(message)
	request, err := http.NewRequest(http.MethodPost, c.URL+"/v3/"+method, bytes.NewReader(body))
	if err != nil {
		return reply, err
	} else if token != "" {
		request.Header.Set("Authorization", token)
	}
	response, err := (&http.Client{Timeout: cmp.Or(c.Timeout, 5*time.Second), Transport: c.Transport}).Do(request)
	if err != nil {
		return reply, err
	}
	defer response.Body.Close()
	if body, err = io.ReadAll(response.Body); err != nil || response.StatusCode != http.StatusOK {
		return reply, fmt.Errorf("etcd answered %s: %s", response.Status, body)
	}
	err = json.Unmarshal(body, &reply)
	return reply, err
}

func (c EtcdClient) call(method string, request keyValue) ([]keyValue, error) {
	reply, err := c.post("kv/"+method, request)
	return reply.KVs, err
}

func (c EtcdClient) await(t T, method string) (reply Reply) {
	t.Helper()
	Eventually(t, method, func() (err error) {
		reply, err = c.post(method, keyValue{})
		return err
	})
	return reply
}

// List returns the cluster's members, as this one knows them.
func (c EtcdClient) List(t T) Reply { return c.await(t, "cluster/member/list") }

// Standing returns the member's ids, its revision and its leader.
func (c EtcdClient) Standing(t T) Reply { return c.await(t, "maintenance/status") }

// HashAt returns that of the member's keys, up to a revision.
func (c EtcdClient) HashAt(revision int64) (uint32, error) {
	reply, err := c.post("maintenance/hashkv", keyValue{Revision: revision})
	return reply.Hash, err
}

// Raise gives the member an alarm.
func (c EtcdClient) Raise(t T, alarm string) {
	t.Helper()
	c.RaiseFor(t, c.Standing(t).Header.MemberID, alarm)
}

// RaiseFor raises an alarm of any id.
func (c EtcdClient) RaiseFor(t T, id uint64, alarm string) {
	t.Helper()
	c.alarm(t, "ACTIVATE", id, alarm)
}

// Disarm ends one.
func (c EtcdClient) Disarm(t T, id uint64, alarm string) {
	t.Helper()
	c.alarm(t, "DEACTIVATE", id, alarm)
}

func (c EtcdClient) alarm(t T, action string, id uint64, alarm string) {
	t.Helper()
	_, err := c.post("maintenance/alarm", map[string]string{"action": action, "memberID": fmt.Sprint(id), "alarm": alarm})
	Must(t, err)
}

// RequirePassword turns etcd's authentication on, with this password for root. The flags are etcdctl's.
func (c EtcdClient) RequirePassword(t T, password string, flags ...string) {
	t.Helper()
	for _, command := range []string{"user add root:" + password, "user grant-role root root", "auth enable"} {
		c.Etcdctl(t, append(strings.Fields(command), flags...)...)
	}
}

// Etcdctl outwaits etcd's refusal to change its members while connections are young.
func (c EtcdClient) Etcdctl(t T, args ...string) (out string) {
	t.Helper()
	Eventually(t, "etcdctl", func() error {
		text, err := exec.Command("etcdctl", append([]string{"--endpoints", c.URL}, args...)...).CombinedOutput()
		if out = string(text); err != nil {
			return fmt.Errorf("%w: %s", err, text)
		}
		return nil
	})
	return out
}

// Delete deletes one key.
func (c EtcdClient) Delete(key string) error {
	_, err := c.call("deleterange", keyValue{Key: []byte(key)})
	return err
}

// Put returns nil only if etcd acknowledged the write.
func (c EtcdClient) Put(key, value string) error {
	_, err := c.call("put", keyValue{Key: []byte(key), Value: []byte(value)})
	return err
}

// Get returns a key's value, or "".
func (c EtcdClient) Get(key string) (string, error) {
	kvs, err := c.call("range", keyValue{Key: []byte(key)})
	if len(kvs) == 0 {
		return "", err
	}
	return string(kvs[0].Value), nil
}

// Keys returns the set of all keys.
func (c EtcdClient) Keys() (map[string]bool, error) {
	kvs, err := c.call("range", keyValue{Key: []byte{0}, RangeEnd: []byte{0}})
	keys := map[string]bool{}
	for _, kv := range kvs {
		keys[string(kv.Key)] = true
	}
	return keys, err
}

// Expect ends the test unless the key has this value.
func (c EtcdClient) Expect(t T, key, want string) {
	t.Helper()
	got, err := c.Get(key)
	Must(t, err)
	Equal(t, "etcd's key "+key, got, want)
}

// Seed leaves a stopped member in dataDir, whose key "key" has the value.
func Seed(t T, dataDir, value string, args ...string) {
	t.Helper()
	etcd := StartEtcd(t, dataDir, args...)
	Must(t, etcd.Put("key", value))
	etcd.Stop()
}

// Serves ends the test unless an etcd on dataDir has what Seed wrote.
func Serves(t T, dataDir, value string, args ...string) {
	t.Helper()
	etcd := StartEtcd(t, dataDir, args...)
	etcd.Expect(t, "key", value)
	etcd.Stop()
}
