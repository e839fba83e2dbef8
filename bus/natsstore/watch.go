package natsstore

import (
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/plugbus/plugbus/bus/internal/notify"
)

// watcher notices that a stream has gone back, is gone or is filling up while the process runs.
type watcher struct {
	*store
	ends         map[string]checkpoint // by stream, at the latest look
	missingSince time.Time             // zero while all are there
}

// watchStreams is the watcher's goroutine.
func (s *store) watchStreams(ctx context.Context) {
	w := &watcher{store: s, ends: map[string]checkpoint{}}
	for {
		if s.server.conn.IsConnected() && !s.postponed.pending() {
			s.warn("the streams cannot be checked", w.look(ctx))
		}
		w.logRemade()
		if !notify.Sleep(ctx, watchEvery) {
			return
		}
	}
}

func (w *watcher) look(ctx context.Context) error {
	missing := false
	for _, stream := range w.layout.streams() {
		err := w.lookAt(ctx, stream)
		if hasCode(err, jetstream.JSErrCodeStreamNotFound) {
			missing = true
		} else if err != nil {
			return err
		}
	}
	switch {
	case !missing:
		w.missingSince = time.Time{}
	case w.missingSince.IsZero():
		w.missingSince = time.Now()
	case time.Since(w.missingSince) >= remakeAfter:
		return w.remake(ctx)
	}
	return nil
}

func (w *watcher) lookAt(ctx context.Context, stream string) error {
	info, err := w.server.info(ctx, stream)
	if err != nil {
		return err
	}
	if nearlyFull(info) && !holdsEvents(stream) { // pruning looks after the events
		w.warn("stream "+stream+" is nearly full", errors.New(enlarge(stream)))
	}
	state, end := info.State, w.ends[stream]
	lost, err := w.server.lost(ctx, stream, state, end)
	if err != nil {
		return err
	}
	w.ends[stream] = checkpoint{state.LastSeq, state.LastTime}
	if !lost {
		return nil
	}
	w.Log.Error("natsstore: a stream has gone back to an earlier state, and what it stored since then is lost", "stream", stream, "lostUpTo", end.At)
	if stream != w.layout.events() {
		return nil
	}
	// Readers check for themselves, but a client that is paused or down has none.
	all, err := w.listClients(ctx)
	if err == nil {
		err = w.verifyAllCheckpoints(ctx, all)
	}
	if errors.Is(err, errRewound) {
		return nil
	}
	return err
}

func (w *watcher) remake(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, remakeTimeout)
	defer cancel()
	options := w.options
	options.Partitions = w.layout.partitions
	_, made, err := openLayout(ctx, w.server, options, 0)
	w.noteRemade(made)
	return err
}

// noteRemade keeps the streams' names for the watcher, as Open has no logger yet.
func (s *store) noteRemade(streams []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.remade = append(s.remade, streams...)
}

func (w *watcher) logRemade() {
	w.mu.Lock()
	streams := w.remade
	w.remade = nil
	w.mu.Unlock()
	for _, stream := range streams {
		w.Log.Error("natsstore: a stream was gone and is made anew; what it held is lost", "stream", stream)
	}
}
