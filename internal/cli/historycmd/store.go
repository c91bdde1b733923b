package historycmd

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/mountgate/mountgate/internal/backup"
	"github.com/mountgate/mountgate/internal/cli"
	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/history"
	"github.com/mountgate/mountgate/internal/history/store"
	"github.com/mountgate/mountgate/internal/host"
	"github.com/mountgate/mountgate/internal/host/config"
	"github.com/mountgate/mountgate/internal/linux/paths"
	"github.com/mountgate/mountgate/internal/outcome"
	"github.com/mountgate/mountgate/internal/run"
)

// storeFlags find the store that a command reads.
type storeFlags struct {
	cli.VolumeFlags
	own                         *pflag.FlagSet
	from                        store.Address
	identity, timeline, workDir string
	// socket is that of a pod's mountgate run, whose store is then the default.
	socket string
}

func addStoreFlags(which cli.VolumeFlags) *storeFlags {
	f := &storeFlags{VolumeFlags: which, own: pflag.NewFlagSet("", pflag.ContinueOnError)}
	f.own.StringVar(&f.from.URL, "from", "", "the `store`: a directory, s3://BUCKET/PREFIX, or remote for the config's (default: the volume's backup directory)")
	f.own.StringVar(&f.identity, "identity", "", "the `file` of the private key, for a store that is encrypted; - for standard input")
	f.own.StringVar(&f.from.Endpoint, "endpoint", "", "the `URL` of the bucket's server (default: the config's, or Amazon's)")
	f.own.StringVar(&f.from.Region, "region", "", "the bucket's region")
	f.own.StringVar(&f.from.CredentialsFile, "credentials-file", "", "a `file` like ~/.aws/credentials (default: the config's, or where Amazon's tools look)")
	f.own.StringVar(&f.timeline, "timeline", "", "the `id` of a timeline, or its start, as history list shows it")
	f.own.StringVar(&f.workDir, "work-dir", "", "the `directory` in which data is unpacked, in the clear (default: the backup directory, or else /var/tmp)")
	which.Cmd.Flags().AddFlagSet(f.own)
	which.Cmd.Flags().StringVar(&f.socket, "socket", "", "")
	which.Cmd.Flags().Lookup("socket").Hidden = true
	return f
}

// anyGiven reports whether one of them is.
func (f *storeFlags) anyGiven() (given bool) {
	f.own.VisitAll(func(flag *pflag.Flag) { given = given || flag.Changed })
	return given
}

// home is the member whose store is the default. It is zero on a machine that has none.
type home struct {
	run.Home
	// host is nil in a pod.
	host   *host.Host
	volume host.Volume
}

func (h home) settings(ctx context.Context) (etcd.Settings, error) {
	if h.host != nil {
		return h.host.Settings(ctx, h.volume)
	}
	h.Settings.Client = h.Client
	return h.Settings, nil
}

func (f *storeFlags) findHome(args []string) (h home, err error) {
	ctx := f.Cmd.Context()
	if f.socket != "" {
		var answer bytes.Buffer
		if err := run.Call(ctx, f.socket, run.CallHome, "null", nil, &answer); err != nil {
			return h, err
		}
		return h, json.Unmarshal(answer.Bytes(), &h.Home)
	}
	if len(args) == 0 {
		known, err := config.Load(*f.Config, f.Dir.String())
		if err != nil && f.Cmd.Flags().Changed("config") {
			return h, err
		} else if err != nil {
			known = host.KnownVolumes(*f.Config, f.Dir.String())
		}
		if known = slices.DeleteFunc(known, func(v host.Volume) bool { return v.Backups().Dir == "" }); len(known) == 1 {
			args = []string{known[0].Name}
		} else if f.from.URL != "" {
			return h, nil
		} else {
			return h, outcome.WrongCall.Errorf("this machine has %d volumes with backups; name one, or a store with --from", len(known))
		}
	}
	if h.host, h.volume, err = f.MustFindHost(args[0]); err != nil {
		return h, err
	}
	h.Dir, h.Remote = h.volume.Backups().Dir, h.volume.Remote()
	if node := h.host.Backups(ctx, h.volume).Node(); node != "" {
		h.Folder = backup.HistoryFolder(h.volume.Name, node)
	}
	return h, nil
}

// address fills in from the config what the flags leave out.
func (f *storeFlags) address(h home) (a store.Address, err error) {
	a = f.from
	switch isRemote := strings.EqualFold(a.URL, "remote"); {
	case a.URL == "" && (h.Dir == "" || h.Folder == ""):
		return a, errors.New("the volume has no backup directory, or its etcd is not known yet; name a store with --from")
	case a.URL == "":
		a.URL = h.Dir
	case isRemote && h.Remote.URL == "":
		return a, outcome.WrongCall.Errorf("no remote store is configured; give --from its URL")
	case isRemote:
		a.URL = h.Remote.URL
	case !strings.Contains(a.URL, "://"):
		a.URL, err = filepath.Abs(a.URL)
	}
	if own := h.Remote.Address; a.IsBucket() && a.Endpoint == "" {
		a.Endpoint, a.Region, a.CredentialsFile = own.Endpoint, cmp.Or(a.Region, own.Region), cmp.Or(a.CredentialsFile, own.CredentialsFile)
	} else if a.IsBucket() && a.Endpoint == own.Endpoint {
		a.CredentialsFile = cmp.Or(a.CredentialsFile, own.CredentialsFile)
	}
	return a, err
}

// open lists the store.
func (f *storeFlags) open(args []string) (*history.Reader, home, error) {
	var empty error
	f.Cmd.Flags().Visit(func(flag *pflag.Flag) {
		if flag.Value.String() == "" { // which is what a variable that is not set gives
			empty = outcome.WrongCall.Errorf("--%s is empty; give it a value, or leave it out", flag.Name)
		}
	})
	h, err := f.findHome(args)
	if err = cmp.Or(empty, err); err != nil {
		return nil, h, err
	}
	address, err := f.address(h)
	if err != nil {
		return nil, h, err
	}
	talk := cli.NewNarrator()
	r := &history.Reader{WorkDir: cmp.Or(f.workDir, "/var/tmp"), Progress: talk.Progress, Say: talk.Say}
	if f.workDir == "" && h.Dir != "" && paths.IsThere(h.Dir) {
		r.WorkDir = h.Dir
	}
	if f.from.URL == "" {
		r.Only = h.Folder
	}
	if r.Identities, err = history.ReadIdentities(f.identity); err != nil {
		return nil, h, err
	} else if r.Store, err = address.Open(); err != nil {
		return nil, h, err
	}
	return r, h, r.List(f.Cmd.Context())
}

// withRoom adds the fix to an error of the directory in which data is unpacked. A pod has only one such directory.
func (f *storeFlags) withRoom(err error) error {
	failed, is := errors.AsType[history.WorkDirError](err)
	switch {
	case !is:
		return err
	case f.socket != "":
		return fmt.Errorf("%w. Raise the storage request of this pod's claim for backups, or name another pod with --pod", err)
	case f.Cmd.Flags().Lookup("out") != nil && failed.Dir != f.workDir:
		return fmt.Errorf("%w. Make room there, or give --out a file on another disk", err)
	}
	return fmt.Errorf("%w. Make room there, or name another directory with --work-dir", err)
}

func atMostOneVolume(cmd *cobra.Command, args []string) error {
	if len(args) > 1 {
		return fmt.Errorf("name one volume at most, and put a time that has a space in quotes; see: %s --help", cmd.CommandPath())
	}
	return nil
}
