// Package perprocess adds PerProcess clients to a durable store, which never hears of them.
//
//	durable store ── its retained events ──▶ Feed ──▶ memory store ──▶ PerProcess handlers
//	      ▲                                                                   │
//	      └──────────────────────── what they publish ────────────────────────┘
//
// A durable store keeps each released event for a while anyway. One [Feed] for the whole process
// reads those of the clients' topics, from a place that only this process remembers, and offers them
// to queues in memory. So publishers write nothing more, wait for no such client, and a process
// that ends leaves nothing behind. The feed never waits for a handler: a full queue drops the event.
package perprocess
