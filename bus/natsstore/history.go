package natsstore

import (
	"context"
	"maps"
	"slices"
	"time"
)

// history is the part of a record that says where a cursor has passed events without handling
// them. It changes in the same write as the cursors. The first release erases it with each of its writes.
type history struct {
	Kept    bool             `json:"kept"`              // false once it has been erased
	Changes []change         `json:"changes,omitempty"` // oldest first
	Pending map[string]spans `json:"pending,omitempty"` // by process; see pending.go
	// Noted is a message at or after every note that the cursors rely on. If the server has lost it, notes may be missing too.
	Noted checkpoint `json:"noted,omitzero"`
}

// change is what happened to some messages of the subscriptions that the record had at that Version.
type change struct {
	Kind    changeKind `json:"kind"`
	Version int        `json:"version"`
	Spans   spans      `json:"spans"`

	// An ended subscription was to get the messages in Spans, and got those up to its Cursors.
	Subscription subscription `json:"subscription,omitzero"`
	Cursors      []uint64     `json:"cursors,omitempty"` // by partition
	At           time.Time    `json:"at,omitzero"`
}

type changeKind string

const (
	replayed    changeKind = "replayed"
	switchedOff changeKind = "off"
	ended       changeKind = "ended"
	interrupted changeKind = "interrupted" // their process has gone, and their outcomes were pending
	unrecorded  changeKind = "unrecorded"  // their notes or history are missing
)

// spans has a span for each of some partitions, or one for allPartitions. It is never changed.
type spans map[int]span

const allPartitions = -1

func inAllPartitions(after, last uint64) spans { return spans{allPartitions: {after, last}} }

func (s span) has(seq uint64) bool { return s.After < seq && seq <= s.Last }

func (all spans) has(partition int, seq uint64) bool {
	return all[partition].has(seq) || all[allPartitions].has(seq)
}

// including returns the smallest span that also has the message.
func (s span) including(seq uint64) span {
	if s == (span{}) {
		return span{seq - 1, seq}
	}
	return span{min(s.After, seq-1), max(s.Last, seq)}
}

// last returns the latest message that the change is about.
func (c change) last() (last uint64) {
	for _, each := range c.Spans {
		last = max(last, each.Last)
	}
	for _, cursor := range c.Cursors {
		last = max(last, cursor)
	}
	return last
}

func (h history) clone() history {
	h.Changes, h.Pending = slices.Clone(h.Changes), maps.Clone(h.Pending)
	for i := range h.Changes {
		h.Changes[i].Cursors = slices.Clone(h.Changes[i].Cursors)
	}
	return h
}

// A record is written often, so it keeps only maxChanges, and fewer if they could list more than maxChangedPartitions.
const maxChanges, maxChangedPartitions = 64, 2048

// addChange makes space by giving up on the oldest changes, and on all events before their end.
func (r *record) addChange(c change) {
	r.History.Changes = append(r.History.Changes, c)
	if all := r.History.Changes; len(all) > min(maxChanges, maxChangedPartitions/len(r.Partitions)) {
		last := max(all[0].last(), all[1].last())
		all[1] = change{Kind: unrecorded, Version: max(all[0].Version, all[1].Version), Spans: inAllPartitions(0, last)}
		r.History.Changes = all[1:]
	}
}

// restartHistory replaces a history that cannot be trusted. The messages that the cursors have passed are then unrecorded, and so are all up to floor.
func (r *record) restartHistory(floor uint64) {
	passed := spans{}
	for p := range r.Partitions {
		last := floor
		for _, s := range r.Subscriptions {
			last = max(last, s.Since, r.Partitions[p].cursor(s)) // a replay may have moved the cursor back
		}
		if last > 0 {
			passed[p] = span{0, last}
		}
	}
	r.History = history{Kept: true}
	if len(passed) > 0 {
		r.addChange(change{Kind: unrecorded, Version: r.Version, Spans: passed})
	}
}

// addUnrecorded extends the latest change if that is of the same sort, as a full stream refuses many notes in a row.
func (r *record) addUnrecorded(missing span) {
	if n := len(r.History.Changes); n > 0 {
		latest := r.History.Changes[n-1]
		if before := latest.Spans[allPartitions]; latest.Kind == unrecorded && before.Last > 0 {
			missing = missing.including(before.After + 1).including(before.Last)
			r.History.Changes = r.History.Changes[:n-1]
		}
	}
	r.addChange(change{Kind: unrecorded, Version: r.Version, Spans: spans{allPartitions: missing}})
}

// addReplay follows a rewind. Notes from before this Version no longer count for those messages.
func (r *record) addReplay(again span) {
	r.addChange(change{Kind: replayed, Version: r.Version, Spans: spans{allPartitions: again}})
}

// asChange returns the gap, as far as the message last.
func (g gap) asChange(last uint64) change {
	return change{Kind: switchedOff, Version: g.Version, Spans: inAllPartitions(g.After, min(g.Last, last))}
}

// addEnded keeps how far the subscriptions had got in the record before, when the stream ended at the message last.
func (r *record) addEnded(gone subscriptionList, before *record, last uint64) {
	if len(gone) == 0 {
		return
	}
	for _, g := range before.Gaps { // a later replay would cut them, but not for these subscriptions
		r.addChange(g.asChange(last))
	}
	// Readers go backwards, and must find a topic's own subscription before that to all topics.
	others := gone.where(func(s subscription) bool { return !s.singleTopic() })
	for _, s := range append(others, gone.where(subscription.singleTopic)...) {
		c := change{Kind: ended, Version: r.Version, Spans: inAllPartitions(0, last), Subscription: s, At: time.Now().UTC()}
		for p := range before.Partitions {
			c.Cursors = append(c.Cursors, before.Partitions[p].cursor(s))
		}
		r.addChange(c)
	}
}

// advanceEnded stores how far a partition's owner had got when it learned that the subscription has ended.
func (h *history) advanceEnded(s subscription, partition int, reached uint64) {
	for _, c := range h.Changes {
		if c.Kind == ended && c.Subscription.ID == s.ID {
			c.Cursors[partition] = max(c.Cursors[partition], reached)
		}
	}
}

// pruneHistories removes the changes that are only about messages before firstKept.
func (s *store) pruneHistories(ctx context.Context, clients []*record, firstKept uint64) error {
	expired := func(c change) bool { return c.last() < firstKept }
	return forEach(ctx, clients, func(ctx context.Context, r *record) error {
		if !slices.ContainsFunc(r.History.Changes, expired) {
			return nil
		}
		_, err := s.updateRecord(ctx, r.id, func(stored *record) error {
			if stored.Replays == r.Replays { // else the stream may have gone back, and its numbers mean other messages
				stored.History.Changes = slices.DeleteFunc(stored.History.Changes, expired)
			}
			return nil
		})
		return err
	})
}
