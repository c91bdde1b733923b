// Package dialog is how a long command talks to its operator.
package dialog

import "time"

// Dialog has every function set.
type Dialog struct {
	// Confirm is shown the plan, with no lock held. Its error changes nothing.
	Confirm  func(plan string) error
	Progress func(step string, done, total int64)
	// Say tells of a wait, or of something that is left to do.
	Say func(string)
	// Conclude is given the last words of a run that has succeeded, if it has any.
	Conclude func(lines ...string)
	// LeaveToOthers is given a command that each other node must run to finish the work. The last words name it too.
	LeaveToOthers func(command string)
	// LeaveOut is given the peer URLs of the members that a restore has left out. The last words name them too.
	LeaveOut func(peerURLs []string)
	// Wait is how long to wait for an etcd that is being stopped.
	Wait time.Duration
}

// Unattended agrees to every plan, and logs what is said.
func Unattended(log func(string)) Dialog {
	return Dialog{
		Confirm: func(string) error { return nil }, Progress: func(string, int64, int64) {},
		Say: log, Conclude: func(lines ...string) { log(lines[0]) }, LeaveToOthers: func(string) {}, LeaveOut: func([]string) {},
	}
}
