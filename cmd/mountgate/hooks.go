package main

import (
	"context"
	"fmt"

	"github.com/mountgate/mountgate/internal/cli"
	"github.com/mountgate/mountgate/internal/host"
)

// What systemd and the package's scripts call.

func shutDown(ctx context.Context, config string, dir *cli.StateDir) error {
	if !host.SystemIsStopping(ctx) {
		return cli.Finish(nil, "The machine is not shutting down, so nothing was stopped.")
	}
	return cli.Finish(host.Shutdown(ctx, host.KnownVolumes(config, dir.String()), dir.String()), "etcd is stopped, and its disks are unmounted.")
}

func checkRemoval(config string, dir *cli.StateDir) error {
	if err := host.CheckRemoval(host.KnownVolumes(config, dir.String()), dir.String()); err != nil {
		return fmt.Errorf("%w\nThe package stays, and nothing was changed. For the steps, also with a disk that is gone, see /usr/share/doc/mountgate/maintenance.md", err)
	}
	return nil
}

func afterStop(ctx context.Context, dir *cli.StateDir) error {
	h, err := host.NewReadOnly(dir.String())
	if err != nil {
		return err
	}
	return h.Shut(ctx)
}
