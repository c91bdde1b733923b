package kmount

import (
	"fmt"
	"strings"

	"golang.org/x/sys/unix"
)

// Options are mount flags, sorted into what the kernel applies to one mount
// and what it applies to the whole filesystem.
type Options struct {
	set, clear uint64
	filesystem []option
}

type option struct {
	key, value string
	hasValue   bool
}

const maxFlags, maxFlagLength = 64, 255 // the kernel takes no longer value

var mountAttrs = map[string]struct{ set, clear uint64 }{
	"ro":          {set: unix.MOUNT_ATTR_RDONLY},
	"rw":          {clear: unix.MOUNT_ATTR_RDONLY},
	"nosuid":      {set: unix.MOUNT_ATTR_NOSUID},
	"suid":        {clear: unix.MOUNT_ATTR_NOSUID},
	"nodev":       {set: unix.MOUNT_ATTR_NODEV},
	"dev":         {clear: unix.MOUNT_ATTR_NODEV},
	"noexec":      {set: unix.MOUNT_ATTR_NOEXEC},
	"exec":        {clear: unix.MOUNT_ATTR_NOEXEC},
	"nodiratime":  {set: unix.MOUNT_ATTR_NODIRATIME},
	"diratime":    {clear: unix.MOUNT_ATTR_NODIRATIME},
	"nosymfollow": {set: unix.MOUNT_ATTR_NOSYMFOLLOW},
	"noatime":     {set: unix.MOUNT_ATTR_NOATIME, clear: unix.MOUNT_ATTR__ATIME},
	"strictatime": {set: unix.MOUNT_ATTR_STRICTATIME, clear: unix.MOUNT_ATTR__ATIME},
	"relatime":    {clear: unix.MOUNT_ATTR__ATIME},
	"atime":       {clear: unix.MOUNT_ATTR__ATIME},
	// These mean something only in fstab.
	"": {}, "defaults": {}, "auto": {}, "noauto": {}, "nofail": {}, "_netdev": {}, "nouser": {},
}

// forbidden flags would mount something else than the verified device, or
// hide the writes that its journal still holds.
var forbidden = map[string]bool{
	"source": true, "bind": true, "rbind": true, "move": true, "remount": true, "loop": true,
	"journal_dev": true, "journal_path": true, "logdev": true, "rtdev": true, "sb": true,
	"noload": true, "norecovery": true,
}

// ParseOptions reads mount flags. Its errors show no flag's value, which may be secret.
func ParseOptions(flags []string) (Options, error) {
	var o Options
	if len(flags) > maxFlags {
		return o, fmt.Errorf("%d mount flags are more than the limit of %d", len(flags), maxFlags)
	}
	for i, flag := range flags {
		if len(flag) > maxFlagLength || strings.ContainsRune(flag, 0) {
			return o, fmt.Errorf("mount flag %d is longer than %d bytes or holds a NUL", i+1, maxFlagLength)
		}
		for _, word := range splitOutsideContext(flag) {
			key, value, hasValue := strings.Cut(strings.TrimSpace(word), "=")
			key = strings.ToLower(key)
			attr, isAttr := mountAttrs[key]
			switch {
			case forbidden[key]:
				return o, fmt.Errorf("mount flag %q would bypass the gate's checks; remove it", key)
			case isAttr && !hasValue:
				o.set = o.set&^attr.clear | attr.set
				o.clear |= attr.clear
			case !strings.HasPrefix(key, "x-"):
				o.filesystem = append(o.filesystem, option{key, strings.Trim(value, `"`), hasValue})
			}
		}
	}
	return o, nil
}

// splitOutsideContext accepts "noatime,nodev" as two flags, as mount(8) does.
// An SELinux context has commas of its own and is never split.
func splitOutsideContext(flag string) []string {
	if strings.Contains(flag, "context=") {
		return []string{flag}
	}
	return strings.Split(flag, ",")
}

// ReadOnly reports whether the flags ask for a read-only mount.
func (o Options) ReadOnly() bool { return o.set&unix.MOUNT_ATTR_RDONLY != 0 }

// WithReadOnly returns the options, read-only if they were or if readOnly is set.
func (o Options) WithReadOnly(readOnly bool) Options {
	if readOnly {
		o.set |= unix.MOUNT_ATTR_RDONLY
	}
	return o
}
