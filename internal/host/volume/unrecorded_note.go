package volume

import (
	"cmp"
	"encoding/json"
	"os"

	"github.com/mountgate/mountgate/internal/channel"
)

// What one mountgate run leaves for the next.

// runNote is an attribute of etcd's data directory, which a wipe of its contents leaves. Some filesystems cannot keep it.
type runNote struct {
	Starts starts `json:"starts"`
	// HadMember means that the last start was on a whole member, which had these peers.
	HadMember bool     `json:"hadMember,omitempty"`
	PeerURLs  []string `json:"peerURLs,omitempty"`
}

func (u *Unrecorded) lastNote() *runNote {
	if u.note == nil {
		u.note = &runNote{}
		_ = json.Unmarshal(channel.Note(u.Settings.DataDir.Host), u.note) // there may be none
	}
	return u.note
}

func (u *Unrecorded) writeNote() {
	text, _ := json.Marshal(u.lastNote())
	if os.MkdirAll(u.Settings.DataDir.Host, 0o700) == nil {
		_ = channel.Announce(u.Settings.DataDir.Host, text)
	}
}

// Starting is called just before etcd is.
func (u *Unrecorded) Starting() {
	note := u.lastNote()
	note.HadMember = u.last.Position.Term > 0
	if _, own, peers := rosterOf(u.last); len(own) > 0 {
		note.PeerURLs = peers
	}
	u.writeNote()
}

// keep saves what a look has found. From then on the record alone holds etcd, so that deleting it ends the hold.
func (u *Unrecorded) keep(record *runRecord, found finding, lacks lack) {
	if u.unsaved = (finding{}); found != record.Finding || lacks != (lack{}) {
		record.Finding, record.Lacks = found, cmp.Or(lacks, record.Lacks)
		if u.store().Save(record) != nil {
			u.unsaved = found
			return
		}
	}
	if note := u.lastNote(); found.HadCluster && note.HadMember {
		note.HadMember = false
		u.writeNote()
	}
}
