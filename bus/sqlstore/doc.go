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

// The files, in the order in which an event passes through them:
//
//	publish.go     Publish, and the app's transactions: Stage, Once, Commit
//	backlog.go     reserves capacity, to enforce MaxBacklog
//	writer.go      group commit of the store's own writes
//	row.go         inserts events
//	release.go     numbers the outbox's events, and adds a row to each subscriber's queue
//	poll.go        wakes the subscribers of the events that any process has released
//	fetch.go       reads queue rows for the client's dispatcher, which queue.go sets up
//	settle.go      stores the outcome of each attempt
//	ack.go         deletes the rows of handled events, in batches
//	retention.go   deletes old events
//	floor.go       lets queries pass over the deleted rows that PostgreSQL has to keep
//
// Processes share a client's queue by partition. Each has one lease for all its claims:
//
//	lease.go       the heartbeat, which renews the lease
//	rebalance.go   decides which partitions this process claims
//	claim.go       stores those claims
//	checkpoint.go  detects a lost lease, a failover or a restore
//	join.go        takes a new lease, and stores again what the database has lost
//	crash.go       tells the next owner of partitions that the last one crashed
//
// Clients and administration:
//
//	client.go      this process's copy of the stored clients
//	count.go       counts their backlogs in the database
//	register.go    stores and renames a client
//	subscribe.go   Subscribe and Unsubscribe
//	orphan.go      subscriptions that no process handles, and Forget
//	change.go      the transaction in which clients and queues are changed
//	requeue.go     queues retained events again, as Replay does
//	admin.go, waiting.go, deadletter.go, flush.go
//
// Finding events, and what became of them:
//
//	lookup.go      finds them by ID, flow or key; tags.go keeps the index for that
//	record.go      records the exceptions to "handled"
//	unrecorded.go  notes the events that format 1 may have settled without a record
//	fate.go        reads all that, with the queues and the dead letters
//
// open.go and store.go make, start and close the store, and timings.go has its
// durations. The SQL is in ../internal/sqldb/queries, under the names used here.
