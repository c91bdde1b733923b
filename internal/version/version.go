// Package version names the running release.
package version

import "runtime/debug"

// stamped is set by the Makefile.
var stamped string

// String returns the release's name.
func String() string {
	if stamped != "" {
		return stamped
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "devel"
}
