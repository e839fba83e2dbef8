package natsstore

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/plugbus/plugbus/bus/internal/notify"
)

// keepPruning is the goroutine that enforces the retention. The server cannot,
// as it does not know what has been handled.
func (s *store) keepPruning(ctx context.Context) {
	for notify.Sleep(ctx, minPruneEvery) {
		full := s.pruneNow.Wait(ctx, min(s.options.Retention/2, maxPruneEvery))
		if ctx.Err() == nil && !s.setup.pending() {
			s.warn("old events are not pruned", errors.Join(s.pruneEvents(ctx, full), s.pruneLeftovers(ctx)))
		}
	}
}

// pruneIfItHelps has the events pruned now, if the error is a lack of space that this would free.
func (s *store) pruneIfItHelps(err error) {
	if full, ok := errors.AsType[*noSpaceError](err); ok && full.pruningHelps() {
		s.pruneNow.Send()
	}
}

// nearlyFull reports whether the stream has reached 80% of its size limit.
func nearlyFull(stream response) bool {
	limit := stream.Config.MaxBytes
	return limit > 0 && int64(stream.State.Bytes) > limit-limit/5
}

// pruneEvents removes handled events: the old ones or, if space is short, up to half the stream.
func (s *store) pruneEvents(ctx context.Context, full bool) error {
	stream, err := s.server.info(ctx, s.layout.events())
	if err != nil || stream.State.Msgs == 0 {
		return err
	}
	firstKept, err := s.firstSince(ctx, time.Now().Add(-max(s.options.Retention, minRetention)))
	if err != nil {
		return err
	}
	limit := stream.Config.MaxBytes
	refusesLargest := limit > 0 && int64(stream.State.Bytes)+maxMessage > limit
	if full || nearlyFull(stream) || refusesLargest {
		firstKept = max(firstKept, stream.State.FirstSeq+(stream.State.Msgs+1)/2)
	}
	if firstKept <= stream.State.FirstSeq {
		return nil
	}

	// Check for a loss first: a cursor from before one would count events as handled that nobody has seen.
	all, err := s.listVerifiedClients(ctx)
	if errors.Is(err, errRewound) {
		return nil // the next round has the new cursors
	} else if err != nil {
		return err
	}
	firstKept, err = s.firstNeeded(ctx, all, firstKept)
	if err != nil {
		return err
	}
	if firstKept <= max(stream.State.FirstSeq, 1) {
		return nil
	}
	if _, err := s.server.api(ctx, "PURGE", s.layout.events(), query{Seq: firstKept}); err != nil {
		return err
	}
	return s.pruneHistories(ctx, all, firstKept)
}

// firstNeeded returns the first message that some client has not handled, or limit if that comes sooner. A client
// that is off must not fill the stream, so where its backlog alone is in the way, that becomes dead letters.
func (s *store) firstNeeded(ctx context.Context, clients []*record, limit uint64) (uint64, error) {
	for _, off := range []bool{false, true} {
		for _, r := range clients {
			if r.off() != off {
				continue
			}
			heads, err := s.firstQueued(ctx, r)
			if err != nil {
				return 0, err
			}
			if off {
				s.warn("the backlog of a module that is off holds up pruning", s.evictBacklog(ctx, r, heads, limit))
			}
			for _, seq := range heads {
				limit = min(limit, seq)
			}
		}
	}
	return limit, nil
}

// firstQueued returns the first message that the client has yet to handle in each topic and partition.
func (s *store) firstQueued(ctx context.Context, r *record) (seqs, error) {
	return s.findInPartitions(ctx, r.Subscriptions, func(ctx context.Context, at topicPartition) (*storedMessage, error) {
		return s.nextQueued(ctx, r, at)
	})
}

// nextQueued returns the first message beyond the record's cursor and outside its gaps, or nil.
func (s *store) nextQueued(ctx context.Context, r *record, at topicPartition) (*storedMessage, error) {
	for _, each := range r.Gaps.spansAfter(at.subscription, r.Partitions[at.partition].cursor(at.subscription)) {
		m, err := s.server.get(ctx, s.layout.events(), query{Seq: each.After + 1, Next: s.layout.filter(r.id, at)})
		if m == nil || m.Seq <= each.Last {
			return m, err
		}
	}
	return nil, nil
}

// pruneLeftovers removes what is kept elsewhere about events that the stream no longer has.
func (s *store) pruneLeftovers(ctx context.Context) error {
	state, err := s.server.state(ctx, s.layout.events())
	if err != nil {
		return err
	}
	return errors.Join(s.pruneRetries(ctx, state.FirstSeq), s.pruneTables(ctx, state))
}

// pruneRetries forgets the failed attempts at events that have been pruned. A record keeps
// those, with the last error's text, if the event has left the queue without an outcome,
// as it does when its subscription ends.
func (s *store) pruneRetries(ctx context.Context, firstKept uint64) error {
	if firstKept <= 1 {
		return nil
	}
	// The claims come first, as each sync copies their retries into the record.
	for _, q := range s.allQueues() {
		q.pruneRetries(firstKept)
	}
	clients, err := s.listClients(ctx)
	if err != nil {
		return err
	}
	expired := func(p progress) bool { return p.Retry.isBefore(firstKept) }
	return forEach(ctx, clients, func(ctx context.Context, r *record) error {
		if !slices.ContainsFunc(r.Partitions, expired) {
			return nil
		}
		_, err := s.updateRecord(ctx, r.id, func(stored *record) error {
			if stored.Replays == r.Replays { // else the stream may have gone back, and its numbers mean other messages
				for p := range stored.Partitions {
					stored.Partitions[p].pruneRetry(firstKept)
				}
			}
			return nil
		})
		return err
	})
}

func (q *queue) pruneRetries(firstKept uint64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, c := range q.claims {
		if c != nil {
			c.pruneRetry(firstKept)
		}
	}
}

// pruneTables keeps the marks of Once for as long as the stream may have their events.
func (s *store) pruneTables(ctx context.Context, state jetstream.StreamState) error {
	before := time.Now().Add(-s.options.Retention)
	if state.Msgs > 0 && state.FirstTime.Before(before) {
		before = state.FirstTime
	}
	return errors.Join(s.DB.PruneOnce(ctx, before.Add(-clockSkew)), s.DB.PruneKeys(ctx))
}
