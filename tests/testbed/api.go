package testbed

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

// API stands in for an API server, in the tests that have no Kubernetes. It keeps objects by their path, and checks nothing.
type API struct {
	Kubeconfig string
	// Down has it fail every request.
	Down atomic.Bool

	t       T
	mu      sync.Mutex
	objects map[string]json.RawMessage
}

// NewAPI starts one that is empty.
func NewAPI(t T) *API {
	a := &API{t: t, objects: map[string]json.RawMessage{}}
	server := httptest.NewServer(a)
	t.Cleanup(func() {
		a.Down.Store(true)
		server.Close()
	})
	a.Kubeconfig = Kubeconfig(t, server.URL)
	Must(t, os.Chmod(a.Kubeconfig, 0o644))
	return a
}

// Set stores an object, given as YAML, or with "" deletes it.
func (a *API) Set(path, format string, args ...any) {
	object, err := yaml.YAMLToJSON(fmt.Appendf(nil, format, args...))
	Must(a.t, err)
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.objects[path] = object; format == "" {
		delete(a.objects, path)
	}
}

// Text returns the JSON of all that lies at a path, or below it.
func (a *API) Text(path string) string {
	a.mu.Lock()
	defer a.mu.Unlock()
	text, _ := json.Marshal(a.below(path, ""))
	return string(a.objects[path]) + string(text)
}

// below takes a selector of one label for text that an object must have.
func (a *API) below(dir, selector string) []json.RawMessage {
	items := []json.RawMessage{}
	for _, path := range slices.Sorted(maps.Keys(a.objects)) {
		if strings.HasPrefix(path, dir+"/") && strings.Contains(string(a.objects[path]), strings.Replace(selector, "=", `":"`, 1)) {
			items = append(items, a.objects[path])
		}
	}
	return items
}

func (a *API) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	if a.Down.Load() {
		http.Error(w, "it is down", http.StatusBadGateway)
		return
	} else if r.URL.Query().Has("watch") {
		a.watch(w, r)
		return
	}
	body, _ := io.ReadAll(r.Body)
	a.mu.Lock()
	defer a.mu.Unlock()
	path := r.URL.Path
	old, exists := a.objects[path]
	switch {
	case r.Method == http.MethodPost:
		var object struct{ Metadata struct{ Name string } }
		_ = json.Unmarshal(body, &object)
		a.objects[path+"/"+object.Metadata.Name] = bytes.Replace(body, []byte(`"metadata":{`), fmt.Appendf(nil, `"metadata":{"creationTimestamp":%q,`, time.Now().Format(time.RFC3339Nano)), 1)
	case slices.Contains([]string{"configmaps", "persistentvolumeclaims"}, filepath.Base(path)):
		_ = json.NewEncoder(w).Encode(map[string][]json.RawMessage{"items": a.below(path, r.URL.Query().Get("labelSelector"))})
		return
	case !exists:
		w.WriteHeader(http.StatusNotFound)
	case r.Method == http.MethodPut:
		created := regexp.MustCompile(`"metadata":\{"creationTimestamp":"[^"]*",`).Find(old)
		a.objects[path] = bytes.Replace(body, []byte(`"metadata":{`), created, 1)
	case r.Method == http.MethodPatch: // of a PV's annotations
		var pv corev1.PersistentVolume
		_, _ = json.Unmarshal(old, &pv), json.Unmarshal(body, &pv)
		a.objects[path], _ = json.Marshal(pv)
	case r.Method == http.MethodDelete:
		delete(a.objects, path)
	}
	_, _ = w.Write(old)
}

func (a *API) watch(w http.ResponseWriter, r *http.Request) {
	path := r.URL.Path + "/" + strings.TrimPrefix(r.URL.Query().Get("fieldSelector"), "metadata.name=")
	for sent := ""; r.Context().Err() == nil && !a.Down.Load(); time.Sleep(20 * time.Millisecond) {
		a.mu.Lock()
		object := string(a.objects[path])
		a.mu.Unlock()
		if object != sent {
			sent = object
			_, _ = fmt.Fprintf(w, `{"type": "MODIFIED", "object": %s}`, object)
			w.(http.Flusher).Flush()
		}
	}
}

// Namespace is the one that the claims are in.
const Namespace = "/api/v1/namespaces/default"

// NewNamespace makes it, or makes it anew.
func (a *API) NewNamespace() { a.Set(Namespace, "{metadata: {uid: %s}}", uuid.NewString()) }

// StartNode starts a driver that uses it.
func (a *API) StartNode(name string) *Node {
	return StartNode(a.t, "--kubeconfig", a.Kubeconfig, "--namespace", "kube-system", "--node-name", name, "--mode", "node")
}

// Claim returns the volume of a new claim with a blank disk, in the place of any of that name.
func (a *API) Claim(n *Node, name, pod string) *Volume {
	id := "pv-" + uuid.NewString()
	a.Set(Namespace+"/persistentvolumeclaims/"+name, "{metadata: {name: %s, uid: %s}}", name, id)
	a.Set("/api/v1/persistentvolumes/"+id, "{metadata: {name: %s}, spec: {claimRef: {namespace: default, name: %s, uid: %[1]s}}}", id, name)
	return a.Attach(n, id, pod, NewDiskOfSize(a.t, 1<<30))
}

// Attach returns a PV as a node sees it.
func (a *API) Attach(n *Node, id, pod string, disk *Disk) *Volume {
	node := n.Args[slices.Index(n.Args, "--node-name")+1]
	a.Set(fmt.Sprintf("/apis/storage.k8s.io/v1/volumeattachments/csi-%x", sha256.Sum256([]byte(id+"csi.mountgate.io"+node))), "{spec: {source: {persistentVolumeName: %s}}}", id)
	v := n.Volume(id, "ext4", disk)
	v.Attributes["csi.storage.k8s.io/pod.name"], v.Attributes["csi.storage.k8s.io/pod.uid"] = pod, uuid.NewString()
	return v
}

// UntilHas waits for Text to have each of the parts.
func (a *API) UntilHas(path string, parts ...string) {
	a.t.Helper()
	Eventually(a.t, path, func() error {
		text := a.Text(path)
		for _, part := range parts {
			if !strings.Contains(text, part) {
				return fmt.Errorf("want %q in %s", part, text)
			}
		}
		return nil
	})
}
