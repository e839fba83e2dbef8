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
// It needs nats-server 2.11 or later. docs/nats.md has the wire format, and how
// this store differs from the others.
package natsstore
