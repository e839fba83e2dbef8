// Package sqlstore keeps a bus's events in your own SQLite or PostgreSQL
// database, so that they outlive the process and commit with your data.
//
// Give the result of [Open] to [bus.Options]; modules do not change. An event
// is stored before Publish or the commit of [bus.Transact] returns, and stays
// in each subscriber's queue until that subscriber has handled it. Processes
// that run the same client share its work by key.
//
// The package imports no driver. It is tested with modernc.org/sqlite,
// mattn/go-sqlite3 and pgx.
package sqlstore

// An event's way: publish.go writes it, in the app's transaction or in a group
// commit (writer.go). release.go numbers it and puts a row in each subscriber's
// queue. fetch.go gives the dispatcher the rows of the partitions that this
// process has claimed (lease.go, rebalance.go). settle.go records each outcome,
// and ack.go deletes the rows of handled events in batches. checkpoint.go and
// join.go keep all that true through a failover.
