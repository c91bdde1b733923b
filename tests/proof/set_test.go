package proof

import (
	"cmp"
	"testing"

	. "github.com/mountgate/mountgate/tests/testbed"
)

// The pod that restores is killed in a set of one, and one that follows it in a set of three.
func TestASetsRestoreDiesAtEveryStep(t *testing.T) {
	t.Parallel()
	for name, replicas := range map[string]int{"source": 1, "follower": 3} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := NewSet(t).Scale(replicas).UntilWhole(nil)
			source, victim, whole := s.Pods[0], s.Pods[replicas-1], t
			Eventually(t, "a write", func() error { return source.Put("key", "saved") })
			atSteps(t, thin(false), func(t *testing.T, trap *Trap, step int) {
				victim.Kill()
				trap.Only = Binary()
				victim.Process = trap.Start(whole, victim.Command())
				s.UntilWhole(nil)
				r := source.PlanRestore()
				Must(t, source.Put("key", "later"))
				victim.Expect(t, "key", "later")
				old := victim.Dir + "/member/old-" + r.ID
				Write(t, old, "")

				trap.Arm(step)
				s.Ask(r)
				Within(t, Patience, "the kill, or the end of the restore", func() error {
					if !victim.Alive() {
						return nil
					}
					value, err := victim.Get("key")
					return cmp.Or(err, Expect(value, "saved"), victim.Ready())
				})
				if trap.Sprung() != "" {
					victim.Kill()
					victim.Start()
				}
				s.UntilRestored(r)
				for _, p := range s.Pods {
					p.Expect(t, "key", "saved")
				}
				Contains(t, Run(t, "find", victim.Dir, "-name", "old-"+r.ID), "member.set-aside-")
				for _, p := range s.Pods {
					Run(t, "sh", "-c", `rm -rf "$0"/member.set-aside-*`, p.Dir)
				}
			})
		})
	}
}
