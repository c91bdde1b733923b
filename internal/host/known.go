package host

import (
	"slices"

	"github.com/mountgate/mountgate/internal/host/config"
	"github.com/mountgate/mountgate/internal/linux/kmount"
	"github.com/mountgate/mountgate/internal/state"
)

// KnownVolumes lists the volumes on record and in the config, but for those that are released.
// It is for a shutdown and for the package's removal, which must work though either is broken or gone.
func KnownVolumes(configFile, stateDir string) []Volume {
	volumes, _ := config.Load(configFile, stateDir)
	entries, _ := state.HostRecordsIn(state.HostDir(stateDir)).List()
	for _, e := range entries {
		if e.Err != nil {
			continue
		}
		// The record has the dataDir that was last gated.
		volumes = slices.DeleteFunc(volumes, func(v Volume) bool { return v.Name == e.Value.Config.Name })
		if !e.Value.Released {
			volumes = append(volumes, Volume(e.Value.Config))
		}
	}
	return volumes
}

// stagingMount goes by the mount table, because the disk may hang.
func stagingMount(v Volume, stateDir string) (_ kmount.Point, isMounted bool) {
	layers, _ := kmount.Layers(v.Staging(stateDir)) // the directory may not exist
	if len(layers) == 0 {
		return kmount.Point{}, false
	}
	return layers[0], true
}
