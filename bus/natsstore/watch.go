package natsstore

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/plugbus/plugbus/bus/internal/notify"
)

// watcher notices, while the process runs, that a stream has lost messages, is missing or is filling up.
type watcher struct {
	*store
	last         map[string]checkpoint // each stream's latest message, at the previous check
	missingSince time.Time             // zero while all streams are there
}

// watchStreams is the watcher's goroutine.
func (s *store) watchStreams(ctx context.Context) {
	s.logRecreated(s.recreatedByOpen)
	w := &watcher{store: s, last: map[string]checkpoint{}}
	for {
		if s.server.conn.IsConnected() && !s.setup.pending() {
			s.warn("the streams cannot be checked", w.checkAll(ctx))
		}
		if !notify.Sleep(ctx, watchEvery) {
			return
		}
	}
}

func (w *watcher) checkAll(ctx context.Context) error {
	missing := false
	for _, stream := range w.layout.streams() {
		err := w.check(ctx, stream)
		if hasCode(err, jetstream.JSErrCodeStreamNotFound) {
			missing = true
		} else if err != nil && !errors.Is(err, errRewound) {
			return err
		}
	}
	switch {
	case !missing:
		w.missingSince = time.Time{}
	case w.missingSince.IsZero():
		w.missingSince = time.Now()
	case time.Since(w.missingSince) >= recreateAfter:
		ctx, cancel := context.WithTimeout(ctx, recreateTimeout)
		defer cancel()
		_, created, err := w.openStreams(ctx)
		w.logRecreated(created)
		return err
	}
	return nil
}

func (w *watcher) check(ctx context.Context, stream string) error {
	info, err := w.server.info(ctx, stream)
	if err != nil {
		return err
	}
	if nearlyFull(info) && !isEventStream(stream) { // pruning looks after the events
		w.warn("stream "+stream+" is nearly full", errors.New(enlargeRemedy(stream)))
	}
	previous := w.last[stream]
	lost, err := w.server.hasLost(ctx, stream, info.State, previous)
	if err != nil {
		return err
	}
	w.last[stream] = checkpoint{info.State.LastSeq, info.State.LastTime}
	if lost {
		w.Log.Error("natsstore: a stream has gone back to an earlier state, and what it stored since then is lost", "stream", stream, "lostUpTo", previous.At)
	}
	if lost && isEventStream(stream) {
		// Readers check for themselves, but a client that is paused or down may have none.
		_, err = w.listVerifiedClients(ctx)
	}
	return err
}

// logRecreated logs that the streams were missing. During Open there is no logger yet, so it leaves that to the watcher.
func (s *store) logRecreated(streams []string) {
	if s.Log == nil {
		s.recreatedByOpen = streams
		return
	}
	for _, stream := range streams {
		s.Log.Error("natsstore: a stream was gone and is made anew; what it held is lost", "stream", stream)
	}
}
