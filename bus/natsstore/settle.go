package natsstore

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/plugbus/plugbus/bus/internal/dispatch"
	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/notify"
)

// Settle implements dispatch.Consumer. It moves cursors in memory, and the next sync stores them.
func (q *queue) Settle(ctx context.Context, settlements []dispatch.Settlement[origin]) error {
	defer q.syncSoon.Send() // also lets a leaving partition go
	for _, each := range settlements {
		if err := q.settle(ctx, each.Message, each.Outcome); err != nil {
			return err
		}
	}
	return nil
}

func (q *queue) settle(ctx context.Context, m *message, outcome driver.Outcome) error {
	if outcome.Action == driver.Begin {
		return q.beginOnlyAttempt(ctx, m)
	}
	if len(outcome.Events) == 0 && outcome.Action != driver.Retry && outcome.Action != driver.GiveUp {
		return q.settleInMemory(m, outcome.Action)
	}
	err := q.checkClaim(m)
	switch {
	case err != nil:
	case outcome.Action == driver.Retry:
		return q.recordAttempt(ctx, m)
	case outcome.Action == driver.GiveUp:
		err = q.store.addDeadLetter(ctx, q.recordID(), m, outcome.Failure)
	default:
		err = q.releaseFollowOns(ctx, m, outcome.Events)
	}
	if err == nil {
		_ = q.settleInMemory(m, driver.Ack) // what was sent stands, even if the claim is lost and the event comes again
	}
	return err
}

func (q *queue) settleInMemory(m *message, action driver.Action) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	c := m.Ref.claim
	switch {
	case action == driver.Postpone:
		m.Ref.refused = false // the next attempt is judged anew
		return nil
	case m.Ref.refused || q.claims[c.partition] != c:
		if !m.Ref.deleted || m.Ref.abandoned {
			return dispatch.ErrClaimLost
		}
		m.Ref.acked = true
		return nil
	case action != driver.Ack && !c.hasPassed(m):
		// It is not lost until the record says so, as another owner would get it again.
		c.skipped = append(c.skipped, m)
	}
	m.Ref.acked = action == driver.Ack
	if !m.Ref.settled {
		m.Ref.settled = true
		m.Ref.unsettled--
	}
	c.advance(m.Ref.feed, uint64(m.Seq))
	if c.Retry.Seq == uint64(m.Seq) {
		c.Retry = retry{}
	}
	return nil
}

// checkClaim fails unless the event is surely still this process's, and has been at each earlier check of the attempt.
func (q *queue) checkClaim(m *message) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	leaseValid := !q.left && time.Since(q.heartbeatAt) < leaseLength
	if !leaseValid || q.claims[m.Partition] != m.Ref.claim {
		m.Ref.refused = true
	}
	if m.Ref.refused {
		return dispatch.ErrClaimLost
	}
	return nil
}

// beginOnlyAttempt stores an AtMostOnce event as settled, so that no crash can bring it back.
func (q *queue) beginOnlyAttempt(ctx context.Context, m *message) error {
	if err := q.settleInMemory(m, driver.Begin); err != nil {
		return err
	}
	// Stop lets a write under way finish, or it would cost an event each time.
	for q.sync(context.WithoutCancel(ctx)) != nil {
		if q.store.Stopping() || !notify.Sleep(ctx, errorPause) {
			return driver.ErrStopped
		}
	}
	return q.checkClaim(m)
}

func (q *queue) recordAttempt(ctx context.Context, m *message) error {
	c := m.Ref.claim
	q.mu.Lock()
	before := c.Retry
	c.Retry = retry{Seq: uint64(m.Seq), Attempts: m.Attempts + 1, At: m.RetryAt}
	q.mu.Unlock()
	err := q.sync(ctx)
	if err != nil {
		q.mu.Lock()
		defer q.mu.Unlock()
		c.Retry = before
	}
	return err
}

// releaseFollowOns sends the events before the cursor moves, so a crash in between
// repeats the attempt. JetStream then knows those that it already has by their message IDs.
func (q *queue) releaseFollowOns(ctx context.Context, m *message, events []*driver.Event) error {
	name := deliveryName(m)
	batch := make([]outgoing, len(events))
	for i, e := range events {
		batch[i] = outgoing{e, derivedID(name, strconv.Itoa(i), e.Topic, e.Key, string(e.Data)).String()}
	}
	return q.store.release(ctx, batch)
}

// deliveryName is the same for all attempts at the message, in any process.
func deliveryName(m *message) string {
	c := m.Ref.claim
	return fmt.Sprint(c.queue.recordID(), " ", m.Ref.subscription.ID, " ", c.replays, " ", m.Seq)
}

// LastOutage implements dispatch.Health. The store seldom uses its database, so it looks now.
func (s *store) LastOutage(ctx context.Context) time.Time {
	ctx, cancel := context.WithTimeout(ctx, pingTimeout)
	defer cancel()
	if err := s.DB.Pool.PingContext(ctx); err != nil && !errors.Is(err, context.DeadlineExceeded) {
		s.NoteOutage()
	}
	return s.Base.LastOutage(ctx)
}
