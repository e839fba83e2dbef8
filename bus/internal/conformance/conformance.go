// Package conformance is the suite that every store passes, and the fake bus too.
// It uses only the public API of package bus, but for what only the console asks of a store.
package conformance

import (
	"database/sql"
	"io"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
)

// Subject is a kind of store under test.
type Subject struct {
	// Durable turns on the cases about restarts, replicas and replay.
	Durable bool
	// New returns an empty backend that lasts until the test ends. Cases run in parallel.
	New func(t *testing.T) Backend
	// Skip gives the reason for each case that is not to run, by "Group/Case".
	Skip map[string]string
}

// Backend is one set of stored data.
type Backend struct {
	// DB is the database for Transact and Once. The suite makes its own tables in it.
	DB *sql.DB
	// Open returns a store on that data, as a newly started process would.
	Open func(t *testing.T) bus.Store
	// OpenFake, if set, replaces Open. It returns a new fake whose bus logs to log.
	OpenFake func(t *testing.T, log io.Writer) Fake
}

// Run runs every case that applies to the subject.
func Run(t *testing.T, subject Subject) {
	groups := map[string]map[string]func(*world){
		"AtLeastOnce":                atLeastOnce(),
		"Order":                      order(),
		"Isolation":                  isolation(),
		"RetryKeepsOrder":            retryKeepsOrder(),
		"WaitingRetries":             waitingRetries(),
		"BoundedMemory":              boundedMemory(),
		"FailedWorkPublishesNothing": failedWork(),
		"JoinedTransactions":         joinedTransactions(),
		"HandlersContextIsItsOwn":    handlersContext(),
		"AnyCallAnywhere":            anyCall(),
		"CleanStartAndStop":          startAndStop(),
		"Options":                    publishOptions(),
		"Timers":                     timers(),
		"PerProcess":                 perProcess(),
		"Operating":                  operating(),
		"DeadLetters":                deadLetters(),
		"Loops":                      loops(),
		"Payloads":                   payloads(),
		"Upgrades":                   upgrades(),
		"Encodings":                  encodings(),
		"Readiness":                  readiness(),
		"SharedTransactions":         withOneAndSeveralWorkers(subject.Durable, sharedTransactions()),
		"Batches":                    withOneAndSeveralWorkers(subject.Durable, batches()),
		"SwitchedOff":                switchedOff(subject.Durable),
	}
	if subject.Durable {
		groups["Restart"], groups["Change"] = restart(), change()
		groups["AppsOwnSavepoints"], groups["DropsElsewhere"] = ownSavepoints(), dropsElsewhere()
		groups["LoopsAcrossProcesses"] = loopsAcrossProcesses()
		groups["WaitingAcrossProcesses"] = waitingAcrossProcesses()
		groups["TimersAcrossProcesses"] = timersAcrossProcesses()
		groups["PerProcessAcrossProcesses"] = perProcessAcrossProcesses()
		groups["ReplayedGroups"] = replayedGroups()
		groups["Fates"], groups["Lookups"] = fates(), lookups()
		groups["UpgradesAcrossDeploys"] = upgradesAcrossDeploys()
	}
	for skipped := range subject.Skip {
		group, name, _ := strings.Cut(skipped, "/")
		require.NotNil(t, groups[group][name], "Subject.Skip names %q, which is no case; correct or remove it", skipped)
	}
	for _, group := range slices.Sorted(maps.Keys(groups)) {
		for _, name := range slices.Sorted(maps.Keys(groups[group])) {
			t.Run(group+"/"+name, func(t *testing.T) {
				if reason, ok := subject.Skip[group+"/"+name]; ok {
					t.Skip(reason)
				}
				t.Parallel()
				groups[group][name](newWorld(t, subject))
			})
		}
	}
}
