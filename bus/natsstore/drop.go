package natsstore

import (
	"context"
	"crypto/rand"
	"slices"

	"github.com/plugbus/plugbus/bus/internal/notify"
)

// An event is dropped by a write of the record, which moves an AtMostOnce cursor
// past it or removes its subscription. The writer counts the drop once it knows that
// the write is stored. A write that got no answer may be stored too, so each such
// write adds a random token, the receipt, which its process looks for later.

// maxReceipts bounds the receipts of a record. The oldest go first.
const maxReceipts = 32

// addReceipt returns a new receipt, which replaces the writer's previous one.
func (r *record) addReceipt(previous string) string {
	receipt := rand.Text()[:12]
	r.Receipts = append(slices.DeleteFunc(r.Receipts, func(other string) bool { return other == previous }), receipt)
	r.Receipts = r.Receipts[max(0, len(r.Receipts)-maxReceipts):]
	return receipt
}

// skipWrite is a write of the record that moves cursors past AtMostOnce events.
type skipWrite struct {
	receipt string
	skipped []*message
}

// addSkipReceipt adds a receipt if saveProgress has moved the record's cursors past skipped events. It needs q.syncing and q.mu.
func (q *queue) addSkipReceipt(r *record) {
	var skipped []*message
	for _, c := range q.validClaims(r) {
		c.skipped = slices.DeleteFunc(c.skipped, func(m *message) bool { return m.Ref.deleted })
		skipped = append(skipped, c.skipped...)
	}
	if len(skipped) > 0 {
		q.lastSkip = skipWrite{r.addReceipt(q.storedReceipt), skipped}
	}
}

// confirmSkipped marks the events of the latest skipWrite as deleted if the stored record has
// its receipt, even if another process owns their partitions by now. It needs q.syncing and q.mu.
func (q *queue) confirmSkipped(stored *record) {
	if slices.Contains(stored.Receipts, q.lastSkip.receipt) {
		q.markDeleted(q.lastSkip.skipped...)
		q.storedReceipt, q.lastSkip = q.lastSkip.receipt, skipWrite{}
	}
}

// markDeleted tells the dispatcher that the messages will not come again. It
// counts each as dropped, unless an attempt at it succeeds. It needs q.mu.
func (q *queue) markDeleted(messages ...*message) {
	for _, m := range messages {
		m.Ref.deleted = true
		m.Ref.finish(m) // the dispatcher reports only those that a worker has
		q.dispatcher.Deleted(m)
	}
}

// reportRemoved revokes the claims that read a subscription which the record no longer
// has, and stores how far they got, from where countRemoved counts. A running attempt
// is reported as done, and this process counts it if it fails. It needs q.mu.
func (q *queue) reportRemoved(r *record) {
	for _, c := range q.validClaims(r) {
		for _, s := range c.subscriptions {
			if r.Subscriptions.hasID(s.ID) {
				continue
			}
			c.revoke() // until apply gives it the remaining subscriptions
			reached := c.cursor(s)
			for _, m := range q.running(c.partition) {
				if m.Ref.claim == c && m.Ref.subscription.ID == s.ID && !c.hasPassed(m) {
					reached = uint64(m.Seq)
					q.markDeleted(m)
					q.addPending(m)
				}
			}
			r.Partitions[c.partition].setCursor(s, reached)
			r.History.advanceEnded(s, c.partition, reached)
			q.savePending(r)
		}
	}
}

// removal is a write of the record that ends some subscriptions.
type removal struct {
	before, after *record // nil if no write was tried
	gone          subscriptionList
	lastSeq       uint64 // the end of the stream then; later events were never queued for them
	receipt       string
	err           error // even if it is set, the write may be stored
}

// removeSubscriptions ends the subscriptions that pick returns. Give the result to countRemoved, even if it has an error.
func (s *store) removeSubscriptions(ctx context.Context, id string, pick func(*record) subscriptionList) removal {
	last, err := s.lastCheckpoint(ctx)
	if err != nil {
		return removal{err: err}
	}
	defer s.capacity.invalidate()
	removed := removal{lastSeq: last.Seq}
	_, removed.err = s.updateRecord(ctx, id, func(r *record) error {
		removed.before, removed.after, removed.gone = r.clone(), r, pick(r)
		removed.receipt = r.addReceipt("")
		r.Version++
		r.unsubscribe(removed.gone)
		r.addEnded(removed.gone, removed.before, last.Seq)
		return nil
	})
	return removed
}

// countRemoved returns how many events the removal has dropped. If that cannot
// be found out now, it returns 0, and adds them to the client's count later.
func (s *store) countRemoved(ctx context.Context, client string, removed removal) int {
	if removed.after == nil {
		return 0
	}
	if removed.err == nil {
		if n, err := s.removedBacklog(ctx, removed); err == nil {
			return n
		}
	}
	s.Go(func(ctx context.Context) {
		n, err := s.removedBacklog(ctx, removed)
		for err != nil && notify.Sleep(ctx, errorPause) {
			n, err = s.removedBacklog(ctx, removed)
		}
		if err != nil {
			s.Log.Warn("natsstore: the end of a subscription may have dropped events that Stats does not count", "client", client, "error", err)
			return
		}
		s.Dropped(client, n)
	})
	return 0
}

// removedBacklog counts the events between where the partitions' owners have stopped and removed.lastSeq.
func (s *store) removedBacklog(ctx context.Context, removed removal) (int, error) {
	if removed.err != nil {
		r, err := s.readRecord(ctx, removed.after.id)
		if err != nil || !slices.Contains(r.Receipts, removed.receipt) {
			return 0, err
		}
	}
	s.awaitSeen(ctx, removed.after)
	reported, err := s.readRecord(ctx, removed.after.id)
	if err != nil {
		return 0, err
	}
	from := removed.before.clone()
	for p := range from.Partitions {
		from.Partitions[p].catchUp(&reported.Partitions[p], removed.gone)
	}
	// The server counts only from a cursor to the end of the stream, so subtract two counts.
	to := from.clone()
	for p := range to.Partitions {
		to.Partitions[p].advance(removed.lastSeq, removed.gone...)
	}
	later, err := s.countQueued(ctx, to, removed.gone)
	if err != nil {
		return 0, err
	}
	all, err := s.countQueued(ctx, from, removed.gone)
	return max(0, all.messages-later.messages), err
}
