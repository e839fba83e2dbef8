// Package conformance is the suite that every store passes. It uses only the
// public API of package bus.
package conformance

import (
	"database/sql"
	"maps"
	"slices"
	"testing"

	"github.com/plugbus/plugbus/bus"
)

// Subject is a kind of store under test.
type Subject struct {
	// Durable turns on the cases about restarts, replicas and replay.
	Durable bool
	// New returns an empty backend that lasts until the test ends. Cases run in parallel.
	New func(t *testing.T) Backend
}

// Backend is one set of stored data.
type Backend struct {
	// DB is the database for Transact and Once. The suite makes its own tables in it.
	DB *sql.DB
	// Open returns a store on that data, as a newly started process would.
	Open func(t *testing.T) bus.Store
}

// Run runs every case that applies to the subject.
func Run(t *testing.T, subject Subject) {
	groups := map[string]map[string]func(*world){
		"AtLeastOnce":                atLeastOnce(),
		"Order":                      order(),
		"Isolation":                  isolation(),
		"RetryKeepsOrder":            retryKeepsOrder(),
		"BoundedMemory":              boundedMemory(),
		"FailedWorkPublishesNothing": failedWork(),
		"HandlersContextIsItsOwn":    handlersContext(),
		"AnyCallAnywhere":            anyCall(),
		"CleanStartAndStop":          startAndStop(),
		"Options":                    publishOptions(),
		"Operating":                  operating(),
		"DeadLetters":                deadLetters(),
		"Loops":                      loops(),
		"Payloads":                   payloads(),
	}
	if subject.Durable {
		groups["Restart"], groups["Change"] = restart(), change()
		groups["AppsOwnSavepoints"], groups["DropsElsewhere"] = ownSavepoints(), dropsElsewhere()
		groups["LoopsAcrossProcesses"] = loopsAcrossProcesses()
	}
	for _, group := range slices.Sorted(maps.Keys(groups)) {
		for _, name := range slices.Sorted(maps.Keys(groups[group])) {
			t.Run(group+"/"+name, func(t *testing.T) {
				t.Parallel()
				groups[group][name](newWorld(t, subject))
			})
		}
	}
}
