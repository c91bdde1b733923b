package rebuild

import (
	"archive/tar"
	"bytes"
	"os"
	"testing"
)

func FuzzUnpack(f *testing.F) {
	for _, h := range []tar.Header{{Name: "needed/etc/ca.key"}, {Name: "../outside"}, {Name: "/outside"}, {Name: "link", Typeflag: tar.TypeSymlink, Linkname: ".."}} {
		var archive bytes.Buffer
		w := tar.NewWriter(&archive)
		if h.Mode = 0o600; w.WriteHeader(&h) != nil || w.Close() != nil {
			f.Fatal("the seed cannot be packed")
		}
		f.Add(archive.Bytes())
	}
	f.Fuzz(func(t *testing.T, archive []byte) {
		dir := t.TempDir()
		names, err := Unpack(archive, dir+"/out")
		if beside, _ := os.ReadDir(dir); len(beside) != 1 {
			t.Fatalf("it has written outside: %v", beside)
		}
		for _, name := range names {
			if info, statErr := os.Lstat(dir + "/out/" + name); err == nil && (statErr != nil || !info.Mode().IsRegular()) {
				t.Fatalf("%q is no file: %v", name, statErr)
			}
		}
	})
}
