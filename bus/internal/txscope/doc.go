// Package txscope ties events to the app's database transactions, whichever
// library those come from. Packages bus and buspgx are its typed fronts.
//
// A [Scope] is the context of a whole transaction, or of a savepoint in one.
// Publish finds it there and stages its event. A transaction then ends in three steps:
//
//  1. The store prepares the commit. A durable one writes the events in the transaction.
//  2. The transaction commits. [Transact] does that itself, and [Join] leaves it to the app.
//  3. The store hears the outcome, and releases the events or forgets them.
//
// The events of a group each have a scope of their own, in one transaction (group.go).
//
// In a handler, a transaction first gets a place from a durable store, which needs the same pool.
package txscope
