package natsstore

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

// lane is one claim on one partition: its progress, and the events read ahead.
//
// Its consumer takes no acknowledgements and holds no state of value, so it
// never redelivers, and can be lost at any time. All fields need queue.mu.
type lane struct {
	progress
	queue     *queue
	partition int
	replays   int
	leaving   bool
	restUntil time.Time // after a failure that could not be recorded
	skipped   []*claim  // settled before any attempt, and not yet known to be stored so

	feed        []subscription
	stopReading context.CancelFunc
	room        signal
	items       []*item
	bytes       int
	unread      int // messages that the server had left at the latest delivery
}

// item is a message that a lane has read.
type item struct {
	seq          uint64
	storedAt     time.Time
	size         int
	subscription subscription
	feed         []subscription // all of whose earlier messages came before it
	event        incoming
}

// follow makes the lane read these subscriptions, from their cursors on.
func (l *lane) follow(feed []subscription) {
	if slices.Equal(feed, l.feed) {
		return
	}
	l.stopReading()
	s := l.queue.store
	r := &reader{lane: l, store: s, feed: feed, room: newSignal(), after: math.MaxUint64}
	_, all := subscriptionTo(driver.AllTopics, feed)
	for _, subscribed := range feed {
		r.after = min(r.after, l.cursor(subscribed))
		if !all || !subscribed.oneTopic() { // the server refuses filters that overlap
			r.filters = append(r.filters, s.layout.filter(l.queue.id, subscribed, l.partition))
		}
	}
	ctx, cancel := context.WithCancel(s.life)
	l.feed, l.stopReading, l.room, l.items, l.bytes, l.unread = feed, cancel, r.room, nil, 0, 0
	s.spawn(func(context.Context) { r.run(ctx) })
}

// head returns the first item that is not settled, or nil.
func (l *lane) head() *item {
	for len(l.items) > 0 {
		first := l.items[0]
		if first.seq > l.cursor(first.subscription) {
			return first
		}
		l.advance(first.feed, first.seq) // the subscription for all topics may still be before it
		wasFull := l.full()
		l.items[0], l.items, l.bytes = nil, l.items[1:], l.bytes-first.size
		if wasFull && !l.full() {
			l.room.fire()
		}
	}
	return nil
}

func (l *lane) full() bool { return len(l.items) >= pullMessages || l.bytes >= pullBytes }

// settle moves the lane beyond the item.
func (l *lane) settle(it *item) {
	l.advance(it.feed, it.seq)
	if l.Retry.Seq == it.seq {
		l.Retry = retry{}
	}
	l.queue.dirty.fire()
}

// skip settles an AtMostOnce event ahead of its attempt, or instead of one. It
// is not lost until the record says so, as another owner would get it again.
func (l *lane) skip(it *item, c *claim) {
	l.settle(it)
	l.skipped = append(l.skipped, c)
}
