package volume

import (
	"errors"
	"testing"

	"github.com/google/uuid"
	"pgregory.net/rapid"

	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/gate"
	"github.com/mountgate/mountgate/internal/state"
	"github.com/mountgate/mountgate/internal/verdict"
	"github.com/mountgate/mountgate/pkg/mounter"
	_ "github.com/mountgate/mountgate/tests/seeded"
)

func membersAt(paths ...string) (all etcddir.Members) {
	for _, path := range paths {
		all = append(all, etcddir.Member{Path: path})
	}
	return all
}

func reasonOf(err error) mounter.Reason {
	if refusal, refused := errors.AsType[*mounter.Refusal](err); refused {
		return refusal.Reason
	} else if err != nil {
		return "an error"
	}
	return ""
}

func TestNext(t *testing.T) {
	type outcome struct {
		Phase  Phase
		Step   Step
		Permit Permit
		Cause  mounter.Reason
	}
	var (
		none      state.HostRecord
		paused    = state.HostRecord{Paused: true}
		moving    = state.HostRecord{Moving: "adopt", Paused: true}
		released  = state.HostRecord{Released: true}
		adopted   = mounter.Report{FSUUID: uuid.New()}
		member    = membersAt(".")
		missing   = &mounter.Refusal{Reason: mounter.DeviceMissing}
		dead      = &mounter.Refusal{Reason: mounter.FilesystemDead}
		loss      = &mounter.Refusal{Reason: verdict.Missing}
		held      = gate.Finding{Verdict: loss, Holds: true}
		frozen    = gate.Finding{Verdict: loss, Holds: true, Flags: gate.Flags{Frozen: true, Flagged: true}}
		intruded  = gate.Finding{Verdict: loss, Holds: true, Flags: gate.Flags{Frozen: true, Flagged: true}, Decision: verdict.Decision{StartedOnLoss: true}}
		leftovers = gate.Finding{Verdict: loss, Holds: true, Flags: gate.Flags{Frozen: true, Flagged: true, Leftovers: true}}
		cured     = gate.Finding{Flags: gate.Flags{Frozen: true, Flagged: true}}
		occupied  = &mounter.Refusal{Reason: mounter.TargetOccupied}
	)
	for name, c := range map[string]struct {
		rec   state.HostRecord
		facts Facts
		want  outcome
	}{
		"verified":                    {none, Facts{Verified: true}, outcome{Open, Rest, MayStart, ""}},
		"after a boot":                {none, Facts{}, outcome{Held, Mount, MayNotStart, ""}},
		"mounted":                     {none, Facts{Done: Mount}, outcome{Held, Publish, MayNotStart, ""}},
		"unmounted again at once":     {none, Facts{Done: Publish}, outcome{Held, Rest, MayNotStart, mounter.MountLost}},
		"no disk":                     {none, Facts{Done: Mount, Failure: missing}, outcome{Held, Rest, MayNotStart, mounter.DeviceMissing}},
		"dead, before a repair":       {none, Facts{Report: mounter.Report{Dead: true}}, outcome{Held, Mount, MayNotStart, ""}},
		"dead, after a repair":        {none, Facts{Done: Mount, Failure: dead}, outcome{Held, Rest, MustStop, mounter.FilesystemDead}},
		"dead and gone":               {none, Facts{Done: Mount, Failure: missing, Report: mounter.Report{Dead: true}}, outcome{Held, Rest, MustStop, mounter.DeviceMissing}},
		"a look that fails":           {none, Facts{Unsure: errHangs}, outcome{Unchecked, Rest, NoSay, "an error"}},
		"a dangling link":             {none, Facts{Dangling: "/l"}, outcome{Held, Rest, MayNotStart, DanglingLink}},
		"data on the root disk":       {none, Facts{Ungated: member}, outcome{Held, Rest, NotYetOurs, DataOnRootDisk}},
		"data on another mount":       {none, Facts{Ungated: member, UngatedOn: OtherDisk}, outcome{Held, Rest, NotYetOurs, mounter.TargetOccupied}},
		"its disk above, not adopted": {none, Facts{Ungated: member, Leftover: "/m"}, outcome{Held, Rest, NotYetOurs, LeftoverMount}},
		"its disk above, adopted":     {none, Facts{Ungated: member, Leftover: "/m", Report: adopted}, outcome{Held, Rest, MayNotStart, LeftoverMount}},
		"an old fstab line": {
			none, Facts{Ungated: member, UngatedOn: OwnDisk, Report: adopted, Done: Publish, Failure: occupied}, outcome{Held, Rest, MustStop, mounter.TargetOccupied},
		},
		"a new dataDir":                {none, Facts{Former: "/old"}, outcome{Held, LeaveFormer, MayNotStart, ""}},
		"a new dataDir, etcd runs":     {none, Facts{Former: "/old", Running: true}, outcome{Held, Rest, MayNotStart, GateFailed}},
		"a new dataDir, old manifest":  {none, Facts{Former: "/old", FormerInUse: true}, outcome{Held, Rest, MayNotStart, GateFailed}},
		"a subdir that hides a member": {none, Facts{Done: Mount, Misplaced: "data"}, outcome{Held, Rest, MayNotStart, mounter.DataElsewhere}},
		"a verdict that only warns":    {none, Facts{Verified: true, Finding: gate.Finding{Verdict: loss}}, outcome{Open, Rest, MayStart, ""}},
		"a loss":                       {none, Facts{Verified: true, Finding: held}, outcome{Held, Freeze, MayNotStart, ""}},
		"a loss, frozen":               {none, Facts{Verified: true, Finding: frozen}, outcome{Held, Rest, MayNotStart, verdict.Missing}},
		"a loss, after a boot":         {none, Facts{Done: Mount, Finding: held}, outcome{Held, Freeze, MayNotStart, ""}},
		"a loss that will not freeze":  {none, Facts{Done: Freeze, Finding: held}, outcome{Held, Rest, MayNotStart, verdict.Missing}},
		"a frozen loss is shown":       {none, Facts{Done: Freeze, Finding: frozen}, outcome{Held, Publish, MayNotStart, ""}},
		"a wipe that was cut short":    {none, Facts{Verified: true, Finding: leftovers}, outcome{Held, Sweep, MayNotStart, ""}},
		"an etcd on the loss":          {none, Facts{Verified: true, Finding: intruded}, outcome{Held, Rest, MustStop, verdict.Missing}},
		"a loss that is cured":         {none, Facts{Verified: true, Finding: cured}, outcome{Held, Thaw, MayNotStart, ""}},
		"a flag that will not go":      {none, Facts{Verified: true, Done: Thaw, Finding: cured}, outcome{Held, Rest, NoSay, GateStopped}},
		"paused and frozen":            {paused, Facts{Verified: true, Finding: frozen}, outcome{Paused, Thaw, HandsOff, ""}},
		"paused and mounted":           {paused, Facts{Verified: true}, outcome{Paused, Rest, HandsOff, ""}},
		"paused, after a boot":         {paused, Facts{}, outcome{Paused, Rest, HandsOff, mounter.MountLost}},
		"moving, even if paused":       {moving, Facts{Verified: true}, outcome{Moving, Rest, MayNotStart, MoveUnfinished}},
		"released":                     {released, Facts{Ungated: member}, outcome{Released, Rest, NoSay, ""}},
	} {
		d := Next(&c.rec, c.facts)
		if got := (outcome{d.Phase, d.Step, d.Permit, reasonOf(d.Cause)}); got != c.want {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}

func drawFacts(t *rapid.T) (rec state.HostRecord, f Facts) {
	for i, set := range []func(){
		func() { rec.Paused = true }, func() { rec.Moving = "adopt" }, func() { rec.Released = true },
		func() { f.Unsure = errHangs }, func() { f.Verified = true }, func() { f.Running = true },
		func() { f.Dangling = "/l" }, func() { f.Leftover = "/m" }, func() { f.Ungated = membersAt(".") },
		func() { f.Former = "/old" }, func() { f.Misplaced = "data" }, func() { f.Failure = errHangs }, func() { f.Report.Dead = true },
		func() { f.Holds, f.Verdict = true, &mounter.Refusal{Reason: verdict.Missing} }, func() { f.Flagged = true }, func() { f.Frozen, f.Flagged = true, true },
		func() { f.Leftovers = true },
	} {
		if rapid.IntRange(0, 4).Draw(t, string(rune('a'+i))) == 4 {
			set()
		}
	}
	if f.Unsure != nil { // a look that fails finds nothing
		f.Finding = gate.Finding{}
	}
	f.UngatedOn = rapid.SampledFrom([]Ground{BareDir, OwnDisk, OtherDisk}).Draw(t, "ground")
	f.Done = rapid.SampledFrom([]Step{Rest, LeaveFormer, Mount, Thaw, Freeze, Sweep, Publish}).Draw(t, "done")
	return rec, f
}

func TestNextIsSafeWhateverTheFacts(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rec, f := drawFacts(t)
		d := Next(&rec, f)
		acts, commanded := d.Step != Rest, RecordedPhase(&rec) != ""
		for fault, found := range map[string]bool{
			"lets etcd start unverified":    d.Permit == MayStart && (!f.Verified || f.Unsure != nil || commanded),
			"acts against a command":        acts && commanded && d.Step != Thaw,
			"lets etcd start on a loss":     d.Permit == MayStart && f.Holds,
			"shows a loss unfrozen":         d.Step == Publish && f.Holds && !f.Frozen,
			"thaws a loss":                  d.Step == Thaw && f.Holds && !rec.Paused,
			"takes an error for a fact":     f.Unsure != nil && (acts || d.Permit == MustStop),
			"repeats a step, so never ends": acts && d.Step <= f.Done,
			"mounts over a member":          (d.Step == Mount || d.Step == Publish) && len(f.Ungated) > 0 && f.UngatedOn != OwnDisk,
			"publishes without the member":  d.Step == Publish && f.Misplaced != "",
			"holds, and gives no cause":     d.Phase == Held && !acts && d.Cause == nil,
		} {
			if found {
				t.Fatalf("it %s: %+v", fault, d)
			}
		}
	})
}
