package outcome

import (
	"github.com/mountgate/mountgate/internal/words"
)

// Report is the JSON of a command that changes something, and of any that fails before it has a result.
type Report[Result any] struct {
	Command string `json:"command"`
	Volume  string `json:"volume,omitempty"`
	Outcome Kind   `json:"outcome"`
	// Plan is what was to be agreed to, and Summary what is said at the end.
	Plan    []string `json:"plan,omitempty"`
	Summary []string `json:"summary,omitempty"`
	Result  Result   `json:"result,omitzero"`
	Error   Problem  `json:"error,omitzero"`
}

// NoResult is that of a command which has only its outcome to tell.
type NoResult struct{}

// Problem has all but its Message only if it is a refusal with a reason.
type Problem struct {
	Message  string `json:"message"`
	Reason   string `json:"reason,omitempty"`
	Found    string `json:"found,omitempty"`
	Expected string `json:"expected,omitempty"`
	Next     string `json:"next,omitempty"`
	// Commands are those that the message names, in its order. Each can be pasted.
	Commands []string `json:"commands,omitempty"`
}

// ProblemOf is zero for nil.
func ProblemOf(err error) Problem {
	if err == nil {
		return Problem{}
	}
	return Problem{Message: err.Error(), Commands: words.CommandsIn(err.Error())}
}
