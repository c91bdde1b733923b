package run

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/mountgate/mountgate/internal/backup"
	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/gate"
	"github.com/mountgate/mountgate/internal/history"
	"github.com/mountgate/mountgate/internal/kube"
	"github.com/mountgate/mountgate/internal/retry"
	"github.com/mountgate/mountgate/internal/statefulset"
	"github.com/mountgate/mountgate/internal/words"
)

// SetOptions make an etcd a member of a StatefulSet.
type SetOptions struct {
	// Name is the StatefulSet's, and Claim that of this pod's data.
	Namespace, Name, Claim string
	Kubeconfig             string
	// Backups must have a Dir.
	Backups                backup.Policy
	Remote                 history.Remote
	MetricsAddress, Socket string
}

// pod is what a member knows of its StatefulSet. Several goroutines may use it.
type pod struct {
	SetOptions
	// flags are etcd's own settings.
	flags   etcd.Settings
	client  *kube.Client
	backups *backup.Set
	// set is nil until the API server has answered.
	set atomic.Pointer[statefulset.Set]
}

func newPod(o SetOptions, s etcd.Settings) (*pod, error) {
	p := &pod{SetOptions: o, flags: s}
	switch {
	case !(statefulset.Set{Name: o.Name}).Owns(s.Name):
		return nil, fmt.Errorf("etcd's --name %q is not that of a pod of StatefulSet %s; give it the pod's name", s.Name, o.Name)
	case len(s.PeerURLs) != 1 || !strings.Contains(s.PeerURLs[0], "://"+s.Name+"."):
		return nil, fmt.Errorf("etcd needs one --initial-advertise-peer-urls, whose host begins with %s., so that its peers' follow from it", s.Name)
	}
	config, err := kube.Config(o.Kubeconfig)
	if err != nil {
		return nil, fmt.Errorf("%w; the pod needs a service account that may get and watch its StatefulSet", err)
	}
	p.backups = &backup.Set{
		Volume: s.Name, Identity: o.Namespace, MemberName: func() string { return s.Name },
		Schedule: o.Backups, StateDir: filepath.Join(o.Backups.Dir, ".mountgate"),
		Command: func(verb string, flags ...string) string { return p.command(verb, p.Name, flags...) },
	}
	p.client, err = kube.New(config)
	return p, err
}

func (p *pod) command(verb, name string, flags ...string) string {
	return statefulset.Command(verb, p.Namespace, name, flags...)
}

// lastSeen has no Name until the API server has answered.
func (p *pod) lastSeen() statefulset.Set { return *cmp.Or(p.set.Load(), &statefulset.Set{}) }

// apiWithin is the longest that a silent API server delays a start or a stop.
const apiWithin = 1500 * time.Millisecond

// ask is for a step that must not go by what may be out of date.
func (p *pod) ask(ctx context.Context) (statefulset.Set, error) {
	ctx, stop := context.WithTimeout(ctx, apiWithin)
	defer stop()
	var object appsv1.StatefulSet
	if err := p.client.Apps.Get().Namespace(p.Namespace).Resource("statefulsets").Name(p.Name).Do(ctx).Into(&object); err != nil {
		return statefulset.Set{}, err
	}
	p.set.Store(new(statefulset.Of(&object)))
	return p.lastSeen(), nil
}

// follow wakes the loop at each change, until ctx ends.
func (p *pod) follow(ctx context.Context, loop chan<- struct{}) {
	log := onChange(func(line string) { say("the StatefulSet cannot be watched: " + line) })
	retry.Every(ctx, time.Second, func() {
		// A connection to a machine that has lost its power says nothing.
		ctx, stop := context.WithTimeout(ctx, 5*time.Minute)
		defer stop()
		changes, err := p.client.Apps.Get().Namespace(p.Namespace).Resource("statefulsets").Param("fieldSelector", "metadata.name="+p.Name).Param("watch", "true").Watch(ctx)
		if err != nil {
			log(err)
			return
		}
		defer changes.Stop()
		for change := range changes.ResultChan() {
			if object, is := change.Object.(*appsv1.StatefulSet); is && change.Type != watch.Deleted && statefulset.Of(object) != p.lastSeen() {
				p.set.Store(new(statefulset.Of(object)))
				retry.Wake(loop)
			}
		}
	})
}

// onChange returns a function that says each error, unless it has just said that one.
func onChange(say func(string)) func(error) {
	last := ""
	return func(err error) {
		if err == nil {
			last = ""
		} else if line := words.OneLine(err); line != last {
			last = line
			say(line)
		}
	}
}

// settings give etcd the set's pods as its initial members. The first bootstraps the cluster alone, and the rest join it.
func (p *pod) settings() etcd.Settings {
	s, pods := p.flags, p.lastSeen().Pods()
	if len(pods) == 0 {
		return s
	}
	var members []string
	for _, name := range pods {
		members = append(members, name+"="+strings.Replace(s.PeerURLs[0], "://"+s.Name+".", "://"+name+".", 1))
	}
	if s.InitialCluster = strings.Join(members, ","); s.Name != pods[0] {
		s.InitialClusterState = "existing"
	}
	return s
}

// nameOf goes by the peer URL, since a member has no name until it has started. It is "" for one that is no pod of the set.
func (p *pod) nameOf(member etcddir.Peer) string {
	hostOf := func(text string) (name, domain string) {
		u, _ := url.Parse(text)
		name, domain, _ = strings.Cut(cmp.Or(u, &url.URL{}).Hostname(), ".")
		return name, domain
	}
	_, ownDomain := hostOf(p.flags.PeerURLs[0])
	for _, text := range member.PeerURLs {
		if name, domain := hostOf(text); domain == ownDomain && (statefulset.Set{Name: p.Name}).Owns(name) {
			return name
		}
	}
	return ""
}

// addFacts takes a backup for proof that there has been a cluster.
func (p *pod) addFacts(e *gate.Etcd) {
	set := p.lastSeen()
	e.Settings, e.Wanted, e.FollowsRestores = p.settings(), set.Wants(p.flags.Name), true
	saved, unavailable := p.backups.List()
	for _, b := range saved {
		if b.Revision > 1 && !b.Left {
			e.FormerCluster = cmp.Or(b.Cluster, "unknown")
		}
	}
	switch {
	case set.Name == "":
		e.RecordAway = "the API server, which knows its peers,"
	case unavailable != "":
		e.RecordAway = "its directory of backups, which may show an earlier one,"
	}
}
