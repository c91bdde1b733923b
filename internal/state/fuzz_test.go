package state

import (
	"bytes"
	"encoding/json"
	"errors"
	"testing"
)

func FuzzRecord(f *testing.F) {
	f.Add([]byte(`{"version":1,"id":"a","sawData":true,"fsUUID":"6dba0b33-5e0f-4b3e-9c53-0d1c1f0f6a7e","seen":"2026-01-02T03:04:05Z",` +
		`"staging":{"path":"/s","device":1792},"targets":[{"path":"/t"}]}`))
	f.Add([]byte(`{"version":2}`))
	f.Fuzz(func(t *testing.T, b []byte) {
		var first, second Record
		if err := Decode(b, &first); err != nil {
			if errors.Is(err, ErrDamaged) == errors.Is(err, ErrNewer) {
				t.Fatalf("neither damaged nor newer: %v", err)
			}
			return
		}
		saved, err := json.Marshal(first)
		if err != nil {
			return // a time zone that Go reads and does not write
		}
		if err := Decode(saved, &second); err != nil {
			t.Fatal(err)
		}
		if again, _ := json.Marshal(second); !bytes.Equal(saved, again) {
			t.Fatalf("%s became %s", saved, again)
		}
	})
}
