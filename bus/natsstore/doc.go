// Package natsstore keeps a bus's events in NATS JetStream, so that its modules
// can run in several processes, each with its own database.
//
// Events are CloudEvents in one stream, split into partitions by key. Each
// partition of a client belongs to one of the processes that run it, and passes
// to another within 15 seconds of that process's death.
//
// What a transaction publishes goes to an outbox in its database, and a relay
// sends it on in order. The outbox also holds delayed events, and all that is
// published while NATS is out of reach. The marks of [bus.Once] stay in that
// database too.
//
// It needs nats-server 2.11 or later. docs/reference/jetstream.md has the wire
// format, and docs/reference/stores.md says how this store differs from the others.
package natsstore

// A map of the files.
//
// Opening
//	open.go        Options and Open
//	connect.go     the first contact with the server, deferred while NATS is down
//	layout.go      the names of streams and subjects; creating and checking streams
//	limits.go      fitting the limits of a server or an account
//	move.go        taking over from sqlstore
//	store.go       the store, with Start and Close
//	timings.go     every interval and timeout
//
// Requests to JetStream
//	server.go      reading a message, and a stream's state; direct.go reads batches, and counts
//	send.go        storing a message
//	cloudevent.go  encoding an event; decode.go decodes one
//
// Publishing: reserve capacity, then send directly or through the outbox
//	publish.go     Publish, Stage and Commit
//	capacity.go    backlog estimates, for MaxBacklog; count.go renews them
//	outbox.go      writing to the outbox; relay.go sends it on, and fires timers
//	key.go         idempotency keys across databases
//
// A client's record: one message with its subscriptions, processes and cursors
//	client.go      its format; records.go reads and updates it
//	directory.go   a cache of all records, to find a client by name or topic
//	subscribe.go   Subscribe and Unsubscribe
//	member.go      sync, which stores heartbeats and progress, and rebalances partitions
//
// Delivery: reader → Fetch → dispatcher → handler → Settle → sync
//	queue.go       this process's state for one client
//	partition.go   the claim on a partition, and Fetch
//	reader.go      reading a partition from JetStream; pull.go makes its requests
//	consumer.go    making and deleting JetStream's consumers
//	feed.go        reading for PerProcess clients, which have no record
//	budget.go      the limit on reading ahead, for the whole process
//	settle.go      recording an attempt's outcome
//	crash.go       marking attempts after an owner's crash
//	once.go        the marks of Once
//	drop.go        counting each dropped event once
//	flush.go       Flush
//
// When the server loses data
//	checkpoint.go  noticing lost events, and rewinding cursors
//	backup.go      restoring a lost record
//	watch.go       noticing lost, missing and full streams
//
// Operating
//	status.go      Status and Pause
//	waiting.go     Waiting, RetryNow and GiveUp
//	deadletter.go  storing, listing, redriving and discarding dead letters
//	archive.go     Replay and Forget
//	prune.go       retention
//
// What became of an event: it was handled if a cursor has passed it, and nothing says otherwise
//	history.go     the record's list of replays, gaps, ended subscriptions and unknown spans
//	note.go        the messages that record deaths, discards, redrives and drops
//	pending.go     outcomes that come after the cursor has passed, as with AtMostOnce
//	delivery.go    what a record says of one message
//	fate.go        Fates, which adds the notes and the dead letters; trail.go reads an event's notes
//
// Finding events
//	recent.go      Recent and Unreleased
//	lookup.go      Lookup; index.go keeps its index of a stream in memory
