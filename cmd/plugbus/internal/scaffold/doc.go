// Package scaffold writes new apps and modules. It plans every file before it
// writes one, and takes them all back if a write fails.
package scaffold
