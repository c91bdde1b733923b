package history

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/mountgate/mountgate/internal/moment/summary"
	. "github.com/mountgate/mountgate/tests/testbed"
)

func TestABucketShowsNothingAndNeedsOnlyTheKey(t *testing.T) {
	t.Parallel()
	bucket := NewBucket(t)
	n := lone(t, bucket)
	n.put("canary-key-one", "canary-value-one")
	n.Backup()
	n.put("canary-key-two", "canary-value-two")
	n.untilIn(bucket.From())
	untilNewest(t, bucket.From(), "both snapshots", func(t summary.Timeline) bool { return t.Snapshots == 2 })
	for _, path := range FilesBelow(bucket.Dir, "") {
		Lacks(t, path+Read(t, path), "canary", "\x28\xb5\x2f\xfd") // nor the start of a frame of zstd
		Equal(t, path+" is encrypted", strings.HasPrefix(Read(t, path), "age-encryption.org/v1\n"), true)
	}

	n.untilWarns("HistoryKeyUnproved")
	wrong, _ := NewKey(t)
	n.Fails("history verify --from remote", "--identity")
	n.Fails("history verify --from remote --identity "+wrong, "does not open")
	n.Fails("history verify --from remote --identity "+n.Config, "age-keygen")
	Equal(t, "it still warns", Warns(n.Status(), "HistoryKeyUnproved"), true)
	typed := Dir(t) + "/key.txt"
	Write(t, typed, "\ufeff"+strings.ReplaceAll(strings.ToLower(Read(t, bucket.Identity)), "\n", " \r\n\r\n"))
	out := n.Do("history", "verify", "--from", "remote", "--identity", typed)
	Contains(t, out, "was restored", bucket.Recipient)
	Lacks(t, out, "ignores If-None-Match")
	n.untilNoWarning("HistoryKeyUnproved")
	bucket.Set(Overwrites)
	Contains(t, n.Do("history", "verify", "--from", "remote", "--identity", typed), "ignores If-None-Match")

	byHand, snapshots := exec.Command("sh", "-ec", CommandsOf(t, "history.md", "Without mountgate")), FilesBelow(bucket.Dir, "snapshot-")
	byHand.Dir, byHand.Env = Dir(t), append(os.Environ(), "KEY="+bucket.Identity, "SNAPSHOT="+snapshots[len(snapshots)-1])
	if out, err := byHand.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	StartEtcd(t, byHand.Dir+"/restored").Expect(t, "canary-key-one", "canary-value-one")
}

func TestABucketWithObjectLock(t *testing.T) {
	t.Parallel()
	bucket := NewBucketAt(t, "127.0.0.1", true)
	n := lone(t, bucket)
	for i := range 12 { // enough for an upload in parts
		Must(t, n.Put(fmt.Sprint("noise/", i), Run(t, "sh", "-c", "head -c 750000 /dev/urandom | base64 -w0")))
	}
	n.Backup()
	n.put("key", "locked")
	n.untilIn(bucket.From())
	untilNewest(t, bucket.From(), "both snapshots", func(t summary.Timeline) bool { return t.Snapshots == 2 })
	n.Do("history", "verify", "--from", "remote", "--identity", bucket.Identity)
	serve(t, export(t, bucket.From())).Expect(t, "key", "locked")
	Equal(t, "a warning", Warns(n.Status(), "HistoryRemoteFailed"), false)
}

func TestABadBucketIsNamedAndCaughtUpWith(t *testing.T) {
	t.Parallel()
	for fault, says := range map[BucketFault]string{Away: "cannot be reached", Full: "is full", Silent: "has not answered", AllExists: "does not have it", Forgets: "does not give it back"} {
		t.Run(string(fault), func(t *testing.T) {
			t.Parallel()
			bucket := NewBucket(t)
			n := lone(t, bucket)
			untilProved(t, bucket.From())
			bucket.Set(fault)
			n.put("key", "meanwhile")
			n.untilWarns("HistoryRemoteFailed", says)
			n.put("key", "later")
			Equal(t, "the gate lets etcd start", n.CanStart(), true)
			bucket.Set(Serving)
			Equal(t, "the gaps", n.untilIn(bucket.From()).Gaps(), 0)
			n.untilNoWarning("HistoryRemoteFailed")
			serve(t, export(t, bucket.From(), "--at", "4")).Expect(t, "key", "meanwhile")
		})
	}
}

func TestWhatIsWrongWithAnAddress(t *testing.T) {
	t.Parallel()
	bucket, wrong := NewBucket(t), Dir(t)+"/credentials"
	Write(t, wrong, "[default]\naws_access_key_id = testkey\naws_secret_access_key = other\n")
	list := func(flags ...string) []string {
		return slices.Concat([]string{"history", "list"}, bucket.From(), flags)
	}
	fails(t, list("--from", "s3://no-such-bucket"), "create the bucket")
	fails(t, list("--credentials-file", wrong), "check the credentials")
	fails(t, list("--credentials-file", bucket.Identity), "has no credentials")
	fails(t, list("--from", "https://example.invalid/bucket"), "s3://BUCKET/PREFIX")
	fails(t, []string{"history", "list", "--from", bucket.URL, "--endpoint", bucket.Endpoint}, "no credentials for S3")
	fails(t, []string{"history", "list", "--from", filepath.Dir(wrong) + "/none"}, "cannot be listed")
	fails(t, with(bucket.From(), "history", "verify"), "nothing to restore")
	Write(t, wrong, "\ufeff# ours\r\n[default]\r\n\r\nAWS_ACCESS_KEY_ID=testkey \r\naws_secret_access_key = testsecret\r\n")
	Contains(t, must[string](t)(mountgate(list("--credentials-file", wrong)...)), "0 timelines")
}

func TestTheNextLeadersNodeContinuesTheBucketsTimeline(t *testing.T) {
	t.Parallel()
	bucket := NewBucket(t)
	q, nodes := cluster(t, QuorumOptions{}, bucket)
	first := untilProved(t, bucket.From())
	w := q.StartWriter()
	w.UntilMore(t)
	leader := slices.IndexFunc(nodes, func(n node) bool { return n.Standing(t).Leader == n.Standing(t).Header.MemberID })
	nodes[leader].PowerOff()
	w.UntilMore(t)
	w.Stop()
	now := nodes[(leader+1)%3].untilIn(bucket.From())
	Equal(t, "the timeline", now.ID, first.ID)
	Equal(t, "its gaps", now.Gaps(), 0)
	w.FindAllIn(t, "the export", serve(t, export(t, bucket.From())).Keys)
}

func TestARemoteDirectory(t *testing.T) {
	t.Parallel()
	n, remote := lone(t, nil), Dir(t)
	identity, recipient := NewKey(t)
	n.Kill()
	n.schedule(nil, fmt.Sprintf(", remote: {url: %s/share, recipients: %s}", remote, recipient))
	n.Start()
	n.put("key", "canary")
	n.untilWarns("HistoryRemoteFailed", "no such file")
	Must(t, os.Mkdir(remote+"/share", 0o700))
	from := []string{"--from", remote + "/share", "--identity", identity}
	n.untilIn(from)
	serve(t, export(t, from)).Expect(t, "key", "canary")
}

func TestAKeyThatWasWrongIsReplaced(t *testing.T) {
	t.Parallel()
	bucket := NewBucket(t)
	n := lone(t, bucket)
	untilProved(t, bucket.From())
	n.Kill()
	bucket.Identity, bucket.Recipient = NewKey(t)
	n.schedule(bucket, "")
	n.Start()
	untilNewest(t, bucket.From(), "a snapshot for the new key", func(t summary.Timeline) bool { return t.Snapshots == 2 })
	n.Fails("history verify --from remote --identity "+bucket.Identity, "restores this store", "for another key")
	n.untilNoWarning("HistoryKeyUnproved")
	serve(t, export(t, bucket.From())).Expect(t, "key", "first")
}

func TestASecondKeyGetsASnapshotAndAWarning(t *testing.T) {
	t.Parallel()
	bucket := NewBucket(t)
	n := lone(t, bucket)
	untilProved(t, bucket.From())
	n.Do("history", "verify", "--from", "remote", "--identity", bucket.Identity)
	n.put("key", "for the first key")
	n.untilIn(bucket.From())
	n.Kill()
	identity, second := NewKey(t)
	bucket.Recipient += ", " + second
	n.schedule(bucket, "")
	n.Start()
	n.untilWarns("HistoryKeyUnproved", second)
	untilNewest(t, bucket.From(), "a snapshot for both keys", func(t summary.Timeline) bool { return t.Snapshots == 2 })
	n.put("key", "for both")
	n.untilIn(bucket.From())
	serve(t, export(t, bucket.From(), "--identity", identity)).Expect(t, "key", "for both")
	n.Do("history", "verify", "--from", "remote", "--identity", bucket.Identity)
}

func TestADamagedFileOfTheDirectoryHoldsNoLaterChangeBack(t *testing.T) {
	t.Parallel()
	bucket := NewBucket(t)
	n := lone(t, bucket)
	untilProved(t, bucket.From())
	bucket.Set(Away)
	n.put("key", "damaged")
	flip(t, FilesBelow(n.backups, "changes-")[0], -8)
	n.put("key", "behind it")
	bucket.Set(Serving)
	n.untilIn(bucket.From())
	n.put("key", "later")
	Equal(t, "the gaps", n.untilIn(bucket.From()).Gaps(), 1)
	serve(t, export(t, bucket.From())).Expect(t, "key", "later")
}
