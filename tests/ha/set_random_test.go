//go:build ha

package ha

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/mountgate/mountgate/tests/lab"
	. "github.com/mountgate/mountgate/tests/testbed"
)

var (
	steps = flag.Int("steps", 30, "how many random steps the set takes")
	seed  = flag.Uint64("seed", 1, "which")
)

// walk is a set that is harmed at random, but by no more than it can spare.
type walk struct {
	*lab.StatefulSet
	random   *rand.Rand
	replicas int
}

func TestSetUnderRandomSteps(t *testing.T) {
	onSet(t, func(s *lab.StatefulSet) {
		w := walk{s, rand.New(rand.NewPCG(*seed, 0)), 3}
		kinds := []func() string{w.scale, w.wipe, w.deleteClaim, w.killPod, w.cutPower}
		for step := range *steps {
			// Each kind gets its turn. A cluster of one can spare nothing.
			if step%len(kinds) == 0 {
				w.random.Shuffle(len(kinds), func(i, j int) { kinds[i], kinds[j] = kinds[j], kinds[i] })
			}
			take := kinds[step%len(kinds)]
			if w.replicas == 1 {
				take = w.scale
			}
			t.Logf("Step %d: %s", step+1, take())
			s.UntilWhole(w.replicas)
			s.Writer.UntilMore(t)
			w.compareHashes()
		}
	})
}

func (w *walk) pod() string { return fmt.Sprint("etcd-", w.random.IntN(w.replicas)) }

func (w *walk) scale() string {
	others := slices.DeleteFunc([]int{1, 3, 5, 7}, func(n int) bool { return n == w.replicas })
	w.replicas = others[w.random.IntN(len(others))]
	w.Sh(fmt.Sprint("kubectl scale statefulset etcd --replicas=", w.replicas))
	return fmt.Sprint("scaled to ", w.replicas)
}

func (w *walk) wipe() string {
	pod := w.pod()
	old := idOf(w.StatefulSet, pod)
	wipePod(w.StatefulSet, pod)
	done := "wiped " + pod
	w.Until(pod+" to be replaced", func() error {
		r, err := w.Report()
		if strings.Contains(r.Next, "less than an hour") {
			done += ", and rejoined it by hand"
			_, err = w.Try("kubectl mountgate rejoin --yes " + pod)
			return err
		} else if _, err := w.Client(pod).Get("any"); err != nil {
			return err
		}
		return err
	})
	untilReplaced(w.StatefulSet, pod, old)
	return done
}

func (w *walk) deleteClaim() string {
	pod := w.pod()
	old := idOf(w.StatefulSet, pod)
	deleteClaims(w.StatefulSet, "data", pod)
	untilReplaced(w.StatefulSet, pod, old)
	w.DeleteOldVolumes()
	return "deleted the claim of " + pod
}

func (w *walk) killPod() string {
	pod := w.pod()
	w.MachineOf(pod).Run("pkill -KILL -f '^/mountgate/mountgate run .*--claim=data-" + pod + " '")
	w.Sh("kubectl delete pod " + pod)
	return "killed " + pod
}

func (w *walk) cutPower() string {
	m := w.MachineOf(w.pod())
	if lost := strings.Count(w.Kube().Get("pods -l app=etcd", "{.items[*].spec.nodeName}"), m.Name); lost > w.replicas/2 {
		w.Fatalf("%s has %d of %d members", m.Name, lost, w.replicas)
	}
	m.PowerCut()
	w.Writer.UntilMore(w)
	m.Boot()
	w.Serves(m)
	return "cut the power of " + m.Name
}

func (w *walk) compareHashes() {
	w.Helper()
	revision, hashes := w.Client("etcd-0").Standing(w).Header.Revision, make([]uint32, w.replicas)
	for i := range hashes {
		w.Until("a member's hash", func() (err error) {
			hashes[i], err = w.Client(fmt.Sprint("etcd-", i)).HashAt(revision)
			return err
		})
	}
	Equal(w, fmt.Sprint("the hashes ", hashes, " agree"), len(slices.Compact(hashes)) == 1 && hashes[0] != 0, true)
}
