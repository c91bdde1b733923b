package etcddir

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// Top is a directory that members lie below, and says where a link in it leads for etcd.
type Top struct {
	Path string
	// SeenAt is where etcd sees that directory on this host. It is "" for an etcd in a container
	// that we know nothing of, whose links are followed only while they stay below Path.
	SeenAt string
}

// Here is the top for an etcd that sees the files just as this process does.
var Here = Top{Path: "/", SeenAt: "/"}

// unseen stands for an unknown SeenAt. No link can name it.
const unseen = "/\x00"

// resolve returns the file that etcd opens for a path below the top, or why that is not known.
func (t Top) resolve(path string) (file, unknown string) {
	seenAt := t.SeenAt
	if seenAt == "" {
		seenAt = unseen
	}
	const maxLinks = 40
	at, rest, link := seenAt, strings.Split(path, "/"), ""
	// ofLinks is how many names at the front of rest are the targets of links.
	for links, ofLinks := 0, 0; len(rest) > 0; {
		next, isTarget := filepath.Join(at, rest[0]), ofLinks > 0
		rest, ofLinks, file = rest[1:], max(ofLinks-1, 0), next
		if below, _ := filepath.Rel(seenAt, next); filepath.IsLocal(below) {
			file = filepath.Join(t.Path, below)
		} else if t.SeenAt == "" {
			return "", fmt.Sprintf("%q is a link that leaves the volume", link)
		}
		target, err := os.Readlink(file)
		switch {
		case isTarget && gone(err), links == maxLinks:
			return "", fmt.Sprintf("%q is a link that leads nowhere", link)
		case err != nil:
			at = next
			continue
		case filepath.IsAbs(target):
			at = "/"
		}
		names := strings.Split(target, "/")
		rest, ofLinks, links, link = append(names, rest...), ofLinks+len(names), links+1, filepath.Base(next)
	}
	return file, ""
}
