package natsstore

import "time"

// Membership. A process stops relying on its lease (leaseLength) before the
// others evict it (evictAfter). Each measures with its own clock, so the clocks need not agree.
const (
	heartbeatEvery = time.Second
	// minHeartbeatGap lets a sync that has nothing else to store skip its write.
	minHeartbeatGap = heartbeatEvery / 2
	// lastWriteLifetime is how long a write may start from the previous one, without a read. It is
	// short, as a server that loses data gives that write's number to another message in time.
	lastWriteLifetime = heartbeatEvery + minHeartbeatGap
	leaseLength       = 6 * time.Second
	evictAfter        = 9 * time.Second
	// absentAfter is when a silent member no longer counts as declaring its topics, even if
	// no process was running to evict it. Only this comparison needs the clocks to agree.
	absentAfter = 30 * time.Second
	// declareWait is how long, after the workers start, a partition waits at an event
	// whose topic no process has a handler for. Then later events pass it.
	declareWait = 5 * time.Second
	// announceWait bounds the wait for other processes to see a change of a record.
	// The pause between looks starts at minAnnouncePoll, and doubles.
	announceWait, minAnnouncePoll = 3 * time.Second, time.Millisecond
	// After a conflicting write of a record, the longest random pause grows by conflictPause, up to maxConflictPause.
	conflictPause, maxConflictPause = time.Millisecond, 50 * time.Millisecond
)

// Delivery.
const (
	// saveWithin is how long acknowledgements are batched. A crash repeats about this much work.
	saveWithin = 50 * time.Millisecond
	// pullExpiry is how long a pull waits for messages. One for a large event, which is known to be there, waits for largePullExpiry.
	pullExpiry, largePullExpiry = 20 * time.Second, time.Second
	// The server sends a heartbeat while a pull waits. If it is silent for maxPullSilence, the consumer counts as lost.
	pullHeartbeat, maxPullSilence = 2 * time.Second, 2 * pullHeartbeat
	// consumerIdle is how long after the start of the latest pull the server may remove a consumer.
	// A reader that has no space deletes its consumer before that, after maxPullGap, which must exceed pullExpiry.
	consumerIdle, maxPullGap = 30 * time.Second, 25 * time.Second
	// maxLoanStall is how long a reader keeps a loan while no worker takes its messages.
	maxLoanStall = 10 * time.Second
	// relayPoll is how soon the relay finds what another process left in a shared database.
	relayPoll = time.Second
	// The pause between Flush's looks at a client's progress doubles from minFlushPoll to maxFlushPoll.
	minFlushPoll, maxFlushPoll = maxFlushPoll / 16, 10 * time.Millisecond
)

// Counting backlogs, for MaxBacklog.
const (
	countEvery = time.Second // while this process publishes
	// Before a publisher is refused, a count older than recountAfter is repeated.
	recountAfter = 50 * time.Millisecond
	// A publisher waits for a count for recountLimit, or for refusalLimit if it would be refused and the last count worked.
	recountLimit, refusalLimit = 500 * time.Millisecond, 2 * time.Second
)

// The server and the database.
const (
	requestTimeout        = 2 * time.Second
	createConsumerTimeout = 2 * requestTimeout
	// errorPause is the wait before what has failed is tried again. A failed backup waits for backupPause.
	errorPause, backupPause = 250 * time.Millisecond, time.Second
	// pingTimeout is when a database that has not answered counts as busy, not as down.
	pingTimeout = 250 * time.Millisecond
	// duplicateWindow is the server's default for how long it remembers a message ID.
	duplicateWindow = 2 * time.Minute
	// clockSkew is how far apart the clocks of the server and of this process may be.
	clockSkew = time.Hour
	// minRetention gives every process's feed the time to read an event.
	minRetention = 500 * time.Millisecond
	// The feed moves past the events of other topics four times in each retention, and at least every maxSkipEvery.
	maxSkipEvery = time.Second
	// placeLifetime is how long the feed assumes that pruning has not passed it, after it has looked.
	placeLifetime = minRetention / 4
	// Pruning runs every half of the retention, or sooner if the stream is full, within these bounds.
	minPruneEvery, maxPruneEvery = 250 * time.Millisecond, time.Minute

	// indexingTime is how long a Lookup reads new messages before it answers from those that it has.
	indexingTime = 3 * time.Second

	watchEvery = time.Second // between checks of the streams
	// recreateAfter gives a script the time to restore a stream that it has just deleted.
	recreateAfter = 3 * time.Second
	// recreateTimeout covers the creation of four streams in a cluster.
	recreateTimeout = 20 * time.Second
)
