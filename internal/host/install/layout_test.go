package install

import (
	"testing"

	"pgregory.net/rapid"

	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/gate"
	_ "github.com/mountgate/mountgate/tests/seeded"
)

func diskOf(members ...string) gate.Disk {
	return gate.Disk{Members: membersAt(members...), Names: members}
}

func TestDecideShown(t *testing.T) {
	const refused = ""
	for name, c := range map[string]struct {
		layout layout
		want   string
	}{
		"an empty disk":                     {layout{}, "data"},
		"files, but no member":              {layout{Disk: gate.Disk{Names: []string{"x"}}}, refused},
		"kubeadm":                           {layout{Disk: diskOf("."), etcdAt: "."}, "."},
		"at the root, etcd unknown":         {layout{Disk: diskOf(".")}, "."},
		"at the root, mounted further down": {layout{Disk: diskOf("."), mountpointInside: true}, refused},
		"Debian":                            {layout{Disk: diskOf("default"), etcdAt: "default"}, "."},
		"nested, etcd unknown":              {layout{Disk: diskOf("default")}, refused},
		"nested, and named":                 {layout{Disk: diskOf("default"), asked: "."}, "."},
		"k3s, beside one set aside":         {layout{Disk: diskOf("etcd", "etcd-old"), etcdAt: "etcd"}, "."},
		"mounted above":                     {layout{Disk: diskOf("etcd"), etcdAt: "."}, "etcd"},
		"mounted above, etcd unknown":       {layout{Disk: diskOf("etcd/default"), belowMountpoint: "etcd"}, "etcd"},
		"two that would fit":                {layout{Disk: diskOf("a", "b"), etcdAt: "."}, refused},
		"none that fits":                    {layout{Disk: diskOf("a"), etcdAt: "b"}, refused},
		"a typo":                            {layout{Disk: diskOf("data"), asked: "date"}, refused},
		"a flag against etcd's own path":    {layout{Disk: diskOf("default"), etcdAt: "default", asked: "default"}, refused},
	} {
		if got, refusal := decideShown(c.layout); got != c.want || (refusal != nil) != (c.want == refused) {
			t.Errorf("%s: got %q and %v, want %q", name, got, refusal, c.want)
		}
	}
}

func TestWhatIsShownHasAMember(t *testing.T) {
	paths := []string{".", "data", "default", "data/default", "data/data"}
	rapid.Check(t, func(t *rapid.T) {
		maybe := rapid.SampledFrom(append([]string{""}, paths...))
		l := layout{
			Disk:  diskOf(rapid.SliceOfNDistinct(rapid.SampledFrom(paths), 1, 3, rapid.ID).Draw(t, "members")...),
			asked: maybe.Draw(t, "asked"), etcdAt: maybe.Draw(t, "etcd"), belowMountpoint: maybe.Draw(t, "below"),
		}
		l.Stored = maybe.Draw(t, "stored")
		shown, refusal := decideShown(l)
		seen := l.Members.Under(shown)
		if refusal == nil && (len(seen) == 0 || l.etcdAt != "" && seen.At(l.etcdAt) == nil) {
			t.Fatalf("etcd would start empty with %q shown", shown)
		}
	})
}

func membersAt(paths ...string) (all etcddir.Members) {
	for _, path := range paths {
		all = append(all, etcddir.Member{Path: path})
	}
	return all
}
