package natsstore

import (
	"context"
	"errors"
	"time"

	"github.com/plugbus/plugbus/bus/internal/notify"
)

// keepPruning is the goroutine that enforces the retention. The server cannot,
// as it does not know what has been handled.
func (s *store) keepPruning(ctx context.Context) {
	for notify.Sleep(ctx, minPruneEvery) {
		full := s.pruneNow.Wait(ctx, min(s.options.Retention/2, maxPruneEvery))
		if ctx.Err() == nil && !s.setup.pending() {
			s.warn("old events are not pruned", errors.Join(s.pruneEvents(ctx, full), s.pruneTables(ctx)))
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
	firstKept, err := s.firstSince(ctx, time.Now().Add(-s.options.Retention))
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
	for _, r := range all {
		firstUnhandled, err := s.findInPartitions(ctx, r.Subscriptions, func(at topicPartition) query {
			return query{Seq: r.Partitions[at.partition].cursor(at.subscription) + 1, Next: s.layout.filter(r.id, at)}
		})
		if err != nil {
			return err
		}
		for _, seq := range firstUnhandled {
			firstKept = min(firstKept, seq)
		}
	}
	if firstKept > max(stream.State.FirstSeq, 1) {
		_, err = s.server.api(ctx, "PURGE", s.layout.events(), query{Seq: firstKept})
	}
	return err
}

// pruneTables keeps the marks of Once for as long as the stream may have their events.
func (s *store) pruneTables(ctx context.Context) error {
	state, err := s.server.state(ctx, s.layout.events())
	if err != nil {
		return err
	}
	before := time.Now().Add(-s.options.Retention)
	if state.Msgs > 0 && state.FirstTime.Before(before) {
		before = state.FirstTime
	}
	return errors.Join(s.DB.PruneOnce(ctx, before.Add(-clockSkew)), s.DB.PruneKeys(ctx))
}
