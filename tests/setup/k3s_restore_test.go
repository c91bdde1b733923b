package setup

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	. "github.com/mountgate/mountgate/tests/testbed"
)

// k3sRestore is what k3s does for --cluster-reset-restore-path, with time for the daemon to see the member go.
const k3sRestore = `mv $DB/etcd $DB/etcd-old-$$
sleep 1
etcdutl snapshot restore "${3#*=}" --data-dir $DB/etcd --name a --initial-cluster a=$PEER --initial-advertise-peer-urls $PEER
cp $CONFIG $DB/etcd/config
touch $DB/reset-flag
`

func TestTheManualsStepsForK3s(t *testing.T) {
	setup, disk, dir := usualPlaces(t), NewDiskOfSize(t, 1<<30), Dir(t)
	installK3s(t)
	url, peerURL := fmt.Sprint("http://127.0.0.1:", Port()), fmt.Sprint("http://127.0.0.1:", Port())
	Write(t, dir+"/config", fmt.Sprintf(`{name: a, data-dir: %s/etcd, listen-peer-urls: %q, listen-client-urls: %q, advertise-client-urls: %[3]q,
initial-advertise-peer-urls: %[2]q, initial-cluster: "a=%[2]s", heartbeat-interval: 10, election-timeout: 100, log-level: error}`, k3sDB, peerURL, url))
	start := func() *Etcd {
		Run(t, Binary(), "host", "--once") // as the unit's drop-in does
		Write(t, k3sDB+"/etcd/config", Read(t, dir+"/config"))
		k3s := exec.Command("etcd", "--config-file", k3sDB+"/etcd/config")
		k3s.Args[0] = "k3s server"
		return ServeEtcd(t, k3s, url)
	}
	for name, script := range map[string]string{"k3s": k3sRestore, "systemctl": "", "mountgate": `[ $1 != accept ] || set -- "$@" --yes; exec ` + Binary() + ` "$@"`} {
		Write(t, filepath.Join(dir, name), "#!/bin/sh -e\n"+script)
		Must(t, os.Chmod(filepath.Join(dir, name), 0o755))
	}
	shell := func(script string) (string, error) {
		sh := exec.Command("sh", "-ec", script)
		sh.Env = append(os.Environ(), "PATH="+dir+":"+os.Getenv("PATH"), "DB="+k3sDB, "PEER="+peerURL, "CONFIG="+dir+"/config", "SNAPSHOT="+dir+"/snapshot")
		out, err := sh.CombinedOutput()
		return string(out), err
	}
	follow := func(title string) *Etcd {
		t.Helper()
		if out, err := shell(CommandsOf(t, "k3s.md", title)); err != nil {
			t.Fatalf("%s: %v\n%s", title, err, out)
		}
		k3s := start()
		Run(t, Binary(), "host", "--once")
		volumes, _, _ := strings.Cut(Run(t, Binary(), "status", "-o", "json"), `"events"`)
		Lacks(t, volumes, `"refusal"`, "MemberMissing", "MemberStale", "MemberForeign", "Rollback")
		return k3s
	}

	Contains(t, setup("--device", disk.Path), "Set up")
	daemon := Start(t, exec.Command(Binary(), "host", "--check-interval", "1s"))
	defer daemon.Kill()
	k3s := start()
	Must(t, k3s.Put("key", "kept"))
	k3s.Etcdctl(t, "snapshot", "save", dir+"/snapshot")
	Must(t, k3s.Put("key", "too late"))
	Run(t, Binary(), "host", "--once")
	k3s.Stop()
	k3s = follow("Restore the first server")
	k3s.Expect(t, "key", "kept")
	k3s.Stop()

	// Without the pause it fails halfway, and the same steps finish it.
	out, err := shell(`k3s server --cluster-reset --cluster-reset-restore-path="$SNAPSHOT"`)
	Equal(t, "a restore beside the gate has failed: "+out, err != nil && strings.Contains(out, "not permitted"), true)
	Write(t, dir+"/k3s", "#!/bin/sh -e\nmkdir -p $DB/etcd\n"+k3sRestore) // k3s first writes its name there
	k3s = follow("Restore the first server")
	k3s.Expect(t, "key", "kept")
	k3s.Stop()

	follow("Start a server empty").Expect(t, "key", "")
}
