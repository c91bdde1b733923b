package volume

import (
	"context"
	"errors"
	"fmt"

	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/etcd/cluster"
	"github.com/mountgate/mountgate/internal/record"
	"github.com/mountgate/mountgate/internal/status"
)

// A volume's etcd and its cluster, as their clients see them. Nothing here touches the volume's disk.

// reach returns the settings that etcd can be reached with, and the recorded member.
func (v *Volume) reach(ctx context.Context) (etcd.Settings, record.Member, error) {
	r, err := v.Record().Load(ctx)
	if err != nil {
		return etcd.Settings{}, record.Member{}, err
	}
	settings, err := v.Launcher.Etcd()
	if err != nil {
		settings, err = v.Etcd(r, true)
	} else if embedded := r.Host.Embedded; settings.Embedder != "" && len(settings.ClientURLs) == 0 && embedded.Source != "" {
		embedded.Client = settings.Client
		settings = embedded
	}
	return settings, r.Known(), err
}

// Settings say how the volume's etcd is reached.
func (v *Volume) Settings(ctx context.Context) (etcd.Settings, error) {
	settings, _, err := v.reach(ctx)
	return settings, err
}

// Overview also asks the peers that the node remembers.
func (v *Volume) Overview(ctx context.Context, endpoints ...string) (status.Overview, error) {
	settings, known, err := v.reach(ctx)
	if err != nil {
		return status.Overview{}, err
	}
	return status.OverviewOf(ctx, settings, known, endpoints...), nil
}

// CheckServes returns nil if the volume's etcd would take a write: it reads through a quorum, no
// alarm stands, and no member lacks data. For an error of which cluster.CannotAsk holds, that is not known.
func (v *Volume) CheckServes(ctx context.Context) error {
	settings, known, err := v.reach(ctx)
	if err != nil {
		return err
	}
	read := make(chan cluster.Status, 1)
	go func() { read <- cluster.ProbeOwn(ctx, settings) }()
	o := status.OverviewOf(ctx, settings, known)
	own := <-read
	if len(o.Alarms) == 0 { // only its metrics port may have told
		o.Alarms = own.ClusterAlarms
	}
	if warnings := o.Warnings(v.Config.Name); len(warnings) > 0 && status.StopsWrites(warnings[0]) {
		return errors.New(warnings[0].String())
	} else if own.Err != nil && own.MemberID == 0 && cluster.CannotAsk(o.Own().Status.Err) {
		return o.Own().Status.Err
	}
	return own.Err
}

// Reach returns how the volume's etcd is reached, and a survey of its cluster for a command that changes it.
func (v *Volume) Reach(ctx context.Context, endpoints ...string) (etcd.Settings, func(context.Context) status.Overview, error) {
	settings, known, err := v.reach(ctx)
	if err != nil {
		return settings, nil, fmt.Errorf("how etcd is reached is not known: %w", err)
	} else if len(settings.PeerURLs) == 0 {
		settings.PeerURLs = known.OwnURLs
	}
	return settings, func(ctx context.Context) status.Overview {
		return status.OverviewForChange(ctx, settings, known, endpoints...)
	}, nil
}
