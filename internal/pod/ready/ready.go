// Package ready is etcd's readiness probe. It runs inside etcd's container, with
// no privilege.
package ready

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
	"k8s.io/client-go/transport"

	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/linux/hang"
	"github.com/mountgate/mountgate/internal/linux/kmount"
)

// Probe says what to check.
type Probe struct {
	DataDirs          []string
	Endpoints         []string
	CACert, Cert, Key string
}

// Default returns the probe of the etcd that is its container's first process, or else of kubeadm's usual one.
func Default() Probe {
	s, _ := etcd.FromProcess(1)
	plain := slices.DeleteFunc(s.MetricsURLs, func(url string) bool { return !strings.HasPrefix(url, "http://") })
	return Probe{DataDirs: []string{cmp.Or(s.DataDir.Host, "/var/lib/etcd")}, Endpoints: append(plain, "http://127.0.0.1:2381")[:1]}
}

// Check returns nil if each directory is on a live disk of its own and etcd is ready.
func (p Probe) Check(ctx context.Context) error {
	for _, dir := range p.DataDirs {
		if err := hang.Run(ctx, func() error { return checkDisk(dir) }); err != nil && ctx.Err() != nil {
			return fmt.Errorf("the disk of %s does not answer", dir)
		} else if err != nil {
			return err
		}
	}
	for _, endpoint := range p.Endpoints {
		if err := p.checkEtcd(ctx, endpoint); err != nil {
			return err
		}
	}
	return nil
}

// systemFiles lie on the node's own disks. In a container every directory is a
// mount, so only these tell a disk of etcd's own from a directory of the host.
var systemFiles = []string{"/", "/proc/self/exe", "/etc/hosts", "/dev/termination-log"}

func checkDisk(path string) error {
	dir, err := kmount.Open(kmount.Resolve(path))
	if err != nil {
		return err
	}
	defer dir.Close()
	switch {
	case dir.Broken:
		return fmt.Errorf("the filesystem of %s is dead", path)
	case !dir.Exists:
		return fmt.Errorf("%s does not exist; check --data-dir", path)
	case dir.Sealed:
		return fmt.Errorf("%s is immutable: the volume is not mounted there, or its member is held", path)
	case dir.FSType != "ext4" && dir.FSType != "xfs":
		return fmt.Errorf("%s is not on its own disk: the volume is not mounted there", path)
	}
	for _, file := range systemFiles {
		var st unix.Stat_t
		if unix.Stat(file, &st) == nil && st.Dev == dir.Device {
			return fmt.Errorf("%s is not on its own disk: it shares one with %s", path, file)
		}
	}
	// A file with no name leaves nothing behind, however the probe ends.
	f, err := os.OpenFile(dir.Pinned(), os.O_WRONLY|unix.O_TMPFILE, 0o600)
	if err == nil {
		err = errors.Join(f.Sync(), f.Close())
	}
	if err != nil && !errors.Is(err, unix.ENOSPC) && !errors.Is(err, unix.EDQUOT) {
		return fmt.Errorf("%s cannot be written: %w", path, err)
	}
	return nil
}

func (p Probe) checkEtcd(ctx context.Context, endpoint string) error {
	if !strings.HasPrefix(endpoint, "http://") && !strings.HasPrefix(endpoint, "https://") {
		return fmt.Errorf("invalid --endpoint %q: give a URL such as http://127.0.0.1:2381", endpoint)
	}
	endpoint = strings.TrimSuffix(endpoint, "/")
	tlsConfig, err := transport.TLSConfigFor(&transport.Config{TLS: transport.TLSConfig{CAFile: p.CACert, CertFile: p.Cert, KeyFile: p.Key}})
	if err != nil {
		return fmt.Errorf("load --cacert, --cert and --key: %w", err)
	}
	client := &http.Client{Transport: &http.Transport{TLSClientConfig: tlsConfig}}
	code, body, err := get(ctx, client, endpoint+"/readyz")
	if code == http.StatusNotFound { // before etcd 3.5.11
		code, body, err = get(ctx, client, endpoint+"/health")
	}
	if err != nil {
		return fmt.Errorf("etcd does not answer: %w", err)
	}
	if code != http.StatusOK {
		return fmt.Errorf("etcd is not ready: %s", body)
	}
	return nil
}

func get(ctx context.Context, client *http.Client, url string) (code int, body string, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return 0, "", err
	}
	response, err := client.Do(request)
	if err != nil {
		return 0, "", err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(io.LimitReader(response.Body, 1024))
	return response.StatusCode, strings.Join(strings.Fields(string(text)), " "), err
}
