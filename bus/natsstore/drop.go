package natsstore

import (
	"context"
	"crypto/rand"
	"slices"

	"github.com/plugbus/plugbus/bus/internal/notify"
)

// Each dropped event is counted by the process whose write of the record drops
// it, once that write is known to be stored. A write that got no answer may be,
// so it leaves a receipt in the record, which its process looks for later.

// maxReceipts bounds the receipts of a record. The oldest go first.
const maxReceipts = 32

// addReceipt returns a new receipt, which replaces the writer's previous one.
func (r *record) addReceipt(previous string) string {
	receipt := rand.Text()[:12]
	r.Receipts = append(slices.DeleteFunc(r.Receipts, func(other string) bool { return other == previous }), receipt)
	r.Receipts = r.Receipts[max(0, len(r.Receipts)-maxReceipts):]
	return receipt
}

// skippingWrite is a write of the record that passes AtMostOnce events.
type skippingWrite struct {
	receipt string
	skipped []*message
}

// noteSkipped remembers the skipped events that saveProgress has put into the record,
// and returns them. It needs q.syncing and q.mu.
func (q *queue) noteSkipped(r *record) (skipped []*message) {
	// By now another process may own the partitions of the previous write.
	if slices.Contains(r.Receipts, q.skipping.receipt) {
		q.markDeleted(q.skipping.skipped...)
		q.storedReceipt = q.skipping.receipt
	}
	for _, c := range q.claimsIn(r) {
		c.skipped = slices.DeleteFunc(c.skipped, func(m *message) bool { return m.Ref.deleted })
		skipped = append(skipped, c.skipped...)
	}
	if len(skipped) > 0 {
		q.skipping = skippingWrite{r.addReceipt(q.storedReceipt), skipped}
	}
	return skipped
}

// markDeleted notes that the record has passed the messages, so the dispatcher
// counts each as dropped unless it is handled. It needs q.mu.
func (q *queue) markDeleted(messages ...*message) {
	for _, m := range messages {
		m.Ref.deleted = true
		q.dispatcher.Deleted(m)
	}
}

// reportRemoved stops the claims that read a subscription which the record no
// longer has, and stores how far they got, for countRemoved. An attempt under
// way is left out there, and counted here if it fails. It needs q.mu.
func (q *queue) reportRemoved(r *record) {
	for _, c := range q.claimsIn(r) {
		for _, s := range c.feed {
			if r.has(s.ID) {
				continue
			}
			c.update(c.feed, true) // until apply gives it the new feed
			reached := c.cursor(s)
			if m := q.running(c.partition); m != nil && m.Ref.claim == c && m.Ref.subscription.ID == s.ID {
				reached = max(reached, uint64(m.Seq))
				q.markDeleted(m)
			}
			r.Partitions[c.partition].setCursor(s, reached)
		}
	}
}

// removal is the end of some of a client's subscriptions.
type removal struct {
	before  record
	after   *record
	gone    []subscription
	lastSeq uint64 // later events were not queued for them
	receipt string
	failed  bool // its write returned an error, but may be stored
}

// removeSubscriptions ends the subscriptions that pick returns. Even after an
// error, the caller gives the removal to countRemoved.
func (s *store) removeSubscriptions(ctx context.Context, id string, pick func(*record) []subscription) (*removal, error) {
	state, err := s.server.state(ctx, s.layout.events())
	if err != nil {
		return nil, err
	}
	defer s.capacity.invalidate()
	removed := &removal{lastSeq: state.LastSeq}
	_, err = s.update(ctx, id, func(r *record) error {
		removed.before, removed.after, removed.gone = r.snapshot(), r, pick(r)
		removed.receipt = r.addReceipt("")
		r.Version++
		r.unsubscribe(removed.gone...)
		return nil
	})
	if removed.after == nil {
		return nil, err
	}
	removed.failed = err != nil
	return removed, err
}

// countRemoved returns how many events the removal has dropped. If that cannot
// be found out now, it returns 0, and adds them to the client's count later.
func (s *store) countRemoved(ctx context.Context, client string, removed *removal) int {
	if removed == nil {
		return 0
	}
	if !removed.failed {
		if n, err := s.backlogOf(ctx, removed); err == nil {
			return n
		}
	}
	s.Go(func(ctx context.Context) {
		n, err := s.backlogOf(ctx, removed)
		for err != nil && notify.Sleep(ctx, errorPause) {
			n, err = s.backlogOf(ctx, removed)
		}
		if err != nil {
			s.Log.Warn("natsstore: the end of a subscription may have dropped events that Stats does not count", "client", client, "error", err)
			return
		}
		s.Dropped(client, n)
	})
	return 0
}

// backlogOf counts the events from where the partitions' owners have stopped up to the removal.
func (s *store) backlogOf(ctx context.Context, removed *removal) (int, error) {
	if removed.failed {
		r, _, err := s.read(ctx, removed.after.id)
		if err != nil || !slices.Contains(r.Receipts, removed.receipt) {
			return 0, err
		}
	}
	s.awaitSeen(ctx, removed.after)
	reported, _, err := s.read(ctx, removed.after.id)
	if err != nil {
		return 0, err
	}
	from := removed.before.snapshot()
	for p := range from.Partitions {
		from.Partitions[p].catchUp(&reported.Partitions[p], removed.gone)
	}
	beyond := from.snapshot()
	for p := range beyond.Partitions {
		beyond.Partitions[p].advance(removed.gone, removed.lastSeq)
	}
	later, _, err := s.countQueued(ctx, &beyond, removed.gone)
	if err != nil {
		return 0, err
	}
	all, _, err := s.countQueued(ctx, &from, removed.gone)
	if err != nil {
		return 0, err
	}
	return max(0, all-later), nil
}
