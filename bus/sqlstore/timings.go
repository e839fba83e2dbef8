package sqlstore

import "time"

// Delivery.
const (
	// pollEvery bounds the wait for a delayed event, or one from another process.
	pollEvery = 50 * time.Millisecond
	// A poll looks for the timers that fell due in the last timerLookBack, and every sweepEvery for all.
	timerLookBack, sweepEvery = 2 * time.Second, time.Second
	// feedEvery is how often the feed moves past the events that do not wake it.
	feedEvery = 500 * time.Millisecond
	// ackWithin is how long the row of a handled event may stay. A crash within it repeats the event.
	ackWithin = 25 * time.Millisecond
	// maxBatchPause bounds the pause between two reads or releases under load.
	maxBatchPause = 15 * time.Millisecond
	// Flush checks the queues at intervals that double, within these bounds.
	minFlushPoll, maxFlushPoll = time.Millisecond, 10 * time.Millisecond
)

// Leases. Their length is in each dialect's query file, and must be many times renewEvery.
const (
	// renewEvery is the time between heartbeats.
	renewEvery = 500 * time.Millisecond
	// confirmTimeout is how long a commit on another database waits for an expired lease to be renewed.
	confirmTimeout = 2 * renewEvery
	// longAttempt is the age from which a running attempt makes its partition the last to move to another process.
	longAttempt = 5 * time.Second
	// revokeWait is how long idle partitions wait for busy ones, to move to another process together.
	revokeWait = 5 * time.Second
	// orphanGrace is how long the events of a subscription that no process handles still block their keys.
	// It covers a process that is restarting, or is yet to call Subscribe.
	orphanGrace = 5 * time.Second
	// timestampMargin is how much earlier than its commit an event's time may be,
	// because its write had to wait or another process's clock is behind.
	timestampMargin = time.Minute
)

// Background work.
const (
	// defaultRetention is the default of Options.Retention.
	defaultRetention = 7 * 24 * time.Hour
	// firstJobAfter is the wait before the first count and the first pruning.
	firstJobAfter = 500 * time.Millisecond
	// slowJobFactor stretches the pause after a slow count or pruning to this many
	// times its duration, up to this many times the usual pause.
	slowJobFactor = 20
	// countEvery is how soon MaxBacklog reflects what other processes have published and handled.
	countEvery = 500 * time.Millisecond
	// The pause between prunings is the retention, within these bounds.
	minPruneEvery, maxPruneEvery = 500 * time.Millisecond, time.Minute
	// tagEvery bounds the events that a lookup reads one by one, to those of this time and one block.
	tagEvery = 250 * time.Millisecond
	// watchLeasesEvery is how soon a process of format 1 is noticed, and its end.
	watchLeasesEvery = time.Second
	// raiseFloorsEvery bounds the deleted rows that a query passes over, to those of about twice this time.
	raiseFloorsEvery = 250 * time.Millisecond
	// checkFloorsEvery is the time between searches below the floors, which pass over all deleted rows.
	checkFloorsEvery = time.Minute
	// stepTimeout ends a write or a background step whose connection has gone silent.
	stepTimeout = 30 * time.Second
	// errorPause is the wait before the database is tried again.
	errorPause = 250 * time.Millisecond
	// giveWayPause is how long others may use the locks that a transaction has given up, before it tries again.
	giveWayPause = 500 * time.Millisecond
	// Close tidies up for as long as Stop has left, within these bounds. If that fails, the lease just runs out.
	minCloseTime, maxCloseTime = time.Second, 5 * time.Second
)

// batchPause is the pause after a step that found n events. Under load it makes
// the batches few and large. A bus that has one event at a time never pauses.
func batchPause(n int) time.Duration {
	if n <= 1 {
		return 0
	}
	return min(time.Duration(n)*time.Millisecond/2, maxBatchPause)
}
