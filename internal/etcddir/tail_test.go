package etcddir

import (
	"os"
	"testing"

	"github.com/mountgate/mountgate/internal/raftlog"
)

// A power cut may lose any sector of the last write, wherever in its own sector that write begins.
func TestALostSectorOfTheLastWriteIsNoDamage(t *testing.T) {
	for earlier := 0; earlier < 512; earlier += 24 {
		whole := segment(t, 400+earlier, 2000)
		for sector := 1536; sector < 3072; sector += 512 {
			dir, torn := t.TempDir(), append([]byte{}, whole...)
			clear(torn[sector : sector+512])
			if err := os.WriteFile(dir+"/0000000000000000-0000000000000000.wal", torn, 0o600); err != nil {
				t.Fatal(err)
			}
			outline, err := Place{WAL: "."}.OutlineBelow(Top{Path: dir})
			if err != nil {
				t.Fatal(err)
			}
			if c, err := outline.Check(t.Context()); err != nil || c.Damage != "" || c.Position != (raftlog.Position{Term: 3, Index: 7}) {
				t.Fatalf("after %d bytes, with no sector at %d: %v, %q and %v", 400+earlier, sector, c.Position, c.Damage, err)
			}
		}
	}
}
