package natsstore

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/plugbus/plugbus/bus/internal/dispatch"
	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/notify"
)

// Settle implements dispatch.Consumer. It moves cursors in memory, and the next sync stores them.
func (q *queue) Settle(ctx context.Context, settlements []settlement) error {
	defer q.syncSoon.Send() // that sync also frees a revoked partition
	first := settlements[0]
	switch first.Action {
	case driver.Begin:
		return q.beginOnlyAttempts(ctx, settlements)
	case driver.Mark:
		return q.storeMark(ctx, first.Message, first.Mark)
	case driver.Unmark:
		return q.unmark(ctx, first)
	}
	if err := q.releaseFollowOns(ctx, settlements); err != nil {
		q.lowerMark(first.Message, first.Crashes) // the attempt does not count, but it was no crash
		return err
	}
	for _, each := range settlements {
		if err := q.settle(ctx, each, len(first.Events) > 0); err != nil {
			return err
		}
	}
	return nil
}

type settlement = dispatch.Settlement[messageRef]

func (q *queue) settle(ctx context.Context, each settlement, sentEvents bool) error {
	m := each.Message
	err := q.recordOutcome(ctx, m, each.Outcome)
	if sentEvents {
		err = nil // what was sent cannot be undone, even if the claim is lost and the event comes again
	}
	if err != nil || each.Action == driver.Postpone {
		q.lowerMark(m, m.Crashes) // the attempt does not count, but it was no crash
		return err
	}
	// The dead letter of a crash loop cannot wait either, or another crash would bring its event back.
	// Nor can the end of a wait: another process could still give the event up, and its new epoch would repeat the later ones.
	endsWait := !m.RetryAt.IsZero() && !waits(each.Outcome)
	if each.Immediate || m.Crashes > 0 || endsWait {
		q.store.warn("storing a client's progress", q.sync(ctx)) // the cursor has moved, so the outcome stands
	}
	return nil
}

// waits reports whether the outcome leaves its event waiting for a retry.
func waits(outcome driver.Outcome) bool {
	return outcome.Action == driver.Retry || outcome.Action == driver.Snooze
}

func (q *queue) recordOutcome(ctx context.Context, m *message, outcome driver.Outcome) error {
	if !waits(outcome) && outcome.Action != driver.GiveUp {
		return q.settleInMemory(m, outcome)
	}
	// The other outcomes write to the server, which only the partition's owner may do.
	if err := q.checkClaim(m); err != nil {
		return err
	}
	if waits(outcome) {
		return q.storeRetry(ctx, m, outcome)
	}
	if err := q.addDeadLetter(ctx, m, outcome.Failure); err != nil {
		return err
	}
	_ = q.settleInMemory(m, driver.Outcome{Action: driver.Ack}) // the letter cannot be undone, even if the claim is lost and the event comes again
	return nil
}

// settleInMemory moves the claim's cursors past the message, unless the attempt is postponed.
func (q *queue) settleInMemory(m *message, outcome driver.Outcome) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	c, action := m.Ref.claim, outcome.Action
	switch {
	case action == driver.Postpone:
		m.Ref.refused = false // the next attempt checks the claim again
		return nil
	case m.Ref.refused || q.claims[c.partition] != c:
		if !m.Ref.deleted || m.Ref.abandoned {
			return dispatch.ErrClaimLost
		}
		m.Ref.acked = true // no other process gets the event, so the outcome counts without a claim
		q.settlePending(m, outcome)
		return nil
	case action != driver.Ack && !c.hasPassed(m):
		// Count no drop until the cursor is stored, as before that another owner would get the event.
		c.skipped = append(c.skipped, m)
		q.addPending(m)
	}
	q.settlePending(m, outcome)
	m.Ref.acked = action == driver.Ack
	if action != driver.Ack { // Begin or Drop, one of which each AtMostOnce message gets
		m.Ref.waiting--
	}
	c.advance(uint64(m.Seq), m.Ref.subscriptions...)
	c.clearAttempts(uint64(m.Seq))
	if action == driver.Ack {
		c.Crashed = 0
	}
	return nil
}

// checkClaim fails if the partition may have passed to another process. Once it has failed, it does so for the rest of the attempt.
func (q *queue) checkClaim(m *message) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	leaseValid := !q.closed && time.Since(q.heartbeatAt) < leaseLength
	if m.Ref.refused || !leaseValid || q.claims[m.Partition] != m.Ref.claim {
		m.Ref.refused = true
		return dispatch.ErrClaimLost
	}
	return nil
}

// checkClaims is checkClaim for a group.
func (q *queue) checkClaims(group []settlement) error {
	for _, each := range group {
		if err := q.checkClaim(each.Message); err != nil {
			return err
		}
	}
	return nil
}

// beginOnlyAttempts stores AtMostOnce events as settled before their attempt, so that no crash can bring them back.
func (q *queue) beginOnlyAttempts(ctx context.Context, group []settlement) error {
	for _, each := range group {
		if err := q.settleInMemory(each.Message, each.Outcome); err != nil {
			return err
		}
	}
	for {
		// Stop must not cancel the write: it might arrive anyway, and the events would be lost without an attempt.
		if err := q.sync(context.WithoutCancel(ctx)); err == nil {
			return q.checkClaims(group)
		}
		if q.store.Stopping() || !notify.Sleep(ctx, errorPause) {
			return driver.ErrStopped
		}
	}
}

// storeRetry stores the failed attempt. If that fails, the attempt does not count.
func (q *queue) storeRetry(ctx context.Context, m *message, outcome driver.Outcome) error {
	c, lastError := m.Ref.claim, q.store.errorToKeep(outcome.Failure)
	q.mu.Lock()
	before := c.Retry
	c.Retry = retry{Seq: uint64(m.Seq), Attempts: m.Attempts + outcome.Action.Attempts(), At: m.RetryAt, Error: lastError}
	c.Mark, c.Crashed = mark{}, 0
	q.mu.Unlock()
	err := q.sync(ctx)
	if err != nil {
		q.mu.Lock()
		defer q.mu.Unlock()
		c.Retry = before
	}
	return err
}

// releaseFollowOns sends what the group's attempt has staged, which only the owner of its partitions may do.
func (q *queue) releaseFollowOns(ctx context.Context, group []settlement) error {
	events := group[0].Events
	if len(events) == 0 {
		return nil
	}
	if err := q.checkClaims(group); err != nil {
		return err
	}
	name := deliveryName(group[0].Message)
	for _, each := range group[1:] { // a batch that comes again with other events may mean something else by the same payload
		name = derivedID(name, deliveryName(each.Message)).String()
	}
	return q.store.sendFollowOns(ctx, name, events)
}

// ReleaseStaged implements perprocess.Durable. No other process repeats that delivery, so any new name will do.
func (s *store) ReleaseStaged(ctx context.Context, events []*driver.Event) error {
	return s.sendFollowOns(ctx, rand.Text(), events)
}

// sendFollowOns sends the events of the delivery with that name; what JetStream does not take goes to the outbox.
// The cursor moves only afterwards, so a crash in between repeats the attempt. That
// derives the same message IDs, and JetStream drops the events that it already has.
func (s *store) sendFollowOns(ctx context.Context, name string, events []*driver.Event) error {
	batch := make([]outgoing, len(events))
	for i, e := range events {
		batch[i] = outgoing{e, derivedID(name, strconv.Itoa(i), e.Topic, e.Key, string(e.Data)).String()}
	}
	sent, direct := 0, s.canSendDirect(batch)
	for ; direct && sent < len(batch); sent++ {
		if err := s.sendDirect(ctx, batch[sent]); err != nil {
			break
		}
	}
	if sent == len(batch) {
		return nil
	}
	err := s.outbox.put(ctx, batch[sent:])
	if err != nil {
		s.capacity.reserveUnchecked(1, events[:sent]...) // the bus now calls Abort, which unreserves the sent events too
	}
	return err
}

// deliveryName is the same for all attempts at the message, in any process.
func deliveryName(m *message) string {
	c := m.Ref.claim
	return nameDelivery(c.queue.recordID(), m.Ref.subscription, c.replays, uint64(m.Seq))
}

func nameDelivery(client string, through subscription, replays int, seq uint64) string {
	return fmt.Sprint(client, " ", through.ID, " ", replays, " ", seq)
}

// LastOutage implements dispatch.Health. The store seldom uses its database and could miss an outage, so it pings first.
func (s *store) LastOutage(ctx context.Context) time.Time {
	ctx, cancel := context.WithTimeout(ctx, pingTimeout)
	defer cancel()
	if err := s.DB.Pool.PingContext(ctx); err != nil && !errors.Is(err, context.DeadlineExceeded) {
		s.RecordOutage()
	}
	return s.Base.LastOutage(ctx)
}
