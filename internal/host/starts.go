package host

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"github.com/coreos/go-systemd/v22/activation"
	"github.com/coreos/go-systemd/v22/daemon"
	"golang.org/x/sys/unix"
	"k8s.io/klog/v2"

	"github.com/mountgate/mountgate/internal/gate"
	"github.com/mountgate/mountgate/internal/host/volume"
	"github.com/mountgate/mountgate/internal/record"
	"github.com/mountgate/mountgate/internal/retry"
)

// Every start of etcd is judged first. While no daemon listens, an etcd that runs goes on, and none starts.

// listen returns what ends it, which must be called once no pass is under way.
func (h *Host) listen(ctx context.Context, watchers map[string]*events) (stop func()) {
	h.noteStopped(false)
	changed := func(name string) { retry.Wake(watchers[name].command) }
	starts := h.node.Listen(ctx, gate.Hooks{
		Changed: changed,
		MayStart: func(name string, pid int) bool {
			mayStart := h.mayStart(ctx, name, pid)
			if !mayStart {
				changed(name)
			}
			return mayStart
		},
		Paused: func(name string) bool {
			v, _ := h.Find(name)
			phase, _ := h.member(v).Recorded() // a freeze does no harm
			return phase == volume.Paused
		},
	})
	if starts != nil {
		if err := keepInSystemd(starts.Fd()); err != nil {
			klog.ErrorS(err, "If the daemon is killed, an etcd may start unchecked until systemd has noticed")
		}
	}
	return func() {
		if err := h.Shut(context.WithoutCancel(ctx)); err != nil {
			klog.ErrorS(err, "Cannot keep etcd from starting while the daemon is stopped")
		}
		starts.Close()
	}
}

// mayStart also asks the volume that has the WAL.
func (h *Host) mayStart(ctx context.Context, name string, pid int) bool {
	v, _ := h.Find(name)
	asked := []*volume.Volume{h.member(v)}
	settings, _ := launcher{h, v}.Etcd() // there may be none
	if other := (launcher{h, v}).VolumeOf(settings.WALDir); other != nil && other.Config.Name != name {
		asked = append(asked, other)
	}
	for _, m := range asked {
		if d, mayStart := m.MayStart(ctx, pid); !mayStart {
			klog.ErrorS(d.Cause, "Refused a start of etcd", "volume", m.Config.Name, "pid", pid, "phase", d.Phase)
			return false
		}
	}
	return true
}

// Shut freezes the directory of each etcd that the daemon would hold, and that does not ask the gate itself.
func (h *Host) Shut(ctx context.Context) (errs error) {
	defer h.noteStopped(true)
	for _, v := range h.volumes {
		if h.needsListener(v) {
			errs = errors.Join(errs, h.node.Shut(ctx, v.Name))
		}
	}
	return errs
}

func (h *Host) needsListener(v Volume) bool {
	m := h.member(v)
	phase, _ := m.Recorded() // a freeze does no harm
	return phase == "" && m.OnLoss != record.Warn && !m.Launcher.ChecksEachStart()
}

// stoppedFile says that the daemon has stopped, and that neither it nor host --once has run since.
func (h *Host) stoppedFile() string { return filepath.Join(h.dir, "stopped") }

func (h *Host) noteStopped(stopped bool) {
	if _ = os.Remove(h.stoppedFile()); stopped { // on a root disk that takes no write, only resume and status miss it
		_ = os.WriteFile(h.stoppedFile(), nil, 0o600)
	}
}

// keepInSystemd has systemd keep the marks of a daemon that is killed, so that a start waits until the unit's ExecStopPost has frozen the directory.
func keepInSystemd(fd int) error {
	socket := os.Getenv("NOTIFY_SOCKET")
	if socket == "" {
		return nil
	}
	conn, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(conn)
	return unix.Sendmsg(conn, []byte("FDSTORE=1\nFDPOLL=0\nFDNAME="+marksName), unix.UnixRights(fd), &unix.SockaddrUnix{Name: socket}, 0)
}

const marksName = "mountgate-starts"

// DropInheritedMarks lets go of the last daemon's: whoever waited for that finds the directory frozen, and fails.
// It must come before anything that can fail, or a daemon that cannot start would keep etcd waiting even after a pause.
func DropInheritedMarks() {
	if os.Getenv("LISTEN_FDNAMES") != marksName {
		return
	}
	for _, inherited := range activation.Files(true) {
		inherited.Close()
	}
	_, _ = daemon.SdNotify(false, "FDSTOREREMOVE=1\nFDNAME="+marksName) // systemd drops them anyway when the unit stops
}
