package volume

import (
	"testing"

	"pgregory.net/rapid"
)

func diskOf(members ...string) contents {
	return contents{members: membersAt(members...), names: members}
}

func TestDecideShown(t *testing.T) {
	const refused = ""
	for name, c := range map[string]struct {
		layout layout
		want   string
	}{
		"an empty disk":                     {layout{}, "data"},
		"files, but no member":              {layout{contents: contents{names: []string{"x"}}}, refused},
		"kubeadm":                           {layout{contents: diskOf("."), etcdAt: "."}, "."},
		"at the root, etcd unknown":         {layout{contents: diskOf(".")}, "."},
		"at the root, mounted further down": {layout{contents: diskOf("."), mountpointInside: true}, refused},
		"Debian":                            {layout{contents: diskOf("default"), etcdAt: "default"}, "."},
		"nested, etcd unknown":              {layout{contents: diskOf("default")}, refused},
		"nested, and named":                 {layout{contents: diskOf("default"), asked: "."}, "."},
		"k3s, beside one set aside":         {layout{contents: diskOf("etcd", "etcd-old"), etcdAt: "etcd"}, "."},
		"mounted above":                     {layout{contents: diskOf("etcd"), etcdAt: "."}, "etcd"},
		"mounted above, etcd unknown":       {layout{contents: diskOf("etcd/default"), belowMountpoint: "etcd"}, "etcd"},
		"two that would fit":                {layout{contents: diskOf("a", "b"), etcdAt: "."}, refused},
		"none that fits":                    {layout{contents: diskOf("a"), etcdAt: "b"}, refused},
		"a typo":                            {layout{contents: diskOf("data"), asked: "date"}, refused},
		"a flag against etcd's own path":    {layout{contents: diskOf("default"), etcdAt: "default", asked: "default"}, refused},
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
			contents: diskOf(rapid.SliceOfNDistinct(rapid.SampledFrom(paths), 1, 3, rapid.ID).Draw(t, "members")...),
			asked:    maybe.Draw(t, "asked"), etcdAt: maybe.Draw(t, "etcd"), belowMountpoint: maybe.Draw(t, "below"),
		}
		l.stored = maybe.Draw(t, "stored")
		shown, refusal := decideShown(l)
		seen := l.members.Under(shown)
		if refusal == nil && (len(seen) == 0 || l.etcdAt != "" && seen.At(l.etcdAt) == nil) {
			t.Fatalf("etcd would start empty with %q shown", shown)
		}
	})
}
