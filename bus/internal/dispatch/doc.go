// Package dispatch decides which of a client's events runs next, and when. Each
// client has one [Dispatcher] in each process, whatever the store.
//
//	Consumer.Fetch → a queue for each key → ready → running → Consumer.Settle
//	                                                 ↑    ↓
//	                                           waiting for a retry
//
// Only the first message of a key's queue is ever ready, running or waiting. So
// messages with one key run one at a time, in the order of their Seq, and a
// failed one is retried before the next. Of the ready ones, the oldest goes first,
// and retries that are due take turns with them (schedule.go).
//
// The exception is a group: a worker may add ready messages to its own, and the next
// ones of the keys that it has (group.go). It settles them in order, up to the first
// failure, and the rest go back to their queues as they were (outcome.go).
//
// A message that waits for a retry holds up its key and nothing else. It has no
// worker, and the messages behind it are parked: the dispatcher keeps their numbers,
// and fetches them again when their turn comes (park.go).
//
// Two rules slow delivery down on purpose. When many messages fail in a row, new
// ones start only as probes (breaker.go). And after a process has crashed, the
// attempts that may have caused that are marked in the store (crash.go), and those
// that are found marked run alone (isolation.go).
//
// The store's [Consumer] only fetches messages and records outcomes. The store
// also reports facts: there is more to fetch, the client is paused, the lease
// runs until then, what was fetched is out of date. It may do so under its own
// lock, as a dispatcher never calls a store while it holds its own.
//
// A durable store is the truth, and a dispatcher only a cache of the start of its
// queue. Whenever the two may differ, as after a failed Settle, the dispatcher
// forgets that partition's messages and fetches them again.
package dispatch
