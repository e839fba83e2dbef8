// Package source reads an app's Go files, to find which module imports or calls
// which. The boundary check and the graph share it.
//
// It parses and does not compile, so it needs no go command, and sees the files
// for every platform. It opens them itself, because go test would otherwise
// reuse a cached result after they change.
package source
