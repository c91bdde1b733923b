package mounter

import (
	"errors"
	"strings"
	"testing"

	"github.com/google/uuid"
	"pgregory.net/rapid"

	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/linux/blockdev"
	"github.com/mountgate/mountgate/internal/linux/filesystem"
	"github.com/mountgate/mountgate/internal/state"
	_ "github.com/mountgate/mountgate/tests/seeded"
)

var (
	mine, successor = Volume{ID: "a"}.newUUID(), Volume{ID: "a"}.newUUID()
	theirs          = Volume{ID: "b"}.newUUID()
	foreign         = uuid.MustParse("6dba0b33-5e0f-4b3e-9c53-0d1c1f0f6a7e")
)

func holding(id uuid.UUID, serial string) diskFacts {
	return diskFacts{serial: serial, super: &filesystem.Superblock{Type: filesystem.Ext4, UUID: id}}
}

func TestWhoseDisk(t *testing.T) {
	plain, cloud := Volume{ID: "a"}, Volume{ID: "a", Serials: []string{"vol0a"}}
	declared := Volume{ID: "a", Params: Params{FSUUID: foreign}}
	for name, c := range map[string]struct {
		v    Volume
		rec  state.Disk
		disk diskFacts
		want Reason
	}{
		"its own, with no record":         {plain, state.Disk{}, holding(mine, ""), ""},
		"another volume's":                {plain, state.Disk{}, holding(theirs, ""), WrongDisk},
		"its predecessor":                 {plain, state.Disk{FSUUID: successor}, holding(mine, ""), WrongDisk},
		"recorded under an old identity":  {plain, state.Disk{FSUUID: theirs}, holding(theirs, ""), ""},
		"declared":                        {declared, state.Disk{FSUUID: mine}, holding(foreign, ""), ""},
		"its own, but not as declared":    {declared, state.Disk{}, holding(mine, ""), WrongDisk},
		"adopted over a declaration":      {declared, state.Disk{FSUUID: theirs, Adopted: true}, holding(theirs, ""), ""},
		"a serial that nobody expects":    {plain, state.Disk{}, holding(foreign, "a"), WrongDisk},
		"named by its serial":             {cloud, state.Disk{}, holding(foreign, "VOL0A"), ""},
		"a restored snapshot":             {cloud, state.Disk{}, holding(theirs, "vol0a"), ""},
		"right serial, reformatted since": {cloud, state.Disk{FSUUID: mine}, holding(foreign, "vol0a"), WrongDisk},
		"another serial":                  {cloud, state.Disk{FSUUID: mine}, holding(mine, "vol0b"), WrongDisk},
		"no serial, its own":              {cloud, state.Disk{}, holding(mine, ""), ""},
		"no serial, foreign":              {cloud, state.Disk{}, holding(foreign, ""), WrongDisk},
	} {
		var got Reason
		if _, refusal := decideDisk(c.v, c.rec, c.disk); refusal != nil {
			got = refusal.Reason
		}
		if got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestWhichDirectory(t *testing.T) {
	in := func(path string) etcddir.Members { return etcddir.Members{{Path: path}} }
	asking := func(subdir string) Volume { return Volume{Params: Params{Subdir: subdir}} }
	const refused = ""
	for name, c := range map[string]struct {
		v    Volume
		disk layoutFacts
		want string
	}{
		"formatted just now":             {Volume{}, layoutFacts{fresh: true}, "data"},
		"the disk's own choice":          {Volume{}, layoutFacts{stored: "x"}, "x"},
		"another's, with a member":       {Volume{}, layoutFacts{members: in(".")}, "."},
		"another's, with a nested one":   {Volume{}, layoutFacts{members: in("data")}, refused},
		"a nested one, shown whole":      {asking("."), layoutFacts{members: in("data")}, "."},
		"a typo":                         {asking("date"), layoutFacts{stored: "data", members: in("data")}, refused},
		"another directory, none to see": {asking("x"), layoutFacts{stored: "data"}, "x"},
		"a host volume's root":           {Volume{Layout: LayoutSubdir}, layoutFacts{members: in(".")}, refused},
	} {
		if got, refusal := decideSubdir(c.v, state.Disk{}, c.disk); got != c.want || (refusal != nil) != (c.want == refused) {
			t.Errorf("%s: got %q and %v, want %q", name, got, refusal, c.want)
		}
	}
}

func drawCase(t *rapid.T) (v Volume, rec state.Disk, d diskFacts) {
	id := func(label string) uuid.UUID {
		return rapid.SampledFrom([]uuid.UUID{mine, successor, theirs, foreign}).Draw(t, label)
	}
	rarely := func(label string) bool { return rapid.IntRange(0, 3).Draw(t, label) == 3 }
	v = Volume{ID: "a", ReadOnly: rarely("read-only")}
	v.Format = rapid.SampledFrom([]FormatPolicy{"", FormatBlank, FormatUnrecognized, FormatNever}).Draw(t, "policy")
	if rarely("declared") {
		v.FSUUID = id("declared UUID")
	}
	if rarely("cloud") {
		v.Serials = []string{"s"}
	}
	if rarely("saw data") {
		rec = state.Disk{SawData: true, FSUUID: id("recorded")}
	} else if rapid.Bool().Draw(t, "intent") {
		rec.Intent = &state.Intent{FSUUID: mine, Fingerprint: "x"}
	}
	d.serial = rapid.SampledFrom([]string{"", "s", "t"}).Draw(t, "serial")
	d.fingerprint = rapid.SampledFrom([]string{"x", "y"}).Draw(t, "fingerprint")
	d.use = rapid.SampledFrom([]blockdev.Use{blockdev.Free, blockdev.Mounted, blockdev.Claimed}).Draw(t, "use")
	if rapid.Bool().Draw(t, "superblock") {
		d.super = &filesystem.Superblock{Type: filesystem.XFS, UUID: id("found"), Unfinished: rarely("unfinished")}
	} else if d.survey.Zero = rapid.Bool().Draw(t, "zero"); !d.survey.Zero {
		if rapid.Bool().Draw(t, "spare") {
			d.survey.Spare = &filesystem.Spare{Kind: filesystem.Ext4, BlockSize: 4096, UUID: id("spare UUID"), Unused: rapid.Bool().Draw(t, "unused")}
		}
		d.signature = rapid.SampledFrom([]string{"", "swap"}).Draw(t, "signature")
	}
	return v, rec, d
}

func TestNothingOfValueIsFormatted(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		v, rec, d := drawCase(t)
		format, refusal := decideDisk(v, rec, d)
		if refusal != nil && (format || refusal.Found == "" || refusal.Next == "") {
			t.Fatalf("a refusal that formats, or does not explain itself: %+v", refusal)
		}
		ourTrace := func(id uuid.UUID) bool { return rec.Intent != nil && id == rec.Intent.FSUUID }
		for why, precious := range map[string]bool{
			"the volume has held data": rec.SawData || v.FSUUID != uuid.Nil,
			"it is forbidden":          v.ReadOnly || v.Format == FormatNever,
			"the device is in use":     d.use != blockdev.Free,
			"the serial is another's":  len(v.Serials) > 0 && d.serial == "t",
			"it has a signature":       d.signature != "",
			"it has a filesystem":      d.super != nil && (!d.super.Unfinished || !ourTrace(d.super.UUID)),
			"it has a spare header":    d.survey.Spare != nil && (!d.survey.Spare.Unused || !ourTrace(d.survey.Spare.UUID)),
			"it is not zero":           !d.survey.Zero && rec.Intent == nil && v.Format != FormatUnrecognized,
		} {
			if format && precious {
				t.Fatalf("formats although %s", why)
			}
		}
	})
}

func TestOwnDiskIsNeverRefused(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		v, rec, d := drawCase(t)
		v.FSUUID, d.super, d.serial = uuid.Nil, &filesystem.Superblock{UUID: mine}, ""
		if d.use == blockdev.Claimed || rec.FSUUID != mine && rec.FSUUID != uuid.Nil {
			return
		}
		if format, refusal := decideDisk(v, rec, d); format || refusal != nil {
			t.Fatalf("format %t, refusal %v", format, refusal)
		}
	})
}

func TestUUIDNamesOnlyItsVolume(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		a, b := Volume{ID: rapid.String().Draw(t, "a")}, Volume{ID: rapid.String().Draw(t, "b")}
		id := a.newUUID()
		if !a.Made(id) || b.Made(id) != (a.ID == b.ID) || id == a.newUUID() || id.Variant() != uuid.RFC4122 {
			t.Fatalf("UUID %s", id)
		}
	})
}

func TestParseParams(t *testing.T) {
	p, rest, err := ParseParams(map[string]string{
		"FSTYPE": "XFS", "Format": " Never ", "fsuuid": strings.ToUpper(foreign.String()), "subdir": "Etcd/", "owner": "1:2", "x": "y",
	})
	want := Params{FSType: "xfs", Format: FormatNever, FSUUID: foreign, Subdir: "Etcd", Owner: p.Owner}
	if err != nil || p != want || *p.Owner != (Owner{1, 2}) || len(rest) != 1 {
		t.Errorf("got %+v, %v, %v", p, rest, err)
	}
	for _, bad := range []map[string]string{
		{"fsType": "xfs", "fstype": "ext4"}, {"owner": "1"}, {"owner": "-1:0"}, {"subdir": "/x"}, {"subdir": strings.Repeat("x", 256)},
	} {
		if _, _, err := ParseParams(bad); !errors.Is(err, ErrInvalid) {
			t.Errorf("%v: got %v", bad, err)
		}
	}
}
