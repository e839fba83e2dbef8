package natsstore

import (
	"context"
	"crypto/rand"
	"slices"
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
	skipped []*claim
}

// noteSkipped remembers the skipped events that save has put into the record,
// and returns them. It needs q.syncing and q.mu.
func (q *queue) noteSkipped(r *record) (skipped []*claim) {
	// By now another process may own the partitions of the previous write.
	if slices.Contains(r.Receipts, q.skipping.receipt) {
		makeFinal(q.skipping.skipped)
		q.storedReceipt = q.skipping.receipt
	}
	for _, l := range q.lanesIn(r) {
		l.skipped = slices.DeleteFunc(l.skipped, func(c *claim) bool { return c.final })
		skipped = append(skipped, l.skipped...)
	}
	if len(skipped) > 0 {
		q.skipping = skippingWrite{r.addReceipt(q.storedReceipt), skipped}
	}
	return skipped
}

func makeFinal(claims []*claim) {
	for _, c := range claims {
		c.makeFinal()
	}
}

// reportRemoved stops the lanes that read a subscription which the record no
// longer has, and stores how far they got, for countRemoved. An attempt under
// way is left out there, and counted here if it fails. It needs q.mu.
func (q *queue) reportRemoved(r *record) {
	for _, l := range q.lanesIn(r) {
		for _, s := range l.feed {
			if r.has(s.ID) {
				continue
			}
			l.leaving = true // until adopt gives it the new feed
			reached := l.cursor(s)
			if c := q.busy[l.partition]; c != nil && c.lane == l && c.subscription.ID == s.ID {
				reached = max(reached, c.seq)
				c.makeFinal()
			}
			r.Partitions[l.partition].setCursor(s, reached)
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
	defer s.room.resurvey()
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
	s.spawn(func(ctx context.Context) {
		n, err := s.backlogOf(ctx, removed)
		for err != nil && sleep(ctx, retryPause) {
			n, err = s.backlogOf(ctx, removed)
		}
		if err != nil {
			s.log.Warn("natsstore: the end of a subscription may have dropped events that Stats does not count", "client", client, "error", err)
			return
		}
		s.dropped(client, n)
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
	later, _, err := s.backlog(ctx, &beyond, removed.gone)
	if err != nil {
		return 0, err
	}
	all, _, err := s.backlog(ctx, &from, removed.gone)
	if err != nil {
		return 0, err
	}
	return max(0, all-later), nil
}
