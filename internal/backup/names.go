package backup

import (
	"crypto/sha256"
	"fmt"
	"path/filepath"
	"regexp"
	"strconv"
	"time"
)

// A backup's name says all that a node needs to know of it, so the directory describes itself:
//
//	VOLUME-NODE-TIME-cluster-ID[-doubtful-WHY]-revN.db

// TimeInNames is the layout of TIME.
const TimeInNames = "20060102T150405.000Z"

// The first files had neither cluster nor doubt.
var backupName = regexp.MustCompile(`^(.+)-([0-9a-f]{8})-(\d{8}T\d{6}\.\d{3}Z)(?:-cluster-([0-9a-f]{1,16}))?(?:-doubtful-([a-z-]{1,32}))?-rev(\d{1,19})\.db$`)

// backupNode tells this node's files from those of others that share the directory. A rebuilt node gets the same.
func backupNode(identity, memberName string) string {
	return fmt.Sprintf("%.4x", sha256.Sum256([]byte(identity+" "+memberName)))
}

func (b Backup) fileName(volume, node string) string {
	name := fmt.Sprintf("%s-%s-%s", volume, node, b.Time.Format(TimeInNames))
	if id, err := strconv.ParseUint(b.Cluster, 16, 64); err == nil { // a peer port may have named it
		name += fmt.Sprintf("-cluster-%x", id)
	}
	if !b.isGood() {
		name += "-doubtful-" + string(b.Doubt)
	}
	return fmt.Sprintf("%s-rev%d.db", name, b.Revision)
}

// HistorySuffix ends the name of a HistoryFolder.
const HistorySuffix = ".history"

// HistoryFolder is where a node's timelines lie in a directory of backups. The name of each ends in its cluster's id.
func HistoryFolder(volume, node string) string { return volume + "-" + node + HistorySuffix }

// ParseName returns what a path says of a backup, and the volume and node that have saved it. Those are "" for any other file.
func ParseName(path string) (b Backup, volume, node string) {
	part := backupName.FindStringSubmatch(filepath.Base(path))
	if part == nil {
		return b, "", ""
	}
	made, timeErr := time.Parse(TimeInNames, part[3])
	revision, revisionErr := strconv.ParseInt(part[6], 10, 64)
	if timeErr != nil || revisionErr != nil {
		return b, "", ""
	}
	return Backup{Path: path, Time: made, Revision: revision, Cluster: part[4], Doubt: Doubt(part[5])}, part[1], part[2]
}
