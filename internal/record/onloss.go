package record

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/mountgate/mountgate/pkg/mounter"
)

// OnLoss is what a verdict does to etcd.
type OnLoss string

// The policies.
const (
	Warn       OnLoss = "warn"   // say so, and open
	Hold       OnLoss = "hold"   // keep etcd down
	AutoRejoin OnLoss = "rejoin" // hold, and then rejoin if the guards allow
)

// OnLossKey is the policy's name in a config and among a volume's parameters, in lower case.
const OnLossKey = "onloss"

// ParseOnLoss finds the policy among a CSI volume's parameters. It is "" if they have none.
func ParseOnLoss(parameters map[string]string) (OnLoss, error) {
	return parseOnLoss(parameters, "warn or hold; a pod rejoins with mountgate run", Warn, Hold)
}

// ParseHostOnLoss finds it among a host volume's. It is Hold if they have none.
func ParseHostOnLoss(parameters map[string]string) (OnLoss, error) {
	policy, err := parseOnLoss(parameters, "warn, hold or rejoin", Warn, Hold, AutoRejoin)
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
