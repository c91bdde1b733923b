package volume

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/mountgate/mountgate/internal/linux/durable"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// OnLoss is what a verdict does to etcd.
type OnLoss string

// The policies.
const (
	Warn    OnLoss = "warn"   // say so, and open
	Hold    OnLoss = "hold"   // keep etcd down
	Replace OnLoss = "rejoin" // hold, and then rejoin if the guards allow
)

func (o OnLoss) holds() bool { return o == Hold || o == Replace }

// OnLossKey is the policy's name in a config and among a volume's parameters, in lower case.
const OnLossKey = "onloss"

// ParseOnLoss finds the policy among a CSI volume's parameters. It is "" if they have none.
func ParseOnLoss(parameters map[string]string) (OnLoss, error) {
	return parseOnLoss(parameters, "warn or hold; a pod rejoins with mountgate run", Warn, Hold)
}

// ParseHostOnLoss finds it among a host volume's. It is Hold if they have none.
func ParseHostOnLoss(parameters map[string]string) (OnLoss, error) {
	policy, err := parseOnLoss(parameters, "warn, hold or rejoin", Warn, Hold, Replace)
	return cmp.Or(policy, Hold), err
}

func parseOnLoss(parameters map[string]string, advice string, allowed ...OnLoss) (OnLoss, error) {
	var policy OnLoss
	for key, text := range parameters {
		switch value := OnLoss(strings.ToLower(strings.TrimSpace(text))); {
		case !strings.EqualFold(strings.TrimSpace(key), OnLossKey) || value == "":
		case !slices.Contains(allowed, value):
			return "", fmt.Errorf("%w onLoss %.64q: use %s", mounter.ErrInvalid, text, advice)
		case policy != "" && policy != value:
			return "", fmt.Errorf("%w onLoss: it is given twice; keep one", mounter.ErrInvalid)
		default:
			policy = value
		}
	}
	return policy, nil
}

// defaultFile tells every command on the node that its driver's default is Warn.
func (n *Node) defaultFile() string {
	return filepath.Join(filepath.Dir(n.marks.Dir), "warn-by-default")
}

// SetDefaultOnLoss is the driver's choice for the CSI volumes that name no policy.
func (n *Node) SetDefaultOnLoss(policy OnLoss) error {
	switch path := n.defaultFile(); {
	case policy == n.defaultOnLoss():
		return nil
	case policy == Hold:
		return durable.Remove(path)
	default:
		if err := durable.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			return err
		}
		return durable.WriteFile(path, filepath.Dir(path), nil, 0o600)
	}
}

func (n *Node) defaultOnLoss() OnLoss {
	if _, err := os.Lstat(n.defaultFile()); err == nil {
		return Warn
	}
	return Hold
}

// policyOf returns the policy that is given or, for a CSI volume, the one that it was last published with.
func (n *Node) policyOf(given OnLoss, m *mark) OnLoss {
	return cmp.Or(given, m.OnLoss, n.defaultOnLoss())
}

// wasLetStart reports whether etcd has run on a loss under the policy Warn, at this look or up to the last.
// To hold such a member later would stop one that serves, and bring nothing back.
func (n *Node) wasLetStart(s subject, policy OnLoss, reason mounter.Reason, e evidence) bool {
	found := e.found
	if reason != Stale && reason != Foreign && reason != Damaged || found.Damage != "" || found.HasLog && found.Position.Term == 0 {
		return false
	}
	runs := found.Running && (found.HasLog || e.walMoved()) && (reason != Damaged || e.Damaged != nil)
	if policy == Warn {
		return runs
	}
	last := e.OnLoss
	if last == "" && e.Member != nil && e.Member.Birth != "" && !e.Rebuilt {
		// A mark with no policy is from when Warn was the default, and the mark stood still at a loss.
		before, _ := n.records.Load(s.ID)
		named, _ := parseOnLoss(before.Config.Params, "", Warn, Hold, Replace)
		last = cmp.Or(named, Warn)
	}
	ranBefore := reason == Stale && e.ranStale() || reason == Foreign && s.lossKnown && found.Position.Term > 1
	return last == Warn && (runs || ranBefore)
}
