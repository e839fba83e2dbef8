package sqldb

import "time"

// The package's timings. Those that the database applies are in the query files.
const (
	// discardTimeout bounds one round of closing the pool's unusable connections.
	discardTimeout = time.Second
	// discardPoll is the pause while that round waits for connections that are in use.
	discardPoll = time.Millisecond
	// spareConnectionTimeout bounds a query that runs beside the app's open transaction, which may have the pool's last connection.
	spareConnectionTimeout = 500 * time.Millisecond
	// rollbackTimeout bounds a rollback, which runs even if the caller's context has ended.
	rollbackTimeout = 5 * time.Second
	// A wait for a connection is logged once it has lasted longConnectWait, at most once in warnOfWaitEvery.
	longConnectWait, warnOfWaitEvery = 5 * time.Second, time.Minute
	// refreshTimeout ends a Refresh whose connection has gone silent.
	refreshTimeout = 30 * time.Second
	// outageGrace is how long after an outage a pool may still hand out broken connections.
	outageGrace = 10 * time.Second
)

// Handlers' transactions.
const (
	// A transaction waits for the store's work at most as long as the last one took, within
	// these bounds. SQLite's writers sleep up to 100 ms between their tries.
	minGiveWay, maxGiveWay = 500 * time.Millisecond, 5 * time.Second
	// The store's work has steps: it stores an event, and then reads it. So the next transaction
	// pauses for this share of the time that the last one took, within these bounds.
	followUpShare            = 20
	minFollowUp, maxFollowUp = time.Millisecond, 100 * time.Millisecond
	// quickTransaction is how long a transaction may keep all others waiting, and still count as no obstacle to the store.
	quickTransaction = 25 * time.Millisecond
	// stalledAfter is how long a Join waits behind transactions that get no connection.
	stalledAfter = time.Second
)

// Silent connections. Finding one takes about twice answerTimeout, which must be well within a lease.
const (
	// watchEvery is the time between the watchdog's looks at the statements under way.
	watchEvery = 250 * time.Millisecond
	// answerTimeout is the time for a connection, a ping or a question to the server. A statement that takes longer is asked about.
	answerTimeout = 2 * time.Second
	// maxConnectTimeout bounds the time for a connection, which doubles with each try.
	maxConnectTimeout = 32 * time.Second
	// pingHold keeps a connection that has answered from the other pings, so that they test the rest.
	pingHold = 20 * time.Millisecond
	// firstGuessAfter is when a statement counts as silent if the server cannot be asked. After guessMemory without a guess, it holds again.
	firstGuessAfter, guessMemory = 6 * time.Second, 10 * time.Minute
)

// Tests for the fault that a handler's error reports.
const (
	// diagnosisTimeout bounds a test, with its wait for a connection.
	diagnosisTimeout = 5 * time.Second
	// diskTestEvery is how long a disk that had room is not tested again.
	diskTestEvery = 5 * time.Second
	// sessionExitTime is how long a session that was ended may take to show in the server's statistics.
	sessionExitTime = 100 * time.Millisecond
)
