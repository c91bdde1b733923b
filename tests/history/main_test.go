// Package history keeps the changes of real clusters, in directories and in a real S3 server, and gets them back.
package history

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/mountgate/mountgate/internal/moment/summary"
	"github.com/mountgate/mountgate/pkg/mounter"
	. "github.com/mountgate/mountgate/tests/testbed"
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "8") // these tests mostly wait for a flush or a retry
	Main(func() int {
		Script(OwnSystem)
		Script(NamePods)
		_ = os.Setenv("AWS_EC2_METADATA_DISABLED", "true")
		return m.Run()
	})
}

// node is a member whose daemon keeps its history.
type node struct {
	*Member
	backups string
}

// Put is etcd's, and not the host's.
func (n node) Put(key, value string) error { return n.EtcdClient.Put(key, value) }

// Backup returns a new one in the schedule's directory.
func (n node) Backup() string {
	n.T.Helper()
	_, saved, _ := strings.Cut(n.Do("backup", "etcd-main"), "Saved and verified ")
	return strings.Fields(saved)[0]
}

// cluster returns once each node has a snapshot. bucket may be nil.
func cluster(t *testing.T, o QuorumOptions, bucket *Bucket) (q *Quorum, nodes []node) {
	t.Helper()
	q = NewQuorum(t, o)
	q.Set("key", "first")
	for _, m := range q.Members {
		n := node{m, Dir(t)}
		n.schedule(bucket, "")
		nodes = append(nodes, n)
		n.Start()
	}
	for _, n := range nodes {
		n.untilKept()
	}
	return q, nodes
}

func lone(t *testing.T, bucket *Bucket) node {
	t.Helper()
	_, nodes := cluster(t, QuorumOptions{Size: 1}, bucket)
	return nodes[0]
}

func (n node) schedule(bucket *Bucket, more string) {
	if bucket != nil {
		more += ", remote: " + bucket.Remote()
	}
	n.Settings = []string{fmt.Sprintf("    backup: {dir: %s%s}", n.backups, more)}
	n.Reconfigure()
}

// mountgate runs a command on a machine that has no config, and returns its standard output.
func mountgate(args ...string) (string, error) {
	var complaint strings.Builder
	cmd := exec.Command(Binary(), args...)
	cmd.Stderr = &complaint
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%w: %s", err, &complaint)
	}
	return string(out), err
}

func decoded[T any](args ...string) (value T, _ error) {
	out, err := mountgate(append(args, "-o", "json")...)
	if err != nil {
		return value, err
	}
	return value, json.Unmarshal([]byte(out), &value)
}

func must[V any](t T) func(V, error) V {
	return func(value V, err error) V {
		t.Helper()
		Must(t, err)
		return value
	}
}

func fails(t T, args []string, parts ...string) {
	t.Helper()
	out, err := mountgate(args...)
	if err == nil {
		t.Fatalf("mountgate %s has succeeded:\n%s", args, out)
	}
	Contains(t, out+err.Error(), parts...)
}

// own is the flags with which a command reads the node's own directory.
func (n node) own() []string { return []string{"--config", n.Config, "--state-dir", n.StateDir} }

func with(from []string, args ...string) []string { return append(args, from...) }

func timelines(from []string) ([]summary.Timeline, error) {
	listed, err := decoded[struct{ Timelines []summary.Timeline }](with(from, "history", "list")...)
	return listed.Timelines, err
}

// untilNewest waits for a store's newest timeline to pass a check.
func untilNewest(t T, from []string, what string, check func(summary.Timeline) bool) (newest summary.Timeline) {
	t.Helper()
	Within(t, Patience, what, func() error {
		all, err := timelines(from)
		if len(all) > 0 {
			if newest = all[len(all)-1]; check(newest) {
				return nil
			}
		}
		return fmt.Errorf("got %+v and %w", all, err)
	})
	return newest
}

func (n node) revision() (revision int64) {
	Eventually(n.T, n.Name+" to serve", func() error {
		_, err := n.Get("key")
		return err
	})
	return n.Standing(n.T).Header.Revision
}

// untilIn waits for a store to have all that the node's member has.
func (n node) untilIn(from []string) summary.Timeline {
	n.T.Helper()
	revision, id := n.revision(), fmt.Sprintf("%x", n.Standing(n.T).Header.ClusterID)
	return untilNewest(n.T, from, fmt.Sprint("revision ", revision), func(t summary.Timeline) bool { return t.Cluster == id && t.Window().Last == revision })
}

func (n node) untilKept() summary.Timeline { return n.untilIn(n.own()) }

func untilProved(t T, from []string) summary.Timeline {
	t.Helper()
	return untilNewest(t, from, "a proof", func(t summary.Timeline) bool { return !t.Proved.IsZero() })
}

// put returns the revision of a write, once that is in the node's directory.
func (n node) put(key, value string) int64 {
	n.T.Helper()
	Eventually(n.T, "a write", func() error { return n.Put(key, value) })
	return n.untilKept().Window().Last
}

func (n node) untilWarns(reason mounter.Reason, parts ...string) {
	n.T.Helper()
	Within(n.T, Patience, "the warning "+string(reason), func() error {
		warnings := n.Status().Warnings
		for _, w := range warnings {
			if w.Reason == reason && strings.Contains(w.Found, strings.Join(parts, "")) {
				return nil
			}
		}
		return fmt.Errorf("got %v", warnings)
	})
}

func (n node) untilNoWarning(reason mounter.Reason) {
	n.T.Helper()
	Within(n.T, Patience, "the end of "+string(reason), func() error { return Expect(Warns(n.Status(), reason), false) })
}

// export returns the path of a snapshot.
func export(t T, from []string, flags ...string) string {
	t.Helper()
	path := Dir(t) + "/export.db"
	must[string](t)(mountgate(with(from, append([]string{"history", "export", "--out", path}, flags...)...)...))
	return path
}

// serve restores a snapshot with etcdutl, and starts an etcd on it.
func serve(t T, snapshot string) *Etcd {
	t.Helper()
	dir := Dir(t)
	RestoreByHand(t, snapshot, dir)
	return StartEtcd(t, dir)
}
