package natsstore

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
)

// evictBatch is how many events evictBacklog moves for each write of the record.
const evictBatch = 256

// errSwitchedOn ends evictBacklog.
var errSwitchedOn = errors.New("natsstore: the client has just been switched on or replayed")

// evictBacklog makes dead letters of what a client that is off has queued before the
// message limit. It moves heads, from firstQueued, as far as it has stored that.
func (s *store) evictBacklog(ctx context.Context, r *record, heads seqs, limit uint64) error {
	for {
		moved := maps.Clone(heads)
		letters, err := s.evictSome(ctx, r, moved, limit)
		if err != nil || letters == 0 && maps.Equal(moved, heads) {
			return err
		}
		noted, err := s.lastCheckpoint(ctx)
		if err != nil {
			return err
		}
		_, err = s.updateRecord(ctx, r.id, func(stored *record) error {
			if !stored.off() || stored.Replays != r.Replays {
				return errSwitchedOn
			}
			remaining := r.Subscriptions.where(func(s subscription) bool { return stored.Subscriptions.hasID(s.ID) })
			for p := range stored.Partitions {
				stored.Partitions[p].catchUp(&r.Partitions[p], remaining)
			}
			stored.Newest.raise(r.Newest)
			stored.History.Noted.raise(noted)
			return nil
		})
		if err != nil {
			return err
		}
		if letters > 0 {
			s.Log.Warn("natsstore: queued events of a module that is off are now dead letters, so that the stream can be pruned; "+
				"redrive them just before you switch it on",
				"client", r.name(), "events", letters)
		}
		clear(heads)
		maps.Copy(heads, moved)
	}
}

// evictSome stores a batch of those letters, oldest first, and moves heads and the cursors of r past their events.
func (s *store) evictSome(ctx context.Context, r *record, heads seqs, limit uint64) (letters int, err error) {
	for letters < evictBatch && len(heads) > 0 {
		at := slices.MinFunc(slices.Collect(maps.Keys(heads)), func(x, y topicPartition) int { return cmp.Compare(heads[x], heads[y]) })
		m, err := s.nextQueued(ctx, r, at)
		switch {
		case err != nil:
			return letters, err
		case m == nil:
			delete(heads, at)
			continue
		case m.Seq != heads[at]: // another topic or partition may have an older one
			heads[at] = m.Seq
			continue
		case m.Seq >= limit:
			return letters, nil
		}
		// The subscription to all topics also finds the events of those that have their own.
		topic, subscribed := s.layout.topicOf(m.Subject, m.header())
		if through, _ := r.Subscriptions.match(subscribed); through == at.subscription {
			if err := s.evict(ctx, r, topic, m); err != nil {
				return letters, err
			}
			letters++
		}
		r.Partitions[at.partition].advance(m.Seq, at.subscription)
		r.Newest.raise(checkpoint{m.Seq, m.Time})
	}
	return letters, nil
}

// evict stores one dead letter. If several processes prune at once, JetStream drops the repeats by their message ID.
func (s *store) evict(ctx context.Context, r *record, topic string, m *storedMessage) error {
	e := decode(topic, m.header(), m.Data, m.Seq, m.Time)
	info := failureInfo{Error: []byte("natsstore: the module was switched off, and the stream had to be pruned before it handled this event; redrive it")}
	return s.keepDeadLetter(ctx, r, m.Seq, e, derivedID("evict", r.id, strconv.FormatUint(m.Seq, 10), m.Time.UTC().String()), info)
}
