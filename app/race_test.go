//go:build race

package app_test

// The race detector slows SQLite down too much for the 1,000 runs of a plain test.
const chaosRuns = 50
