package set

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/mountgate/mountgate/internal/channel"
	"github.com/mountgate/mountgate/internal/driver/volumes"
	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/record"
	"github.com/mountgate/mountgate/internal/state"
	"github.com/mountgate/mountgate/internal/verdict"
	"github.com/mountgate/mountgate/pkg/mounter"
	. "github.com/mountgate/mountgate/tests/testbed"
)

// The driver alone, under pods that do not use mountgate run.

func newAPI(t *testing.T) (*API, *Node) {
	t.Parallel()
	api := NewAPI(t)
	api.NewNamespace()
	return api, api.StartNode("node1")
}

// servedClaims gives three claims the members of one cluster, which has stopped since.
func servedClaims(t *testing.T, api *API, n *Node) (claims []*Volume) {
	var initial []string
	for _, name := range []string{"a", "b", "c"} {
		claims, initial = append(claims, api.Claim(n, name, "pod-"+name).Up()), append(initial, fmt.Sprint(name, "=http://127.0.0.1:", Port()))
	}
	client := EtcdClient{}
	for i, v := range claims {
		name, peerURL, _ := strings.Cut(initial[i], "=")
		client.URL = fmt.Sprint("http://127.0.0.1:", Port())
		etcd := Start(t, exec.Command("etcd", append(EtcdArgs(name, v.Target, client.URL, peerURL), "--initial-cluster="+strings.Join(initial, ","))...))
		defer v.Down()
		defer etcd.Kill()
	}
	Eventually(t, "a write", func() error { return client.Put("key", "first") })
	Eventually(t, "an entry for each, with its peers", func() error {
		for _, v := range claims {
			Must(t, v.Publish()) // as kubelet repeats it
		}
		return Expect(strings.Count(api.Text(entries), "listed"), 3)
	})
	return claims
}

func TestAnEmptyClaimIsHeldUnlessAQuorumIsLeft(t *testing.T) {
	api, n := newAPI(t)
	servedClaims(t, api, n)
	other := api.StartNode("node2")
	api.Claim(other, "a", "pod-a").Up().Down()

	second := api.Claim(other, "b", "pod-b")
	Must(t, second.Stage())
	Refused(t, second.Publish(), verdict.Missing, "there has been one of cluster", "kubectl mountgate accept -n default b")
	api.UntilHas(events, `"reason":"MemberMissing"`, `"name":"pod-b"`)
	other.MustCLI("accept", second.ID, "--yes")
	Must(t, second.Publish())

	healsItself := api.Claim(other, "c", "pod-c")
	healsItself.Attributes["onLoss"] = "warn"
	healsItself.Up()
}

func TestANamespaceThatIsMadeAgainStartsAfresh(t *testing.T) {
	api, n := newAPI(t)
	servedClaims(t, api, n)
	for _, name := range []string{"a", "b", "c"} {
		api.Set(Namespace+"/persistentvolumeclaims/"+name, "")
	}
	api.NewNamespace()
	api.Claim(n, "a", "pod-a").Up()
}

func TestOnlyAnEmptyVolumeWaitsForTheAPIServer(t *testing.T) {
	api, n := newAPI(t)
	served, known, blank, staged := servedClaims(t, api, n)[0], api.Claim(n, "known", "p").Up().Down(), api.Claim(n, "blank", "p"), api.Claim(n, "staged", "p")
	Must(t, staged.Stage())
	api.Down.Store(true)
	served.Up()
	known.Up()
	Refused(t, blank.Stage(), volumes.HistoryUnknown, "its disk is blank")
	Refused(t, staged.Publish(), volumes.HistoryUnknown, "it holds no etcd member")
	api.Down.Store(false)
	blank.Up()
	staged.Up()
}

func TestAPVRemembersItsFilesystem(t *testing.T) {
	api, n := newAPI(t)
	v := api.Claim(n, "a", "pod-a").Up().Fill()
	api.UntilHas("/api/v1/persistentvolumes/"+v.ID, "mountgate.io/filesystem", v.Status().FSUUID.String())
	v.Down()

	blank := NewDisk(t)
	moved := api.Attach(api.StartNode("node2"), v.ID, "pod-a", blank)
	blank.Untouched(func() { Refused(t, moved.Stage(), mounter.DiskBlank, "mountgate forget") })
	moved.Node.MustCLI("forget", v.ID)
	moved.Up()

	// Its own disk needs no API server, on any node.
	own := api.Attach(api.StartNode("node3"), v.ID, "pod-a", nil)
	own.Context = v.Context
	api.Down.Store(true)
	Must(t, own.Stage())
}

func TestTheDriversPodLeavesHostVolumesOut(t *testing.T) {
	t.Parallel()
	n := StartNode(t)
	n.Volume("a", "ext4", NewDisk(t)).Up()
	records := state.HostRecordsIn(state.HostDir(n.StateDir))
	Must(t, records.Save(&state.HostRecord{Header: state.Header{ID: "etcd-main"}, Config: state.HostConfig{Name: "etcd-main", Device: "/dev/none", DataDir: "/var/lib/none"}}))
	inPod := func(args ...string) string {
		cmd := exec.Command(Binary(), append(args, "--state-dir", n.StateDir)...)
		cmd.Env = append(os.Environ(), "KUBERNETES_SERVICE_HOST=10.96.0.1")
		out, _ := cmd.CombinedOutput()
		return string(out)
	}
	Contains(t, inPod("status"), "volume a: open", "cannot be seen from a pod")
	Lacks(t, inPod("status"), "etcd-main")
	Contains(t, inPod("status", "--check"), "OK: a: open")
	Contains(t, inPod("accept", "a", "--dry-run"), "will accept")
	Contains(t, inPod("pause", "etcd-main"), "run mountgate on the node itself")
	Contains(t, n.MustCLI("status"), "host volume etcd-main")
}

func TestAPodReachesNoOtherVolumesRecord(t *testing.T) {
	t.Parallel()
	n := StartNode(t)
	own, other := n.Volume("own", "ext4", NewDisk(t)).Up(), n.Volume("other", "ext4", NewDisk(t)).Up()
	Seed(t, other.Target, "the other's")
	Must(t, other.Publish())
	member := other.Status().Member.MemberID
	ask := func(top, data string) (channel.Reply, error) {
		forged := &record.Mark{Member: &record.Member{MemberID: "f0", ClusterID: "f0"}}
		return channel.Ask(t.Context(), top, channel.Request{Place: etcddir.Place{Data: data}, Mark: forged, Tag: channel.Tag(record.Mark{})}, time.Second)
	}
	Must(t, os.Symlink(other.Target, own.Target+"/link"))
	relative, _ := filepath.Rel(own.Target, other.Target)
	for _, path := range []string{other.Target, relative} {
		_, err := ask(own.Target, path)
		Equal(t, "the driver ignores a question about "+path, err != nil, true)
	}
	Eventually(t, "its own record to have changed", func() error {
		reply, _ := ask(own.Target, "link")
		Lacks(t, fmt.Sprintf("%+v %+v", reply.Mark.Member, reply.Verdict), member)
		return Expect(own.Status().State, mounter.StateShut)
	})
	Equal(t, "the other's gate", other.Status().State, mounter.StateOpen)
	Equal(t, "its member", other.Status().Member.MemberID, member)
	Serves(t, other.Target, "the other's")
}
