package natsstore

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// checkpoint identifies a message by its sequence number and the time at which it was stored.
//
// A server that loses its latest writes gives their numbers to new messages, which
// a client's cursors would skip. So each client keeps a checkpoint at or beyond all
// its cursors. After a loss that message is gone, or has another time.
type checkpoint struct {
	Seq uint64    `json:"seq"`
	At  time.Time `json:"at"`
}

func (c *checkpoint) raise(to checkpoint) {
	if to.Seq > c.Seq {
		*c = to
	}
}

// errRewound says that cursors which were read earlier are out of date.
var errRewound = errors.New("natsstore: the client's cursors have just been moved back")

// lastCheckpoint returns the latest message in the stream of events.
func (s *store) lastCheckpoint(ctx context.Context) (checkpoint, error) {
	state, err := s.server.state(ctx, s.layout.events())
	return checkpoint{state.LastSeq, state.LastTime}, err
}

// checkpointBefore returns the last message that the server stored before the time.
func (s *store) checkpointBefore(ctx context.Context, since time.Time) (checkpoint, error) {
	first, err := s.firstSince(ctx, since)
	if err != nil || first <= 1 {
		return checkpoint{}, err
	}
	m, err := s.server.get(ctx, s.layout.events(), query{Seq: first - 1})
	if m == nil {
		return checkpoint{first - 1, since.UTC()}, err // it is pruned
	}
	return checkpoint{m.Seq, m.Time}, nil
}

// hasLost reports whether the stream has lost the checkpoint's message. Read the state
// after taking the checkpoint and before this call, or a stream that grows could look like one that has shrunk.
func (s server) hasLost(ctx context.Context, stream string, state jetstream.StreamState, c checkpoint) (bool, error) {
	if c.Seq == 0 || c.Seq == state.LastSeq && c.At.Equal(state.LastTime) {
		return false, nil
	}
	m, err := s.get(ctx, stream, query{Seq: c.Seq})
	if m == nil {
		return err == nil && c.Seq > state.LastSeq, err // a lower number was pruned
	}
	return !m.Time.Equal(c.At), nil
}

// verifyCheckpoints rewinds the client if the stream has lost messages that it
// had read. It returns errRewound if this call or another process has moved the cursors back.
//
// It checks both the record's checkpoint and this process's, as the higher one
// may be from after a loss, and so hide it.
func (s *store) verifyCheckpoints(ctx context.Context, id string) error {
	var local checkpoint
	var replays int
	q := s.queueOf(id)
	if q != nil {
		q.mu.Lock()
		local, replays = q.newest, q.cached.Load().Replays
		q.mu.Unlock()
	}
	r, err := s.readRecord(ctx, id)
	switch {
	case err != nil:
		return err
	case q != nil && r.Replays != replays:
		q.syncNow.Send()
		return errRewound
	case local.Seq == 0 && r.Newest.Seq == 0:
		return nil
	}
	state, err := s.server.state(ctx, s.layout.events())
	if err != nil {
		return err
	}
	for _, c := range slices.Compact([]checkpoint{local, r.Newest, r.History.Noted}) {
		lost, err := s.server.hasLost(ctx, s.layout.events(), state, c)
		if err != nil {
			return err
		}
		if lost {
			return cmp.Or(s.rewindAfterLoss(ctx, r, c), errRewound)
		}
	}
	return nil
}

// verifyAfter is verifyCheckpoints, unless one has begun after the given time and passed. So readers that start together share one.
func (q *queue) verifyAfter(ctx context.Context, after time.Time) error {
	return q.verifying.Do(ctx, func() error {
		if q.verifiedAt.After(after) {
			return nil
		}
		began := time.Now()
		if err := q.store.verifyCheckpoints(ctx, q.recordID()); err != nil {
			return err
		}
		q.verifiedAt = began
		return nil
	})
}

// rewindAfterLoss makes the client go on from the first message that came after
// the loss, unless another process has rewound it since checked was read.
func (s *store) rewindAfterLoss(ctx context.Context, checked *record, lost checkpoint) error {
	lastKept, err := s.checkpointBefore(ctx, lost.At.Add(time.Nanosecond))
	if err != nil {
		return err
	}
	_, err = s.updateRecord(ctx, checked.id, func(r *record) error {
		if r.Version == 0 || r.Replays != checked.Replays {
			return errRewound
		}
		s.addLocalProgress(r)
		r.rewind(r.Subscriptions, lastKept.Seq+1)
		for i := range r.Subscriptions {
			r.Subscriptions[i].Since = min(r.Subscriptions[i].Since, lastKept.Seq)
		}
		r.Gaps = r.Gaps.afterLoss(lastKept.Seq)
		r.Newest = lastKept
		r.restartHistory(0) // notes of the events that are kept may be among the lost messages
		return nil
	})
	// A write whose answer is lost may be stored all the same, and then no later check finds the loss.
	if !errors.Is(err, errRewound) && !wasRefused(err) {
		s.Log.Error("natsstore: the server has lost its latest messages, or the stream was made anew; the client goes on with what is there",
			"client", checked.name(), "lostUpTo", lost.At)
		s.notifyMembers(checked.id)
	}
	s.requestSync(checked.id)
	return err
}

// listVerifiedClients is listClients, with verifyCheckpoints for each client, whether it runs or not.
func (s *store) listVerifiedClients(ctx context.Context) ([]*record, error) {
	all, err := s.listClients(ctx)
	for _, r := range all {
		err = cmp.Or(s.verifyCheckpoints(ctx, r.id), err)
		if err != nil && !errors.Is(err, errRewound) { // after one rewind, the others may need theirs too
			break
		}
	}
	return all, err
}
