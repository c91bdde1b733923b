// Package raftlog compares places in the raft logs of members. It does no I/O, and builds on any system.
package raftlog

import "fmt"

// Position is how far a member's log has come: the term and index of its last entry, or of its last that is committed. The zero value is unknown.
type Position struct {
	Term  uint64 `json:"term"`
	Index uint64 `json:"commit"`
}

func (p Position) String() string {
	if p == (Position{}) {
		return "no WAL that can be read"
	}
	return fmt.Sprintf("term %d, index %d", p.Term, p.Index)
}

// Behind reports whether both are known, and p is short of other in one respect and ahead in none.
func (p Position) Behind(other Position) bool {
	return p != Position{} && p != other && other.Reaches(p)
}

// Reaches reports whether p is short of other in no respect. A member that loses nothing always reaches where it was.
func (p Position) Reaches(other Position) bool { return p.Term >= other.Term && p.Index >= other.Index }

// Outranks compares the last entries of two WALs as raft's election does: only the one that outranks surely has every committed write.
func (p Position) Outranks(other Position) bool {
	return p.Term > other.Term || p.Term == other.Term && p.Index > other.Index
}
