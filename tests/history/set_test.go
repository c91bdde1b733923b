package history

import (
	"fmt"
	"strings"
	"testing"

	"github.com/mountgate/mountgate/internal/moment/summary"
	"github.com/mountgate/mountgate/internal/statefulset"
	. "github.com/mountgate/mountgate/tests/testbed"
)

func TestAStatefulSetKeepsItsHistory(t *testing.T) {
	bucket, s := NewBucket(t), NewSet(t)
	s.Env = []string{"AWS_ACCESS_KEY_ID=" + AccessKey, "AWS_SECRET_ACCESS_KEY=" + SecretKey}
	s.Flags = []string{"--backup-every=1h", "--remote-url=" + bucket.URL, "--remote-endpoint=" + bucket.Endpoint, "--remote-recipient=" + bucket.Recipient}
	t.Parallel()
	p := s.Scale(3).UntilWhole(nil).Pods[1]
	own := []string{"--socket", p.Socket}
	untilProved(t, own)
	untilNewest(t, bucket.From(), "the first snapshot", func(t summary.Timeline) bool { return len(t.Spans) > 0 })
	Must(t, p.Put("key", "good"))
	good := p.Standing(t).Header.Revision
	p.Etcdctl(t, "del", "key")
	must[string](t)(mountgate(with(own, "undelete", "etcd", "--prefix", "key", "--yes")...))
	p.Expect(t, "key", "good")
	Must(t, p.Put("key", "bad"))
	untilNewest(t, bucket.From(), "the last write", func(t summary.Timeline) bool { return t.Window().Last == good+3 })
	Eventually(t, "the metrics", func() error {
		return Expect(HasSeries(p.Gate(), `mountgate_history_gaps{claim="data-etcd-1",namespace="default",store="local",volume="etcd-1"} 0`), true)
	})

	name := statefulset.ExportName(p.Name, true)
	Run(t, "cp", export(t, bucket.From(), "--at", fmt.Sprint(good), "--compact"), p.BackupDir+"/"+name)
	Run(t, "chown", "--reference", p.BackupDir, p.BackupDir+"/"+name)
	plan := must[statefulset.Plan](t)(Call[statefulset.Plan](p, statefulset.CallPreview, statefulset.Restore{Snapshot: name, Source: "A moment"}))
	s.Ask(plan.Restore)
	s.UntilRestored(plan.Restore)
	s.Pods[0].Expect(t, "key", "good")
	untilNewest(t, bucket.From(), "the new timeline", func(t summary.Timeline) bool { return t.Cluster == plan.Restore.ClusterID && len(t.Spans) > 0 })
	plan.Restore.Done = true
	s.Ask(plan.Restore)
	must[struct{}](t)(Call[struct{}](p, statefulset.CallDiscard, name))
	Equal(t, "the export is left", strings.Contains(Names(t, p.BackupDir), name), false)
}
