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

// An event's way: publish.go admits it, and writes it in the user's transaction
// or through writer.go. release.go numbers it and puts a row in each
// subscriber's queue. reader.go reads the rows of the partitions that lease.go
// has claimed into a window.go, worker.go hands them out, and ack.go deletes a
// row once its event is handled. checkpoint.go and join.go keep all that true
// through a failover.
