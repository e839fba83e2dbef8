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
	queue     *queue
	partition int
	replays   int
	feed      []subscription // those whose messages it reads
	leaving   bool           // no further attempt may begin in it
	reader    *reader        // nil until the dispatcher asks for its messages
	skipped   []*message     // AtMostOnce events that its cursor has passed, until that is known to be stored
}

// origin is where a message was read. queue.mu guards its flags.
type origin struct {
	*reader
	subscription subscription
	storedAt     time.Time
	event        incoming

	settled   bool // the claim's cursor has passed it
	deleted   bool // and so has the stored record's, so it will not come again
	acked     bool // its attempt has ended, and the bus counts the outcome
	abandoned bool // the store closed first, and counted it as dropped
	refused   bool // the claim was in doubt during this attempt, which so can neither commit nor publish
}

type message = dispatch.Message[origin]

// update has the partition's messages read afresh if either setting has changed.
func (c *claim) update(feed []subscription, leaving bool) {
	if leaving != c.leaving || !slices.Equal(feed, c.feed) {
		c.feed, c.leaving = feed, leaving
		c.stopReader()
		c.queue.dispatcher.Reload(c.partition)
	}
}

func (c *claim) stopReader() {
	if c.reader != nil {
		c.reader.stop()
		c.reader = nil
	}
}

// running returns the message of that partition which a worker has, or nil. It
// may be from an earlier claim. Mark the claim as leaving first, so that no other can begin.
func (q *queue) running(partition int) *message {
	for _, a := range q.dispatcher.Running() {
		if a.Partition == partition {
			return a.Message
		}
	}
	return nil
}

// Fetch implements dispatch.Consumer. It takes what the partitions' readers have buffered.
func (q *queue) Fetch(_ context.Context, request dispatch.Request) (batch dispatch.Batch[origin], err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for p, c := range q.claims {
		if c != nil && !c.leaving && slices.Contains(request.Rewind, p) {
			c.startReader()
		}
		if c == nil || c.reader == nil || slices.Contains(request.Full, p) {
			continue
		}
		for _, m := range c.reader.takeBuffer() {
			c.describe(m)
			batch.Messages = append(batch.Messages, m)
		}
	}
	return batch, nil
}

// describe tells the dispatcher the message's handler and its earlier attempts.
func (c *claim) describe(m *message) {
	q, topic := c.queue, m.Event.Topic
	m.Partition, m.OrderKey = c.partition, strconv.Itoa(c.partition)
	if c.hasPassed(m) {
		return // it gets no attempt, so it must not wait for a retry or a handler
	}
	if c.Retry.Seq == uint64(m.Seq) {
		m.Attempts, m.RetryAt = c.Retry.Attempts, c.Retry.At
	}
	m.Subscription = q.declared.For(topic)
	if m.Subscription != nil {
		return
	}
	_, m.Unroutable = covering(topic, c.feed)
	if m.Unroutable {
		q.syncSoon.Send() // to ask for an owner that has the handler
	} else if m.Err == nil {
		m.Err = fmt.Errorf("natsstore: client %q no longer subscribes to %q; subscribe again, or discard the event", q.Name, topic)
	}
}

// hasPassed reports whether the message is already settled. A reader meets such
// messages, as it starts at the lowest cursor of its feed.
func (c *claim) hasPassed(m *message) bool { return uint64(m.Seq) <= c.cursor(m.Ref.subscription) }

// obsolete reports whether the message is settled, or the oldest of an AtMostOnce client that is over its limit.
func (q *queue) obsolete(m *message) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	unsettled := 0
	for _, c := range q.claims {
		if q.AtMostOnce && c != nil && c.reader != nil {
			unsettled += c.reader.unsettled + c.reader.unread
		}
	}
	return m.Ref.claim.hasPassed(m) || unsettled > q.MaxBacklog
}
