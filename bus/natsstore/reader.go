package natsstore

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/notify"
)

const (
	// One pull asks for this much.
	pullMessages, pullBytes = 256, 1 << 20
	// A reader buffers this much, and the dispatcher reads as much ahead, for each partition.
	bufferMessages, bufferBytes = 80, 256 << 10
)

// reader buffers one partition's messages, from one JetStream consumer after another.
//
// A consumer takes no acknowledgements and holds no state of value. So it never
// redelivers, and can be lost at any time.
type reader struct {
	claim   *claim
	number  int64
	feed    []subscription
	filters []string
	stop    context.CancelFunc
	emptied notify.Signal
	after   uint64 // the latest message read

	// Guarded by queue.mu.
	buffer    []*message
	bytes     int
	unsettled int // messages that it has read
	unread    int // and those that the server had left after the latest
}

// startReader reads the claim's feed from its cursors on. It needs queue.mu.
func (c *claim) startReader() {
	c.stopReader()
	q := c.queue
	q.readers++
	ctx, stop := context.WithCancel(q.store.Life)
	r := &reader{claim: c, number: q.readers, feed: c.feed, stop: stop, emptied: notify.NewSignal(), after: math.MaxUint64}
	_, takesAll := subscriptionTo(driver.AllTopics, c.feed)
	for _, subscribed := range c.feed {
		r.after = min(r.after, c.cursor(subscribed))
		if !takesAll || !subscribed.oneTopic() { // the server refuses filters that overlap
			r.filters = append(r.filters, q.store.layout.filter(q.id, subscribed, c.partition))
		}
	}
	c.reader = r
	q.store.Go(func(context.Context) { r.run(ctx) })
}

// takeBuffer needs queue.mu.
func (r *reader) takeBuffer() []*message {
	taken := r.buffer
	if r.full() {
		r.emptied.Send()
	}
	r.buffer, r.bytes = nil, 0
	return taken
}

func (r *reader) full() bool { return len(r.buffer) >= bufferMessages || r.bytes >= bufferBytes }

// waitForSpace reports whether the buffer has space, or gets some within the limit.
func (r *reader) waitForSpace(ctx context.Context, limit time.Duration) bool {
	for ctx.Err() == nil {
		r.claim.queue.mu.Lock()
		full := r.full()
		r.claim.queue.mu.Unlock()
		if !full {
			return true
		}
		if !r.emptied.Wait(ctx, limit) {
			break
		}
	}
	return false
}

func (r *reader) run(ctx context.Context) {
	q := r.claim.queue
	for r.waitForSpace(ctx, notify.Forever) {
		err := r.consume(ctx)
		if err == nil || ctx.Err() != nil {
			continue
		}
		what := "a consumer was lost and is made again"
		if _, refused := errors.AsType[*jetstream.APIError](err); refused {
			what = "the server refuses a consumer, so events wait"
		}
		if !errors.Is(err, errRewound) { // then the claim is about to be replaced
			q.store.warn(what, fmt.Errorf("client %q: %w", q.Name, q.store.server.explain(err)))
		}
		notify.Sleep(ctx, errorPause)
	}
}

// consume reads through one consumer, until it fails or the buffer stays full.
func (r *reader) consume(ctx context.Context) error {
	s, name := r.claim.queue.store, rand.Text()
	conn := s.server.conn
	if !conn.IsConnected() {
		return errOffline
	}
	defer func() {
		// Nothing waits for the answer. If the request is lost, the server removes the consumer after consumerIdle.
		if conn.IsConnected() {
			_ = conn.PublishRequest(jetstream.DefaultAPIPrefix+"CONSUMER.DELETE."+s.layout.events()+"."+name, conn.NewInbox(), nil)
		}
	}()
	consumer, err := r.createConsumer(ctx, name)
	if err != nil {
		return err
	}
	// This comes after the consumer is made, as a later loss takes the consumer with it.
	if err := s.verifyCheckpoints(ctx, r.claim.queue.recordID()); err != nil {
		return err
	}

	batch := pullMessages
	if limit := consumer.CachedInfo().Config.MaxRequestBatch; limit > 0 {
		batch = min(batch, limit)
	}
	// One pull at a time: the iterator's channel has no space for the status messages of two.
	messages, err := consumer.Messages(jetstream.PullMaxMessagesWithBytesLimit(batch, pullBytes), jetstream.PullThresholdMessages(1), jetstream.PullExpiry(pullExpiry))
	if err != nil {
		return err
	}
	defer messages.Stop()
	for number := uint64(1); r.waitForSpace(ctx, consumerIdle/2); number++ {
		m, err := messages.Next(jetstream.NextContext(ctx))
		if errors.Is(err, jetstream.ErrNoHeartbeat) {
			return fmt.Errorf("the server does not answer: %w", context.DeadlineExceeded)
		}
		if err != nil {
			return err
		}
		if err := r.push(m, number); err != nil {
			return err
		}
	}
	return nil
}

func (r *reader) createConsumer(ctx context.Context, name string) (jetstream.Consumer, error) {
	ctx, cancel := context.WithTimeout(ctx, 2*requestTimeout)
	defer cancel()
	q := r.claim.queue
	server, stream := q.store.server, q.store.layout.events()
	config := jetstream.ConsumerConfig{
		Name: name, Description: fmt.Sprintf("plugbus client %s, partition %d", q.Name, r.claim.partition),
		FilterSubjects: r.filters, DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: r.after + 1,
		AckPolicy: jetstream.AckNonePolicy, MemoryStorage: true, Replicas: 1, InactiveThreshold: consumerIdle,
	}
	consumer, err := server.js.CreateConsumer(ctx, stream, config)
	if !hasCode(err, codeNoTier) {
		return consumer, err
	}
	// The account has no tier for one replica, but it has one for as many as the stream has.
	info, err := server.info(ctx, stream)
	if err != nil {
		return nil, err
	}
	config.Replicas = info.Config.Replicas
	return server.js.CreateConsumer(ctx, stream, config)
}

// push buffers what should be the consumer's message with that number.
func (r *reader) push(received jetstream.Msg, number uint64) error {
	about, err := received.Metadata()
	switch {
	case err != nil:
		return err
	case about.Sequence.Consumer != number:
		return errors.New("a message went missing on the way")
	case about.Sequence.Stream <= r.after:
		return nil
	}
	q, header := r.claim.queue, received.Headers()
	r.after = about.Sequence.Stream
	topic := nameIn(received.Subject())
	subscribed := topic
	if q.store.layout.isRedrive(received.Subject()) {
		topic, subscribed = header.Get("ce-type"), redriven
	}
	e := decode(topic, header, received.Data(), r.after, about.Timestamp)
	m := &message{Event: e.Event, Err: e.malformed, Seq: int64(r.after), Version: [2]int64{r.number}, Size: len(received.Data())}
	for _, values := range header {
		m.Size += len(strings.Join(values, ""))
	}
	m.Ref = origin{reader: r, storedAt: about.Timestamp.UTC(), event: e}
	m.Ref.subscription, _ = covering(subscribed, r.feed)

	q.mu.Lock()
	defer q.mu.Unlock()
	if r.claim.reader == r { // else it has just been stopped
		r.buffer, r.bytes = append(r.buffer, m), r.bytes+m.Size
		r.unsettled, r.unread = r.unsettled+1, int(about.NumPending)
		q.newest.raise(checkpoint{r.after, m.Ref.storedAt})
		if len(r.buffer) == 1 {
			q.dispatcher.Wake()
		}
	}
	return nil
}
