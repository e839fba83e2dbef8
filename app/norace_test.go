//go:build !race

package app_test

const chaosRuns = 1000
