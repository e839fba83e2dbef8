package natsstore

import (
	"context"
	"crypto/rand"
	"slices"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/notify"
	"github.com/plugbus/plugbus/bus/internal/perprocess"
)

// feedPullBytes is how much of the feed may be on its way. It fits the largest message.
const feedPullBytes = 4 << 20

// feed implements perprocess.Feed, with one consumer for all its topics and partitions.
type feed struct {
	store *store
	sink  perprocess.Sink
	start sync.Once

	mu      sync.Mutex // guards the rest
	topics  []string
	last    checkpoint         // the latest message that it has passed
	since   time.Time          // replaces last, until NATS is up for the first time
	restart context.CancelFunc // ends the consumer, so that the next has the present topics
}

// NewFeed implements perprocess.Durable.
func (s *store) NewFeed(sink perprocess.Sink) perprocess.Feed {
	return &feed{store: s, sink: sink, restart: func() {}}
}

func (f *feed) Follow(ctx context.Context, topics []string) error {
	s := f.store
	offline := s.setup.pending()
	if !offline {
		_ = s.outbox.flushBriefly(ctx) // as in queue.Subscribe
		if err := f.reachEnd(ctx); err != nil {
			return err
		}
	}

	f.mu.Lock()
	defer f.mu.Unlock()
	if offline && f.since.IsZero() {
		f.since = time.Now()
	}
	for _, topic := range topics {
		if !slices.Contains(f.topics, topic) {
			f.topics = append(f.topics, topic)
			f.restart()
		}
	}
	f.start.Do(func() {
		s.Go(f.run)
		s.Go(f.keepSkipping)
	})
	return nil
}

func (f *feed) CatchUp(ctx context.Context) error {
	if err := f.store.outbox.flush(ctx); err != nil {
		return err
	}
	return f.reachEnd(ctx)
}

// feedState is a copy of what the feed's lock guards.
type feedState struct {
	filters []string
	topics  int
	last    checkpoint
	since   time.Time
}

func (f *feed) state() feedState {
	f.mu.Lock()
	defer f.mu.Unlock()
	state := feedState{topics: len(f.topics), last: f.last, since: f.since}
	topics := f.topics
	if slices.Contains(topics, driver.AllTopics) { // the server refuses filters that overlap
		topics = []string{driver.AllTopics}
	}
	for _, topic := range topics {
		state.filters = append(state.filters, f.store.layout.subject("event", topic, "*"))
	}
	return state
}

// lastPassed is for callers that need no filters, which state would build for each message.
func (f *feed) lastPassed() checkpoint {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.last
}

// reachEnd waits until the feed has passed all that the stream has now.
func (f *feed) reachEnd(ctx context.Context) error {
	end, err := f.store.lastCheckpoint(ctx)
	for pause := minFlushPoll; err == nil && !f.hasPassed(end); pause = min(2*pause, maxFlushPoll) {
		var skipped bool
		skipped, err = f.skipToEnd(ctx)
		switch {
		case skipped || err != nil:
			return err
		case f.store.Life.Err() != nil:
			return driver.ErrStopped
		case !notify.Sleep(ctx, pause):
			return ctx.Err()
		}
	}
	return err
}

// hasPassed compares the times too, as after a loss a new message may have a number that the feed has passed.
func (f *feed) hasPassed(c checkpoint) bool {
	last := f.lastPassed()
	return last.Seq >= c.Seq && !last.At.Before(c.At)
}

// keepSkipping keeps a feed whose topics are quiet ahead of pruning, as every pruned message that it has not passed counts as dropped.
func (f *feed) keepSkipping(life context.Context) {
	s := f.store
	for notify.Sleep(life, min(max(s.options.Retention, minRetention)/4, maxSkipEvery)) {
		if s.server.conn.IsConnected() && !s.setup.pending() {
			_, _ = f.skipToEnd(life) // run reports a server that fails
		}
	}
}

// skipToEnd moves to the end of the stream, unless there is a message on the way that the feed must read.
func (f *feed) skipToEnd(ctx context.Context) (skipped bool, err error) {
	s, before := f.store, f.state()
	stream, err := s.server.state(ctx, s.layout.events())
	if err != nil || !before.since.IsZero() {
		return false, err
	}
	// Moving on would hide a loss from findPlace.
	if lost, err := s.server.hasLost(ctx, s.layout.events(), stream, before.last); lost || err != nil {
		return false, err
	}
	if before.last.Seq == stream.LastSeq {
		return true, nil
	}
	for _, filter := range before.filters {
		unread, err := s.server.get(ctx, s.layout.events(), query{Seq: before.last.Seq + 1, Next: filter})
		if unread != nil || err != nil {
			return false, err
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(f.topics) != before.topics || f.last != before.last {
		return false, nil
	}
	f.passPruned(stream.FirstSeq)
	f.last.raise(checkpoint{stream.LastSeq, stream.LastTime})
	return true, nil
}

// passPruned moves up to the stream's first message, and counts those that are gone. It needs f.mu.
func (f *feed) passPruned(first uint64) {
	if first > f.last.Seq+1 {
		f.sink.Miss(driver.AllTopics, int(first-f.last.Seq-1))
		f.last.Seq = first - 1
	}
}

func (f *feed) run(life context.Context) {
	for life.Err() == nil {
		ctx, cancel := context.WithCancel(life)
		f.mu.Lock()
		f.restart = cancel
		f.mu.Unlock()
		if err := f.consume(ctx); ctx.Err() == nil {
			f.store.warn("PerProcess clients wait for a new consumer", f.store.server.explain(err))
			notify.Sleep(ctx, errorPause)
		}
		cancel()
	}
}

// consume reads through one consumer, until that fails or the context ends.
func (f *feed) consume(ctx context.Context) error {
	s, name := f.store, rand.Text()
	if s.setup.pending() {
		return errOffline
	}
	placedAt := time.Now()
	if err := f.findPlace(ctx); err != nil {
		return err
	}
	defer s.deleteConsumer(name)
	from := f.state()
	consumer, err := s.createConsumer(ctx, name, "plugbus PerProcess clients", from.filters, from.last.Seq)
	if err != nil {
		return err
	}
	puller, err := s.server.newPuller(consumer.CachedInfo())
	if err != nil {
		return err
	}
	defer puller.close()

	pass := withoutGaps(func(m *nats.Msg, meta *nats.MsgMetadata) { f.pass(ctx, m, meta) })
	receive := func(m *nats.Msg) error {
		// A consumer passes over pruned messages without a sign, just as over those of other topics.
		if time.Since(placedAt) > placeLifetime && !f.isNext(m) {
			placedAt = time.Now()
			if err := f.findPlace(ctx); err != nil {
				return err
			}
		}
		return pass(m)
	}
	for {
		if _, err := puller.pull(ctx, pull{messages: maxAhead, bytes: feedPullBytes}, receive); err != nil {
			return err
		}
	}
}

// isNext reports whether the feed has passed all of the stream before the message.
func (f *feed) isNext(m *nats.Msg) bool {
	meta, err := m.Metadata()
	return err == nil && meta.Sequence.Stream <= f.lastPassed().Seq+1
}

// findPlace goes back if the server has lost the feed's latest message, as new ones then
// get its number. It goes forward if pruning has passed the feed, and counts what is gone.
func (f *feed) findPlace(ctx context.Context) error {
	s, before := f.store, f.state()
	stream, err := s.server.state(ctx, s.layout.events())
	if err != nil {
		return err
	}
	lost, err := s.server.hasLost(ctx, s.layout.events(), stream, before.last)
	place := before.last
	switch {
	case err != nil:
	case lost:
		place, err = s.checkpointBefore(ctx, before.last.At.Add(time.Nanosecond))
	case !before.since.IsZero():
		place, err = s.checkpointBefore(ctx, before.since)
	}
	if err != nil {
		return err
	}

	f.mu.Lock()
	defer f.mu.Unlock()
	if f.last != before.last { // skipToEnd has found nothing to read there
		return nil
	}
	f.last, f.since = place, time.Time{}
	f.passPruned(stream.FirstSeq)
	return nil
}

// pass offers a message, unless its consumer has been ended, and may lack a topic.
func (f *feed) pass(ctx context.Context, m *nats.Msg, meta *nats.MsgMetadata) {
	topic, at := nameIn(m.Subject), checkpoint{meta.Sequence.Stream, meta.Timestamp.UTC()}
	e := decode(topic, m.Header, m.Data, at.Seq, meta.Timestamp)
	f.store.warn("PerProcess clients miss a message that is no event", e.malformed)

	f.mu.Lock()
	defer f.mu.Unlock()
	if ctx.Err() != nil || at.Seq <= f.last.Seq {
		return
	}
	f.last = at
	if e.malformed != nil {
		f.sink.Miss(topic, 1)
		return
	}
	f.sink.Offer(e.Event)
}
