package status

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/mountgate/mountgate/internal/audit"
	"github.com/mountgate/mountgate/internal/moment/when"
	"github.com/mountgate/mountgate/internal/outcome"
	"github.com/mountgate/mountgate/internal/verdict"
	"github.com/mountgate/mountgate/internal/words"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// headlines say in a few words what each refusal means.
var headlines = map[mounter.Reason]string{
	verdict.Missing: "its data is missing",
	verdict.Stale:   "its data has been rolled back",
	verdict.Foreign: "its data is of another member or cluster",
	verdict.Damaged: "its data is damaged",
	verdict.Unknown: "its data cannot be checked",

	mounter.DeviceMissing:   "the disk is not there",
	mounter.NotBlockDevice:  "the path leads to no disk",
	mounter.Unreadable:      "the disk cannot be read",
	mounter.DeviceBusy:      "something else uses the disk",
	mounter.WrongDisk:       "this is the wrong disk",
	mounter.WrongFSType:     "the disk has another type of filesystem",
	mounter.DiskBlank:       "the disk is blank",
	mounter.Unrecognized:    "the disk holds something unknown",
	mounter.FormatFailed:    "the disk could not be formatted",
	mounter.RepairFailed:    "the filesystem needs a repair by hand",
	mounter.MountFailed:     "the disk could not be mounted",
	mounter.MountLost:       "the disk is not mounted",
	mounter.FilesystemDead:  "the filesystem has stopped working",
	mounter.StagingOccupied: "another mount is in the way",
	mounter.TargetOccupied:  "another mount is in the way",
	mounter.DataElsewhere:   "etcd would not find its data",
	mounter.InUse:           "the volume is in use",
	mounter.InProgress:      "another operation is running",
	mounter.RecordTooNew:    "a newer mountgate has written its record",

	"DataOnRootDisk": "etcd's data is not on the gated disk yet",
	"LeftoverMount":  "the disk is mounted twice",
	"DanglingLink":   "a link leads nowhere",
	"MoveUnfinished": "a command has not finished",
	"GateStopped":    "the daemon has stopped",
	"GateFailed":     "the gate has an error",
	"HistoryUnknown": "the API server cannot be asked",
}

// Explain lays a refusal out for someone whose cluster is down: what is wrong, the evidence, and what to run.
func Explain(r *mounter.Refusal) string {
	headline := cmp.Or(headlines[r.Reason], "refused")
	if r.Reason == verdict.Unknown || slices.Contains(verdict.Losses, r.Reason) {
		headline = "etcd is held, because " + headline
	}
	text := fmt.Sprintf("%s: %s (%s)\n", words.Plain(r.Volume), headline, r.Reason)
	for _, row := range [][2]string{{"found", strings.TrimSuffix(r.Found, "; "+r.Cluster)}, {"expected", r.Expected}, {"cluster", r.Cluster}} {
		if row[1] != "" {
			text += fmt.Sprintf("  %-9s %s\n", row[0], row[1])
		}
	}
	return text + words.SetOff(r.Next)
}

// Events is the end of a node's log. Unless it is to be in full, a hold that has ended is not called by its reason.
func Events(events []audit.Event, inFull bool) string {
	const last = 5
	var b strings.Builder
	if !inFull && len(events) > 0 {
		b.WriteString("last events, of which mountgate status --events has more\n")
		events = events[max(len(events)-last, 0):]
	}
	for _, e := range events {
		text := e.String()
		if !inFull {
			text = briefly(e)
		}
		fmt.Fprintf(&b, "  %s  %s: %s\n", when.UTC(e.Time), words.Plain(e.Volume), text)
	}
	return b.String()
}

func briefly(e audit.Event) string {
	switch e.Action {
	case audit.Open:
		return "the gate opened"
	case audit.Hold:
		return "etcd was held, because " + cmp.Or(headlines[mounter.Reason(e.Reason)], "of a refusal")
	}
	text := fmt.Sprintf("%s by %s: %s", e.Action, e.Who, cmp.Or(string(e.Outcome), "running, or killed"))
	if e.Action == "retire" && e.Outcome == outcome.Done { // which may have been of another node's member
		text += ". " + e.Result
	}
	return words.Plain(text)
}
