package natsstore

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/plugbus/plugbus/bus/internal/notify"
)

// keepPruning is the goroutine that enforces the retention. The server cannot,
// as it does not know what has been handled.
func (s *store) keepPruning(ctx context.Context) {
	for notify.Sleep(ctx, errorPause) {
		if full := s.pruneNow.Wait(ctx, min(s.options.Retention/2, maxPruneEvery)); ctx.Err() == nil && !s.postponed.pending() {
			s.warn("old events are not pruned", errors.Join(s.pruneEvents(ctx, full), s.pruneTables(ctx)))
		}
	}
}

// pruneIfItHelps has the events pruned now, if the error is a lack of room that they take up.
func (s *store) pruneIfItHelps(err error) {
	if full, ok := errors.AsType[*noSpaceError](err); ok && full.eventsTakeIt() {
		s.pruneNow.Send()
	}
}

// nearlyFull reports whether the stream has reached 80% of its size limit.
func nearlyFull(stream answer) bool {
	limit := stream.Config.MaxBytes
	return limit > 0 && int64(stream.State.Bytes) > limit-limit/5
}

// pruneEvents removes handled events: the old ones or, if room is short, up to half the stream.
func (s *store) pruneEvents(ctx context.Context, full bool) error {
	stream, err := s.server.info(ctx, s.layout.events())
	if err != nil || stream.State.Msgs == 0 {
		return err
	}
	keep, err := s.firstSince(ctx, time.Now().Add(-s.options.Retention))
	if err != nil {
		return err
	}
	limit := stream.Config.MaxBytes
	refusesLargest := limit > 0 && int64(stream.State.Bytes)+maxMessage > limit
	if full || nearlyFull(stream) || refusesLargest {
		keep = max(keep, stream.State.FirstSeq+(stream.State.Msgs+1)/2)
	}
	if keep <= stream.State.FirstSeq {
		return nil
	}

	all, err := s.listClients(ctx)
	if err != nil {
		return err
	}
	// A cursor from before a loss would pass events that nobody has handled.
	err = s.verifyAllCheckpoints(ctx, all)
	if errors.Is(err, errRewound) {
		return nil // the next round has the new cursors
	} else if err != nil {
		return err
	}
	var mu sync.Mutex
	for _, r := range all {
		err := inParallel(ctx, s.slots(r.Subscriptions), func(ctx context.Context, at slot) error {
			filter, cursor := s.layout.filter(r.id, at.subscription, at.partition), r.Partitions[at.partition].cursor(at.subscription)
			unhandled, err := s.server.get(ctx, s.layout.events(), query{Seq: cursor + 1, Next: filter})
			if unhandled != nil {
				mu.Lock()
				defer mu.Unlock()
				keep = min(keep, unhandled.Seq)
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	if keep > max(stream.State.FirstSeq, 1) {
		_, err = s.server.ask(ctx, "PURGE", s.layout.events(), query{Seq: keep})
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
