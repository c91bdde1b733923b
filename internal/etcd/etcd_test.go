package etcd

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// describe gives the directories that were found, or "unknown".
func describe(s Settings, err error) string {
	if err != nil {
		return "unknown"
	}
	return fmt.Sprint(s.Dirs())
}

// files is a Reader of a few files, beside the real ones of the test's own directory.
type files map[string]string

func (f files) read(path string) ([]byte, error) {
	if text, ok := f[path]; ok {
		return []byte(text), nil
	} else if strings.HasPrefix(path, os.TempDir()) {
		return ReadFile(path)
	}
	return nil, os.ErrNotExist
}

func TestFromPod(t *testing.T) {
	host := files{"/host/config": "\uFEFF# a comment\r\nname: a\r\ndata-dir: /d/from-file\r\n", "/host/bare": "name: a"}
	for containers, want := range map[string]string{
		`command: [etcd, --data-dir=/d]`:                                                            "[/host]",
		`command: [/usr/local/bin/etcd], args: [-data-dir, /d/x, --wal-dir, /d/wal]`:                "[/host/x /host/wal]",
		`command: [etcd, --data-dir=/d/old, --data-dir=/d/new/]`:                                    "[/host/new]",
		`command: [etcd], env: [{name: ETCD_DATA_DIR, value: /d/env}]`:                              "[/host/env]",
		`command: [etcd, "--data-dir=/d/$(A)"], env: [{name: A, value: a}]`:                         "[/host/a]",
		`command: [etcd, "--data-dir=/d/$(A)"], env: [{name: A, valueFrom: {fieldRef: {}}}]`:        "unknown",
		`command: [etcd, --data-dir=/d/ignored, --config-file=/d/config]`:                           "[/host/from-file]",
		`command: [etcd, --data-dir=/d/ignored], env: [{name: ETCD_CONFIG_FILE, value: /d/config}]`: "[/host/from-file]",
		`command: [etcd, --config-file=/d/bare], workingDir: /d`:                                    "[/host/a.etcd]",
		`command: [etcd, --data-dir=/d, --config-file=/d/missing]`:                                  "unknown",
		`command: [etcd, --config-file=/in/the/image]`:                                              "unknown",
		`command: [etcd]`:                 "unknown",
		`command: [etcd, --data-dir=/dd]`: "[the container's own /dd]",
		`image: "reg:5000/bitnami/etcd:3.5", env: [{name: ETCD_DATA_DIR, value: /d/data}]`:                 "[/host/data]",
		`image: rancher/hardened-etcd, args: [--config-file=/d/config]`:                                    "[/host/from-file]",
		`image: etcd, workingDir: /d`:                                                                      "unknown",
		`command: [sh, -ec, "mkdir -p /d/etcd && exec etcd --name x \\\n --data-dir '/d/a b' | tee /log"]`: "[/host/a b]",
		`command: [bash, -c, "export ETCD_DATA_DIR=/d/x; ionice -c2 etcd"]`:                                "[/host/x]",
		`command: [sh, -c, "etcd --data-dir $DIR"]`:                                                        "unknown",
		`command: [etcd-manager, --data-dir=/d]`:                                                           "unknown",
		`command: [backup, --data-dir=/x, /var/etcd]}, {volumeMounts: *m, command: [etcd, --data-dir=/d]`:  "[/host]",
		`command: [etcd, --data-dir=/d/a]}, {command: [etcd, --data-dir=/d/b]`:                             "unknown",
	} {
		manifest := "# a pod\nspec: {volumes: [{name: d, hostPath: {path: /host}}], containers: [{volumeMounts: &m [{name: d, mountPath: /d}], " + containers + "}]}"
		s, err := FromPod("the pod", []byte(manifest), host.read)
		if got := describe(s, err); got != want {
			t.Errorf("%s: got %s (%v), want %s", containers, got, err, want)
		}
	}
}

func TestAllSettings(t *testing.T) {
	const want = "{the pod a /host/db  [https://a:2380] [https://a:2379 https://b:2379] [http://a:2381] a=https://a:2380 existing {/host/ca /host/c /host/k   false} {/host/pca /host/pc /host/pk   false}"
	host := files{"/host/config": `{name: a, data-dir: /d/db, initial-advertise-peer-urls: "https://a:2380", advertise-client-urls: "https://a:2379,https://b:2379",
		listen-metrics-urls: "http://a:2381", initial-cluster: "a=https://a:2380", initial-cluster-state: existing, client-transport-security: {trusted-ca-file: /d/ca, cert-file: /d/c, key-file: /d/k},
		peer-transport-security: {trusted-ca-file: /d/pca, cert-file: /d/pc, key-file: /d/pk}}`}
	for _, flags := range []string{
		"--config-file /d/config",
		"--name a --data-dir /d/db --initial-advertise-peer-urls https://a:2380 --advertise-client-urls https://a:2379,https://b:2379 --initial-cluster a=https://a:2380 " +
			"--listen-metrics-urls http://a:2381 --initial-cluster-state existing --trusted-ca-file /d/ca --cert-file /d/c --key-file /d/k --peer-trusted-ca-file /d/pca --peer-cert-file /d/pc --peer-key-file /d/pk",
	} {
		manifest := `spec: {volumes: [{name: d, hostPath: {path: /host}}], containers: [{volumeMounts: [{name: d, mountPath: /d}], command: [sh, -c, "etcd ` + flags + `"]}]}`
		if s, err := FromPod("the pod", []byte(manifest), host.read); !strings.HasPrefix(fmt.Sprint(s), want) {
			t.Errorf("%s: got %v (%v), want %s", flags, s, err, want)
		}
	}
}

func TestFromUnit(t *testing.T) {
	const debian = "[Service]\nEnvironment=DAEMON_ARGS=\nEnvironment=ETCD_DATA_DIR=/var/lib/etcd/default\nEnvironmentFile=-/etc/default/%p\nExecStart=/usr/bin/etcd $DAEMON_ARGS\n"
	const k3s = "[Service]\nExecStart=/usr/local/bin/k3s \\\n    server \\\n\t'--cluster-init' \\\n"
	for name, c := range map[string]struct {
		unit, dropIn string
		host         files
		want         string
	}{
		"Debian":              {debian, "", nil, "[/var/lib/etcd/default]"},
		"its defaults file":   {debian, "", files{"/etc/default/etcd": "\uFEFFETCD_DATA_DIR=\"/srv/a b\"\r\n\r\n# ETCD_WAL_DIR=/no\r\n"}, "[/srv/a b]"},
		"its arguments":       {debian, "", files{"/etc/default/etcd": "DAEMON_ARGS='--wal-dir /wal'"}, "[/var/lib/etcd/default /wal]"},
		"a drop-in":           {debian, "[Service]\r\nExecStart=\r\nExecStart=-/opt/etcd --data-dir=%S/${X}\r\nEnvironment=X=x\r\n", nil, "[/var/lib/x]"},
		"a config file":       {debian, "[Service]\nEnvironment=ETCD_CONFIG_FILE=/c\nWorkingDirectory=/w", files{"/c": "name: m"}, "[/w/m.etcd]"},
		"a missing file":      {debian, "[Service]\nEnvironmentFile=/gone", nil, "unknown"},
		"a strange specifier": {debian, "[Service]\nEnvironment=ETCD_DATA_DIR=%h/etcd", nil, "unknown"},
		"a container":         {"[Service]\nExecStart=/usr/bin/docker run image /usr/local/bin/etcd --data-dir /d", "", nil, "unknown"},
		"k3s":                 {k3s, "", nil, "[/var/lib/rancher/k3s/server/db/etcd]"},
		"k3s with a flag":     {k3s + "'-d' /k\n", "", files{"/etc/rancher/k3s/config.yaml": "data-dir: /c"}, "[/k/server/db/etcd]"},
		"RKE2 with a config":  {"[Service]\nExecStart=/usr/bin/rke2 server", "", files{"/etc/rancher/rke2/config.yaml": "data-dir: /c"}, "[/c/server/db/etcd]"},
	} {
		dirs := Systemd{t.TempDir(), t.TempDir()}
		for path, text := range map[string]string{dirs[1] + "/etcd.service": c.unit, dirs[0] + "/etcd.service.d/a.conf": c.dropIn} {
			if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(text), 0o600)); err != nil {
				t.Fatal(err)
			}
		}
		s, err := dirs.FromUnit("etcd.service", c.host.read)
		if got := describe(s, err); got != c.want {
			t.Errorf("%s: got %s (%v), want %s", name, got, err, c.want)
		}
	}
}
