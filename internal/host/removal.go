package host

import (
	"errors"
	"fmt"

	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/host/system"
	"github.com/mountgate/mountgate/internal/linux/kmount"
	"github.com/mountgate/mountgate/internal/words"
)

// CheckRemoval returns an error if an etcd of this node could not start after a reboot without mountgate.
func CheckRemoval(volumes []Volume, stateDir string) (errs error) {
	for _, v := range volumes {
		if isGated(v, stateDir) {
			errs = errors.Join(errs, fmt.Errorf("volume %s is still gated, so etcd would not start after a reboot; to keep etcd, stop it, and run: %s. To give this member up, run: %s", v.Name, words.Command("release", v.Name), words.Command("retire", v.Name)))
		}
	}
	if errs != nil {
		return errs
	}
	for _, unit := range etcd.ThisHost.WithDropIn(system.DropIn) {
		errs = errors.Join(errs, fmt.Errorf("%s runs mountgate before each start, and would fail without it; first delete its drop-in %s, whose path this shows: systemctl cat %s", unit, system.DropIn, words.Quote(unit)))
	}
	return errs
}

// isGated goes by what is in etcd's way, and not by the record: an operator may have taken the gate down by hand.
func isGated(v Volume, stateDir string) bool {
	if _, isMounted := stagingMount(v, stateDir); isMounted {
		return true
	}
	if manifest, _ := readEntry(v.Manifest, false); manifest.kind == linked {
		return true
	}
	bare, err := kmount.OpenBare(v.ResolvedDataDir())
	if err != nil {
		return true
	}
	defer bare.Close()
	return bare.Sealed
}
