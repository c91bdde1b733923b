package host

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/linux/durable"
	"github.com/mountgate/mountgate/internal/words"
)

// installer is what a setup does to /etc.
type installer struct {
	SetupOptions
	// config is nil if there is one already.
	config []byte
	// whyNoBackups reads on from "because", if that config has no schedule.
	whyNoBackups string
	notes        []string
}

const service, packagedDropIn = "mountgate.service", "/usr/share/mountgate/" + dropIn

// Manages reports whether our unit can be enabled and started.
func (in *installer) Manages() bool { return in.Packaged && systemdRuns() }

func (in *installer) dropInPath() string {
	return filepath.Join(etcd.ThisHost[0], in.Unit+".d", dropIn)
}

func (in *installer) check() error {
	hasService := slices.ContainsFunc(etcd.ThisHost, func(dir string) bool { return isThere(filepath.Join(dir, service)) })
	switch {
	case in.Unit != "" && !in.Packaged:
		return errors.New("a unit's drop-in goes by the usual --config and --state-dir, so leave those out")
	case in.Manages() && !hasService, in.Unit != "" && !isThere(packagedDropIn):
		return errors.New("mountgate's own units are not installed; install the .deb, or copy deploy/host to /usr/share/mountgate and its two services to /etc/systemd/system")
	}
	return nil
}

func (in *installer) HasConfig() bool { return in.config == nil }

func (in *installer) Missing() (text []string) {
	if in.config != nil {
		text = append(text, in.Config+" will be written:\n\n  "+strings.ReplaceAll(strings.TrimSpace(string(in.config)), "\n", "\n  ")+"\n")
	}
	if in.Unit != "" && !isThere(in.dropInPath()) {
		text = append(text, in.Unit+" will get a drop-in, and wait for the gate at every start.")
	}
	if ctx := context.Background(); in.Manages() && (systemctl(ctx, "is-enabled", service) != nil || systemctl(ctx, "is-active", service) != nil) {
		text = append(text, service+" will be enabled and started.")
	}
	return text
}

func (in *installer) Install(ctx context.Context) error {
	if in.config != nil {
		if err := rewrite(in.Config, in.config); err != nil {
			return err
		}
	}
	if in.Unit != "" && !isThere(in.dropInPath()) {
		text, err := os.ReadFile(packagedDropIn)
		if err == nil {
			err = rewrite(in.dropInPath(), text)
		}
		if err != nil {
			return err
		}
	}
	if !in.Manages() {
		return nil
	} else if err := systemctl(ctx, "enable", service); err != nil {
		return err
	}
	return flushUnits()
}

// flushUnits makes systemctl's links outlive a power cut.
func flushUnits() error {
	dir, err := os.Open(etcd.ThisHost[0])
	if err != nil {
		return err
	}
	defer dir.Close()
	return unix.Syncfs(int(dir.Fd()))
}

func (in *installer) Activate(ctx context.Context) (byHand string) {
	command := "mountgate host"
	if !in.Packaged {
		command += " --config " + words.Quote(in.Config) + " --state-dir " + words.Quote(in.StateDir)
	}
	if !in.Manages() {
		return "No unit was started for the gate. Start this now, and at every boot, or etcd stays down after the next: " + command
	} else if err := systemctl(ctx, "start", service); err != nil {
		return fmt.Sprintf("Start %s yourself (%v).", service, err)
	}
	return ""
}

// Uninstall removes the config last, so that running setup again finds what is left.
func (in *installer) Uninstall(ctx context.Context) (err error) {
	if in.Unit != "" {
		err = durable.Remove(in.dropInPath())
	}
	if err == nil && in.Manages() {
		err = systemctl(ctx, "disable --now", service)
	}
	if err != nil {
		return err
	}
	return durable.Remove(in.Config)
}
