// Package memory is the store that keeps events as Go values, for the life of
// the process. The fake bus is built on it too.
//
// One lock guards all queues, which gives every client the same order. No
// handler or logger runs under it. Three things keep that lock from being the
// bottleneck:
//
//	Publish → inbox → page, shared by subscribers → spans in each queue → worker
//
// A burst of events gathers in the inbox, under a lock of its own, and a
// goroutine routes them in batches (inbox.go).
//
// An event is written once, on a page that its subscribers share, and each
// queue keeps only spans, which are ranges of a page's rows (subscribers.go, span.go).
//
// A client's only worker steps through a whole span without the lock (solo.go).
// Several workers share a dispatcher instead (consumer.go).
package memory
