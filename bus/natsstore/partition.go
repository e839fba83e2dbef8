package natsstore

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/plugbus/plugbus/bus/internal/dispatch"
)

// claim is this process's ownership of one partition, for one epoch. queue.mu guards it.
type claim struct {
	progress
	queue         *queue
	partition     int
	replays       int              // the record's Replays when the claim began
	subscriptions subscriptionList // those whose messages it reads
	revoked       bool             // no further attempt may begin in it
	reader        *reader          // nil until the dispatcher asks for its messages
	skipped       []*message       // AtMostOnce events that its cursor has passed, until that is known to be stored
}

// messageRef is the store's part of a message: where it was read, and what has become of it. queue.mu guards its flags.
type messageRef struct {
	*reader
	subscription subscription
	storedAt     time.Time
	event        incoming
	addedMarks   []markRow // by its latest Once; only its worker uses this

	held      bool // it counts against the read-ahead budget
	deleted   bool // the stored record no longer has it queued, so it will not come again
	acked     bool // its attempt has ended, and the bus counts the outcome
	abandoned bool // the store closed during its attempt, and counted it as dropped
	refused   bool // checkClaim has failed during this attempt, so it may neither commit nor publish
}

type message = dispatch.Message[messageRef]

// configure changes the settings. If they differ, it discards what was read ahead.
func (c *claim) configure(subscriptions subscriptionList, revoked bool) {
	if revoked != c.revoked || !slices.Equal(subscriptions, c.subscriptions) {
		c.subscriptions, c.revoked = subscriptions, revoked
		c.restartReader()
	}
}

// revoke lets no further attempt begin in the partition.
func (c *claim) revoke() { c.configure(c.subscriptions, true) }

// restartReader discards what was read ahead. Fetch then starts another reader, unless the claim is revoked.
func (c *claim) restartReader() {
	c.stopReader()
	c.queue.dispatcher.Reload(c.partition)
}

func (q *queue) restartReaders() {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, c := range q.claims {
		if c != nil && c.reader != nil {
			c.restartReader()
		}
	}
}

func (c *claim) stopReader() {
	if c.reader != nil {
		c.reader.stop()
		c.reader = nil
	}
}

// running returns the partition's messages that a worker has, in order. They may be
// from an earlier claim. Revoke the claim first, so that no other attempt can begin.
func (q *queue) running(partition int) (messages []*message) {
	for _, a := range q.dispatcher.Running() {
		if a.Partition == partition {
			messages = append(messages, a.Message)
		}
	}
	return messages
}

// Fetch implements dispatch.Consumer. It takes what the partitions' readers have buffered.
func (q *queue) Fetch(_ context.Context, request dispatch.Request) (batch dispatch.Batch[messageRef], err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for p, c := range q.claims {
		if c != nil && !c.revoked && slices.Contains(request.Rewind, p) {
			c.startReader()
		}
		if c == nil || c.reader == nil {
			continue
		}
		for _, m := range c.reader.takeBuffer() {
			c.prepare(m)
			if m.Unroutable {
				c.reader.returnSlot() // it may wait for long, and the other partitions must not
			}
			batch.Messages = append(batch.Messages, m)
		}
	}
	return batch, nil
}

// prepare fills in the message's handler and its earlier attempts, for the dispatcher.
func (c *claim) prepare(m *message) {
	q, topic := c.queue, m.Event.Topic
	// A cursor cannot record gaps, so the whole partition runs in order, as if it had one key.
	m.Partition, m.OrderKey = c.partition, strconv.Itoa(c.partition)
	if c.hasPassed(m) {
		return // it gets no attempt, so it must not wait for a retry or a handler
	}
	if c.Retry.Seq == uint64(m.Seq) {
		m.Attempts, m.RetryAt = c.Retry.Attempts, c.Retry.At
	}
	if c.Mark.Seq == uint64(m.Seq) {
		m.Crashes = c.Mark.Crashes
	}
	m.Subscription = q.declared.For(topic)
	switch {
	case m.Subscription != nil:
	case c.subscriptions.covers(topic):
		m.Unroutable = true
		q.syncSoon.Send() // to ask for an owner that has the handler
	case m.Err == nil:
		m.Err = fmt.Errorf("natsstore: client %q no longer subscribes to %q; subscribe again, or discard the event", q.Name, topic)
	}
}

// hasPassed reports whether the message is already settled. A reader meets such
// messages, as it starts at the lowest cursor of its subscriptions. One in a gap counts as settled.
func (c *claim) hasPassed(m *message) bool {
	seq, s := uint64(m.Seq), m.Ref.subscription
	return seq <= c.cursor(s) || c.queue.cached.Load().Gaps.skips(s, seq)
}

// obsolete reports whether the next message gets no attempt, because it is
// settled, or because its client is AtMostOnce and over MaxBacklog. Either way, it is no longer read ahead.
func (q *queue) obsolete(m *message) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	m.Ref.release(m)
	backlog := 0
	for _, c := range q.claims {
		if q.AtMostOnce && c != nil && c.reader != nil && !c.hasGapAhead() {
			backlog += c.reader.waiting + c.reader.unread
		}
	}
	return m.Ref.claim.hasPassed(m) || backlog > q.MaxBacklog
}

// hasGapAhead reports whether the reader's counts may include events that passed the client while it was off.
func (c *claim) hasGapAhead() bool {
	for _, g := range c.queue.cached.Load().Gaps {
		if slices.ContainsFunc(c.subscriptions, func(s subscription) bool { return g.appliesTo(s) && c.cursor(s) < g.Last }) {
			return true
		}
	}
	return false
}
