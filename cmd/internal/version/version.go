// Package version tells which build of a command is running.
package version

import "runtime/debug"

// String returns the module's version as the go command recorded it: a release,
// a pseudo-version for a checkout, or "(devel)" if it recorded none.
func String() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}
