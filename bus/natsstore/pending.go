package natsstore

import (
	"context"
	"maps"
	"slices"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

// A cursor passes a message before its outcome is known if the client is AtMostOnce, or if the
// subscription ends during the attempt. The same write lists the message as pending. It stays so
// until it is handled, or its drop has a note. If its process goes first, its fate is unknown.

// pendingOutcome is what is known of such a message.
type pendingOutcome struct {
	version int          // of the record, when the cursor passed it
	loss    *failureInfo // nil while an attempt may still succeed
}

// addPending needs q.mu.
func (q *queue) addPending(m *message) {
	if q.pending[m] == nil {
		q.pending[m] = &pendingOutcome{version: q.cached.Load().Version}
	}
}

// settlePending takes the outcome of a message, if that is pending. It needs q.mu.
func (q *queue) settlePending(m *message, outcome driver.Outcome) {
	p := q.pending[m]
	switch {
	case p == nil:
	case outcome.DropsFailed():
		p.loss = &failureInfo{Attempts: 1, Error: []byte(outcome.Failure.Text), Stack: []byte(outcome.Failure.Stack)}
	case outcome.Action == driver.Ack:
		delete(q.pending, m)
	case outcome.Action == driver.Drop && m.Attempts == 0:
		p.loss = &failureInfo{Error: []byte(driver.LostToFullQueue)}
	}
}

// abandonPending is for a message that will get no further outcome. It needs q.mu.
func (q *queue) abandonPending(m *message) {
	p := q.pending[m]
	switch {
	case p == nil || p.loss != nil:
	case q.AtMostOnce:
		p.loss = &failureInfo{Attempts: 1, Error: []byte(driver.LostToInterruption)}
	default:
		p.loss = &failureInfo{Attempts: m.Attempts + 1, Error: []byte(driver.LostToUnsubscribe)}
	}
}

// savePending lists this process's pending messages in the record. It needs q.mu.
func (q *queue) savePending(r *record) {
	pending := spans{}
	for m := range q.pending {
		pending[m.Partition] = pending[m.Partition].including(uint64(m.Seq))
	}
	r.History.setPending(q.store.process, pending)
}

func (h *history) setPending(process string, pending spans) {
	if len(pending) == 0 {
		delete(h.Pending, process)
		return
	}
	if h.Pending == nil {
		h.Pending = map[string]spans{}
	}
	h.Pending[process] = pending
}

// undoShrinking puts back the spans that were stored, if they include the present ones.
// So a success is no reason for a write, and goes with the next attempt or heartbeat.
func (h *history) undoShrinking(process string, stored spans) {
	for p, now := range h.Pending[process] {
		if !stored[p].has(now.After+1) || !stored[p].has(now.Last) {
			return
		}
	}
	h.setPending(process, stored)
}

// interruptPending ends the wait for outcomes from processes that are no longer members.
func (r *record) interruptPending() {
	for process, pending := range r.History.Pending {
		if _, isMember := r.Members[process]; !isMember {
			r.addChange(change{Kind: interrupted, Version: r.Version, Spans: pending})
			delete(r.History.Pending, process)
		}
	}
}

// noteDrops stores the notes of the pending messages that are lost. Call it with q.syncing, after a write of the record.
func (q *queue) noteDrops(ctx context.Context) error {
	lost, notes := q.collectDrops()
	if len(lost) == 0 {
		return nil
	}
	if err := q.store.noteFailures(ctx, q.recordID(), notes...); err != nil {
		return err
	}
	if err := q.raiseNoted(ctx); err != nil {
		return err
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, m := range lost {
		delete(q.pending, m)
	}
	return nil
}

// collectDrops returns those messages, and one note for all in a block that were lost in the same way.
func (q *queue) collectDrops() (lost []*message, notes []note) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if len(q.pending) == 0 {
		return nil, nil
	}
	running := map[*message]bool{}
	for _, a := range q.dispatcher.Running() {
		running[a.Message] = true
	}
	type likeness struct {
		subject, cause string
		version        int
	}
	alike := map[likeness]note{}
	for m, p := range q.pending {
		if m.Ref.claim.reader != m.Ref.reader && !running[m] { // a batch gave it back, and the dispatcher has forgotten it
			q.abandonPending(m)
		}
		switch {
		case p.loss == nil:
		case m.Ref.deleted:
			key := likeness{q.store.layout.blockNotes(uint64(m.Seq)), string(p.loss.Error), p.version}
			seqs := append(alike[key].Seqs, uint64(m.Seq))
			alike[key] = note{Kind: dropped, Client: q.recordID(), Version: p.version, Seqs: seqs, Failure: *p.loss, subject: key.subject}
			lost = append(lost, m)
		case q.claims[m.Partition] != m.Ref.claim:
			delete(q.pending, m) // its cursor was never stored, so it comes again
		}
	}
	return lost, slices.Collect(maps.Values(alike))
}

// raiseNoted comes between storing a note and moving the cursor, or ending the pending outcome, that relies on it.
func (q *queue) raiseNoted(ctx context.Context) error {
	last, err := q.store.lastCheckpoint(ctx)
	if err != nil {
		return err
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.noted.raise(last)
	return nil
}
