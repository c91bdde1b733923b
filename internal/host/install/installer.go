package install

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/host/system"
	"github.com/mountgate/mountgate/internal/linux/durable"
	"github.com/mountgate/mountgate/internal/linux/paths"
	"github.com/mountgate/mountgate/internal/words"
)

// Installer is what a setup does to /etc. Each step can be repeated.
type Installer struct {
	Options
	// proposed is the config to write. It is nil if there is one already.
	proposed []byte
	// whyNoBackups reads on from "because", if that config has no schedule.
	whyNoBackups string
	notes        []string
}

const service, packagedDropIn = "mountgate.service", "/usr/share/mountgate/" + system.DropIn

// manages reports whether our unit can be enabled and started.
func (in *Installer) manages() bool { return in.Packaged && system.SystemdRuns() }

func (in *Installer) dropInPath() string {
	return filepath.Join(etcd.ThisHost[0], in.Unit+".d", system.DropIn)
}

func (in *Installer) check() error {
	hasService := slices.ContainsFunc(etcd.ThisHost, func(dir string) bool { return paths.IsThere(filepath.Join(dir, service)) })
	switch {
	case in.Unit != "" && !in.Packaged:
		return errors.New("a unit's drop-in goes by the usual --config and --state-dir, so leave those out")
	case in.manages() && !hasService, in.Unit != "" && !paths.IsThere(packagedDropIn):
		return errors.New("mountgate's own units are not installed; install the .deb, or copy deploy/host to /usr/share/mountgate and its two services to /etc/systemd/system")
	}
	return nil
}

func (in *Installer) hasConfig() bool { return in.proposed == nil }

// missing says what install would do.
func (in *Installer) missing() (text []string) {
	if in.proposed != nil {
		text = append(text, in.Config+" will be written:\n\n  "+strings.ReplaceAll(strings.TrimSpace(string(in.proposed)), "\n", "\n  ")+"\n")
	}
	if in.Unit != "" && !paths.IsThere(in.dropInPath()) {
		text = append(text, in.Unit+" will get a drop-in, and wait for the gate at every start.")
	}
	if ctx := context.Background(); in.manages() && (system.Systemctl(ctx, "is-enabled", service) != nil || system.Systemctl(ctx, "is-active", service) != nil) {
		text = append(text, service+" will be enabled and started.")
	}
	return text
}

func (in *Installer) install(ctx context.Context) error {
	if in.proposed != nil {
		if err := system.Rewrite(in.Config, in.proposed); err != nil {
			return err
		}
	}
	if in.Unit != "" && !paths.IsThere(in.dropInPath()) {
		text, err := os.ReadFile(packagedDropIn)
		if err == nil {
			err = system.Rewrite(in.dropInPath(), text)
		}
		if err != nil {
			return err
		}
	}
	if !in.manages() {
		return nil
	} else if err := system.Systemctl(ctx, "enable", service); err != nil {
		return err
	}
	return durable.SyncFilesystem(etcd.ThisHost[0]) // so that systemctl's links outlive a power cut
}

// activate starts the gate, or says what the operator must start.
func (in *Installer) activate(ctx context.Context) (byHand string) {
	command := "mountgate host"
	if !in.Packaged {
		command += " --config " + words.Quote(in.Config) + " --state-dir " + words.Quote(in.StateDir)
	}
	if !in.manages() {
		return "No unit was started for the gate. Start this now, and at every boot, or etcd stays down after the next: " + command
	} else if err := system.Systemctl(ctx, "start", service); err != nil {
		return fmt.Sprintf("Start %s yourself (%v).", service, err)
	}
	return ""
}

// uninstall removes the config last, so that running setup again finds what is left.
func (in *Installer) uninstall(ctx context.Context) (err error) {
	if in.Unit != "" {
		err = durable.Remove(in.dropInPath())
	}
	if err == nil && in.manages() {
		err = system.Systemctl(ctx, "disable --now", service)
	}
	if err != nil {
		return err
	}
	return durable.Remove(in.Config)
}
