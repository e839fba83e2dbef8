// Package scaffold writes new apps and modules, and copies the shop's. It plans
// every file before it writes one, and takes them all back if a write fails.
package scaffold
