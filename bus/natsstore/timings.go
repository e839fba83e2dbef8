package natsstore

import "time"

// Membership. A process relies on its lease for less time than the others wait
// for it. Each measures with its own clock, so the clocks need not agree.
const (
	heartbeatEvery = time.Second
	leaseLength    = 6 * time.Second
	evictAfter     = 9 * time.Second
	// absentAfter is when a member that nobody was there to evict no longer counts
	// as declaring its topics. Only this comparison needs the processes' clocks to agree.
	absentAfter = 30 * time.Second
	// declareWait is how long, after the workers start, a stored topic may go
	// undeclared before its events stop holding up those behind them.
	declareWait = 5 * time.Second
	// announceWait bounds the wait for other processes to notice a change.
	announceWait = 3 * time.Second
)

// Delivery.
const (
	// saveWithin gathers acknowledgements, and is about what a crash repeats.
	saveWithin = 50 * time.Millisecond
	// pullExpiry is how long a pull waits. A server that is silent for as long has lost the consumer.
	pullExpiry = 4 * time.Second
	// consumerIdle is when the server removes a consumer that nobody pulls from.
	consumerIdle = 30 * time.Second
	// relayPoll is how soon the relay finds what another process left in a shared database.
	relayPoll = time.Second
	// maxFlushPoll is the longest pause between two of Flush's looks at a client's progress.
	maxFlushPoll = 10 * time.Millisecond
)

// Counting backlogs, for MaxBacklog.
const (
	countEvery = time.Second // while this process publishes
	// A refusal rests on a count that is no older than recountAfter, if one can be had within recountLimit.
	recountAfter, recountLimit = 50 * time.Millisecond, 500 * time.Millisecond
)

// The server and the database.
const (
	requestTimeout = 2 * time.Second
	// errorPause is the wait before what has failed is tried again.
	errorPause = 250 * time.Millisecond
	// pingTimeout is when a database that has not answered counts as busy, not as down.
	pingTimeout = 250 * time.Millisecond
	// duplicateWindow is the server's default for how long it knows a message ID.
	duplicateWindow = 2 * time.Minute
	// clockSkew is how far apart the clocks of the server and of this process may be.
	clockSkew = time.Hour
	// maxPruneEvery bounds the pause between prunings, which is half the retention.
	maxPruneEvery = time.Minute

	watchEvery = time.Second // between checks of the streams
	// remakeAfter leaves a script the time to restore a stream that it has just deleted.
	remakeAfter = 3 * time.Second
	// remakeTimeout covers the creation of four streams in a cluster.
	remakeTimeout = 20 * time.Second
)
