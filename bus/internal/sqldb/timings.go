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
	// refreshTimeout ends a Refresh whose connection has gone silent.
	refreshTimeout = 30 * time.Second
	// outageGrace is how long after an outage a pool may still hand out broken connections.
	outageGrace = 10 * time.Second
)
