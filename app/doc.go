// Package app wires the sample shop: it puts the [Modules] on a bus, chooses the
// store, and mounts their routes. The command shop is its command line.
package app
