package set

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/mountgate/mountgate/internal/statefulset"
	. "github.com/mountgate/mountgate/tests/testbed"
)

func TestTheLossOfEveryClaimIsHeldUntilItIsAccepted(t *testing.T) {
	s := withKey(newSet(t), 3)
	s.API.UntilHas(entries, "data-etcd-0", "data-etcd-1", "data-etcd-2")
	old := s.Pods[0].Standing(t).Header.ClusterID
	for _, p := range s.Pods {
		p.Kill()
	}
	for _, p := range s.Pods {
		p.NewClaim().Start()
	}
	for _, p := range s.Pods {
		p.UntilHeld(fmt.Sprintf("there has been one of cluster %x", old))
	}
	s.API.UntilHas(events, `"reason":"MemberMissing"`, `"kind":"Pod"`, "kubectl mountgate accept -n default etcd")
	Equal(t, "the verdict's series", Metric(t, s.Pods[0].Gate(), `mountgate_member_verdict{claim="data-etcd-0",namespace="default",verdict="MemberMissing",volume="etcd-0"}`), 1)
	Equal(t, "the claim in the driver's status", s.Pods[0].Claim.Status().Claim, "default/data-etcd-0")

	for _, p := range s.Pods {
		p.Claim.Node.MustCLI("accept", p.Claim.ID, "--yes")
	}
	s.UntilWhole(nil).Pods[2].Expect(t, "key", "")
	Equal(t, "the new cluster has an id of its own", s.Pods[0].Standing(t).Header.ClusterID != old, true)
}

func TestANewClaimRejoins(t *testing.T) {
	s := withKey(newSet(t), 3)
	s.API.UntilHas(entries, "data-etcd-1")
	w, old := writeTo(s), s.Pods[1].Claim.ID
	s.Pods[1].NewClaim().Start()
	s.UntilWhole(w)
	s.API.UntilHas(events, "The member is being replaced", `"reason":"Rejoined"`)
	Eventually(t, "the old claim's entry to go", func() error { return Expect(strings.Contains(s.API.Text(entries), old), false) })
}

func TestWithNoDriverABackupShowsThatThereWasACluster(t *testing.T) {
	s := newSet(t)
	s.NoDriver, s.Flags = true, []string{"--backup-every=1s"}
	p := withKey(s, 1).Pods[0]
	goodBackups := func() error {
		status, err := Call[statefulset.PodStatus](p, statefulset.CallStatus, struct{}{})
		return cmp.Or(err, Expect(slices.ContainsFunc(status.Backups, func(b statefulset.Backup) bool { return b.Doubt == "" }), true))
	}
	Eventually(t, "a backup on the schedule", goodBackups)
	Eventually(t, "its series", func() error {
		return Expect(Metric(t, p.Gate(), `mountgate_backup_age_seconds{claim="data-etcd-0",namespace="default",volume="etcd-0"}`) < 60, true)
	})
	p.NewClaim().Start().UntilHeld("MemberMissing")
	plan, err := Call[statefulset.Plan](p, statefulset.CallAccept, statefulset.Accept{})
	Must(t, err)
	Contains(t, strings.Join(plan.Text, " "), "etcd will start EMPTY")
	s.UntilWhole(nil)
	Must(t, p.Put("key", "afresh"))
	Eventually(t, "a good backup of the new cluster", goodBackups)
}

func TestRejoinOnRequest(t *testing.T) {
	s := withKey(newSet(t), 3)
	w, p := writeTo(s), s.Pods[1]
	before := idOf(p, t)
	plan, err := Call[statefulset.Plan](p, statefulset.CallRejoin, statefulset.Rejoin{DryRun: true})
	Must(t, err)
	Contains(t, strings.Join(plan.Text, " "), "will be REMOVED")
	Equal(t, "the member after a dry run", idOf(p, t), before)
	_, err = Call[statefulset.Plan](p, statefulset.CallRejoin, statefulset.Rejoin{})
	Must(t, err)
	s.UntilWhole(w)
	Equal(t, "it is a new member, beside the old data", idOf(p, t) != before && hasSetAside(p), true)

	s.Pods[2].Kill()
	_, err = Call[statefulset.Plan](p, statefulset.CallRejoin, statefulset.Rejoin{})
	Contains(t, fmt.Sprint(err), "no quorum")
	Must(t, p.Ready())
}
