// Package bustest tests modules alone, on a fake bus.
//
// The fake is the real bus over a store made for tests, so its checks,
// [bus.Transact] and [bus.Once] all apply. It differs in these ways:
//
//   - Handlers run only during [Deliver], [DeliverTwice], [Fake.Advance] and the
//     bus's Flush and Stop: one at a time, in the order of release. A batch
//     or a shared transaction takes its client's later events along.
//   - A subscription needs no publisher, as the test stands in for it.
//   - Payloads travel as JSON, as on a durable store: a value that JSON would lose
//     is refused, and one that it changes arrives changed.
//   - Nothing waits. The clock moves only with [Fake.Advance], Flush and Stop retry
//     at once, for at most 100 attempts, and a full backlog is [bus.ErrFull] at once.
//   - A call that leads to over 100,000 follow-on deliveries is taken for an
//     endless loop: it empties the queues and returns an error.
//
// Fakes share nothing, so tests may run in parallel. [Chaos] runs a scenario on
// fakes that take every liberty that the bus's guarantees leave to a store.
package bustest
