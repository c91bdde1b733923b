package host

import (
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	. "github.com/mountgate/mountgate/tests/testbed"
)

// A warning is true, stays while it holds, and has one name everywhere.

func TestWipeIsSeenHoweverSoonEtcdRestarts(t *testing.T) {
	eachFS(t, func(r rig) {
		Seed(r.t, r.warning().DataDir, "kept")
		r.Do("host", "--once")
		Must(r.t, os.RemoveAll(r.DataDir+"/member"))
		Seed(r.t, r.DataDir, "empty")
		for range 2 {
			r.Do("host", "--once")
			Equal(r.t, "it warns of a loss", WarnsOfLoss(r.Status()), true)
			r.Reboot()
		}
		r.Do("host", "--once")
		r.Do("adopt", "etcd-main")
		StartEtcd(r.t, r.DataDir)
		Equal(r.t, "it warns of a loss", WarnsOfLoss(r.Status()), false)
	})
}

func TestEtcdsOwnWorkIsNoWipe(t *testing.T) {
	r := oneFS(t)
	r.Args = []string{"--check-interval", "5ms"}
	r.Start()
	for range 2 {
		etcd := StartEtcd(t, r.DataDir, "--snapshot-count", "5")
		for i := range 20 {
			Must(t, etcd.Put(fmt.Sprint(i), "x"))
		}
		Run(t, "etcdctl", "--endpoints", etcd.URL, "defrag")
		Lacks(t, r.Says(), "MemberMissing", "MemberStale", "Rollback")
		etcd.Kill()
	}
	Lacks(t, r.Log(), "MemberMissing", "MemberStale", "Rollback", "pass failed")
}

func TestResetAndInitIsNoWipe(t *testing.T) {
	r := oneFS(t).warning()
	ca := r.Dir + "/pki/ca.crt"
	pod := strings.Replace(PodWith("v1", r.DataDir, "--data-dir=/var/lib/etcd", "--peer-trusted-ca-file=/pki/ca.crt"), "volumeMounts: [", "volumeMounts: [{name: pki, mountPath: /pki}, ", 1)
	pod = strings.Replace(pod, "volumes: [", "volumes: [{name: pki, hostPath: {path: "+r.Dir+"/pki}}, ", 1)
	cas := map[string]string{"first": NewPKI(t).Dir, "second": NewPKI(t).Dir}
	for _, c := range []struct {
		ca    string
		warns bool
	}{{"first", false}, {"second", false}, {"second", true}} {
		Write(t, ca, Read(t, cas[c.ca]+"/ca.crt"))
		r.Put(pod)
		etcd := StartEtcd(t, r.DataDir, "--peer-trusted-ca-file="+ca)
		r.Do("host", "--once")
		Equal(t, "a loss under the CA "+c.ca, WarnsOfLoss(r.Status()), c.warns)
		etcd.Kill()
		Run(t, "rm", "-r", r.Manifest, r.DataDir+"/member", ca)
		r.Do("host", "--once")
	}
}

func TestReplacedMemberEndsTheWarning(t *testing.T) {
	r := oneFS(t).warning()
	peer := func() string { return fmt.Sprint("http://127.0.0.1:", Port()) }
	leaderURL := peer()
	leader := StartEtcd(t, Dir(t), "--name=a", "--listen-peer-urls="+leaderURL, "--initial-advertise-peer-urls="+leaderURL, "--initial-cluster=a="+leaderURL, "--strict-reconfig-check=false")
	join := func() (*Process, string) {
		url := peer() // within one second, the same URL would give the removed member's id
		added := Run(t, "etcdctl", "--endpoints", leader.URL, "member", "add", "b", "--learner", "--peer-urls", url)
		cmd, _ := EtcdCommand(r.DataDir, "--name=b", "--listen-peer-urls="+url, "--initial-advertise-peer-urls="+url,
			"--initial-cluster=a="+leaderURL+",b="+url, "--initial-cluster-state=existing")
		learner, id := Start(t, cmd), strings.Fields(added)[1]
		Eventually(t, "the new member", func() error { return Expect(strings.Contains(r.Says(), "running; member "+id), true) })
		return learner, id
	}
	etcd, id := join()
	r.Do("host", "--once")
	etcd.Kill()
	Must(t, os.RemoveAll(r.DataDir+"/member"))
	Contains(t, r.Says(), "MemberMissing", id)
	Run(t, "etcdctl", "--endpoints", leader.URL, "member", "remove", id)
	join()
	Equal(t, "it warns of a loss", WarnsOfLoss(r.Status()), false)
}

func TestRollbackByOneCheckWhateverTheClock(t *testing.T) {
	t.Parallel()
	// A stamp from the future is what a clock that was set back leaves.
	for _, stamp := range []time.Time{time.Now(), time.Now().AddDate(1, 0, 0)} {
		r := newRig(t, "ext4")
		Must(t, unix.Setxattr(r.Staging, "trusted.mountgate.stamp", binary.BigEndian.AppendUint64(nil, uint64(stamp.UnixNano())), 0))
		r.Do("host", "--once")
		old := func() *Disk {
			Run(t, "fsfreeze", "-f", r.Staging)
			defer Run(t, "fsfreeze", "-u", r.Staging) // also on failure: a frozen filesystem outlives its mounts
			return r.disk.Clone()
		}()
		r.Do("host", "--once")
		r.Reboot()
		Link(t, old.Path, r.Device)
		for range 2 {
			r.Do("host", "--once")
			Contains(t, r.Says(), "Rollback")
			r.Reboot()
		}
		r.Do("adopt", "etcd-main")
		Lacks(t, r.Says(), "Rollback")
	}
}

func TestOneCauseEverywhere(t *testing.T) {
	t.Parallel()
	disk, address := NewFaultyDisk(t), fmt.Sprint("127.0.0.1:", Port())
	r := rig{t: t, Host: NewHost(t, disk.Disk)}
	r.Do("host", "--once")
	Contains(t, r.Says(), "etcd-main: open", "NoManifest")
	Lacks(t, r.Says(), "FAILED")

	r.Args = []string{"--check-interval", "20ms", "--metrics-address", address}
	r.Start()
	disk.Set(Slow)
	r.untilLogged("SlowDisk", 1)
	disk.Set(Healthy)
	HoldIn(t, r.DataDir)
	Must(t, os.Remove(r.Device))
	Shutdown(t, r.DataDir)
	r.untilLogged("The pass failed", 2)
	logged := regexp.MustCompile(`refused \((\w+)\)`).FindAllStringSubmatch(r.Log(), -1)
	Equal(t, "the journal", logged[len(logged)-1][1], "DeviceMissing")
	Equal(t, "status", r.Status().Refusal.Reason, "DeviceMissing")
	Contains(t, Scrape(t, address), `mountgate_volume_refusal{reason="DeviceMissing",volume="etcd-main"} 1`, `state="shut",volume="etcd-main"} 1`)
	Lacks(t, r.Says()+Scrape(t, address), "SlowDisk")
}

func TestFailedInspectionProvesNothing(t *testing.T) {
	r := oneFS(t)
	address := fmt.Sprint("127.0.0.1:", Port())
	r.Args = []string{"--check-interval", "50ms", "--metrics-address", address}
	r.Start()
	removals := r.removals()
	records, _ := filepath.Glob(r.StateDir + "/host/volumes/*.json")
	failures := func() float64 {
		return Metric(t, address, `mountgate_volume_warning{reason="CheckFailed",volume="etcd-main"}`) +
			Metric(t, address, `mountgate_volume_refusal{reason="GateFailed",volume="etcd-main"}`)
	}
	for _, path := range []string{r.Staging, records[0]} {
		logged := strings.Count(r.Log(), "could not be checked")
		heal := FailOpens(t, r.Process, path)
		Eventually(t, "the metric", func() error { return Expect(failures(), 1) })
		r.untilLogged("could not be checked", logged+1)
		Contains(t, r.Says(), "CheckFailed", "too many open files")
		heal()
		Eventually(t, "the retry", func() error { return Expect(failures(), 0) })
		Equal(t, "the warning stays", Warns(r.Status(), "CheckFailed"), false)
	}
	Equal(t, "removals", removals(), 0)
}

func TestFailedSearchIsNoAnswer(t *testing.T) {
	t.Parallel()
	disk := NewDisk(t)
	h := NewHost(t, disk)
	WriteMember(t, h.DataDir+"/default", "mine")
	disk.Untouched(func() {
		for _, command := range [][]string{{"host", "--once"}, {"adopt", "etcd-main"}} {
			out, _ := FailingOpens(h.Command(command...), h.DataDir+"/default").CombinedOutput()
			Contains(t, string(out), "could not be checked", "too many open files")
		}
	})
	Equal(t, "mounts and seals", len(MountsUnder(h.Dir))+len(SealedUnder(h.Dir)), 0)
}
