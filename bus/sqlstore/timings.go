package sqlstore

import "time"

// Delivery.
const (
	// pollEvery bounds the wait for a delayed event, or one from another process.
	pollEvery = 50 * time.Millisecond
	// ackWithin is how long the row of a handled event may stay. A crash within it repeats the event.
	ackWithin = 25 * time.Millisecond
	// maxGather bounds the pause between two reads or releases under load.
	maxGather = 15 * time.Millisecond
	// maxFlushPoll is the longest pause between two of Flush's looks at the queues.
	maxFlushPoll = 10 * time.Millisecond
)

// Leases. Their length is in each dialect's query file, and must be many times renewEvery.
const (
	renewEvery = 500 * time.Millisecond
	// confirmLimit is how long a commit on another database waits for a lapsed lease to be renewed.
	confirmLimit = 2 * renewEvery
	// longAttempt is when a running attempt makes its partition the last to pass to another process.
	longAttempt = 5 * time.Second
	// revokeWait is how long idle partitions wait to pass on together with busy ones.
	revokeWait = 5 * time.Second
	// orphanGrace is how long an undeclared subscription still holds up its keys.
	// It covers a process that is restarting, or is yet to call Subscribe.
	orphanGrace = 5 * time.Second
	// stampMargin is how much earlier than its commit an event may be dated, by
	// waiting for its turn or by another process's clock.
	stampMargin = time.Minute
)

// Background work.
const (
	// countEvery is how soon MaxBacklog takes in what other processes have done.
	countEvery = 500 * time.Millisecond
	// The pause between prunings is the retention, within these bounds.
	minPruneEvery, maxPruneEvery = 500 * time.Millisecond, time.Minute
	// stepLimit ends a write or a background step whose connection has gone silent.
	stepLimit = 30 * time.Second
	// errorPause is the wait before the database is tried again.
	errorPause = 250 * time.Millisecond
	// Close tidies up for as long as Stop has left, within these bounds. If that fails, the lease just runs out.
	minCloseTime, maxCloseTime = time.Second, 5 * time.Second
)

// gatherPause is the pause after a step that found n events. Under load it makes
// the steps few and large, and a bus that has one event at a time never meets it.
func gatherPause(n int) time.Duration {
	if n <= 1 {
		return 0
	}
	return min(time.Duration(n)*time.Millisecond/2, maxGather)
}
