package channel

import (
	"os"
	"sync"
	"testing"
)

func TestTwoAnswerAtOnce(t *testing.T) {
	path := t.TempDir()
	dir, err := os.OpenRoot(path)
	if err != nil {
		t.Fatal(err)
	}
	defer dir.Close()
	var both sync.WaitGroup
	for range 2 {
		both.Go(func() {
			for range 300 {
				if err := write(dir, replyFile, Reply{ID: "1"}); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	both.Wait()
	files, _ := os.ReadDir(path)
	if reply, err := read[Reply](dir, replyFile); reply.ID != "1" || len(files) != 1 {
		t.Errorf("the reply is %+v (%v), among %v", reply, err, files)
	}
}
