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

// A partition's read-ahead is at most one pull, the reader's buffer, and two buffers
// in the dispatcher, which takes a whole one as soon as it is below its limit.
// Together they stay under the documented 512 events and 2 MiB.
const (
	// One pull asks for this much.
	pullMessages, pullBytes = 256, 1 << 20
	// This is the limit of a reader's buffer, and the dispatcher's for each partition.
	bufferMessages, bufferBytes = 80, 256 << 10
)

// reader buffers one partition's messages for Fetch.
//
// Its JetStream consumer takes no acknowledgements, as the progress is in the client's
// record. So the consumer never redelivers, and if it is lost the reader creates another.
type reader struct {
	claim         *claim
	number        int64
	subscriptions subscriptionList
	filters       []string
	stop          context.CancelFunc
	emptied       notify.Signal
	after         uint64 // the latest message read

	// Guarded by queue.mu.
	buffer  []*message
	bytes   int
	waiting int // for an AtMostOnce client, messages that are read, and neither begun nor dropped
	unread  int // messages that the server had left after the latest one read
}

// startReader replaces the claim's reader by one that starts at its cursors. It needs queue.mu.
func (c *claim) startReader() {
	c.stopReader()
	q := c.queue
	q.readers++
	ctx, stop := context.WithCancel(q.store.Life)
	r := &reader{claim: c, number: q.readers, subscriptions: c.subscriptions, stop: stop, emptied: notify.NewSignal(), after: math.MaxUint64}
	_, takesAll := c.subscriptions.find(driver.AllTopics)
	for _, subscribed := range c.subscriptions {
		r.after = min(r.after, c.cursor(subscribed))
		if !takesAll || !subscribed.singleTopic() { // the server refuses filters that overlap
			r.filters = append(r.filters, q.store.layout.filter(q.recordID(), topicPartition{subscribed, c.partition}))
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
		q.store.warn(what, fmt.Errorf("client %q: %w", q.Name, q.store.server.explain(err)))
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
	// Check for lost messages only now. A server that loses some later loses the consumer too, so the check runs again.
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
	detach := context.AfterFunc(ctx, messages.Stop) // cheaper than a context for each call of Next
	defer detach()
	for number := uint64(1); r.waitForSpace(ctx, maxFullWait); number++ {
		m, err := messages.Next()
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
	ctx, cancel := context.WithTimeout(ctx, createConsumerTimeout)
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

// push buffers a message. It fails unless the consumer has given it the expected number, as a gap means a loss in transit.
func (r *reader) push(received jetstream.Msg, number uint64) error {
	meta, err := received.Metadata()
	switch {
	case err != nil:
		return err
	case meta.Sequence.Consumer != number:
		return errors.New("a message went missing on the way")
	case meta.Sequence.Stream <= r.after:
		return nil
	}
	q, header := r.claim.queue, received.Headers()
	r.after = meta.Sequence.Stream
	topic, subscribed := q.store.layout.topicOf(received.Subject(), header)
	e := decode(topic, header, received.Data(), r.after, meta.Timestamp)
	m := &message{Event: e.Event, Err: e.malformed, Seq: int64(r.after), Version: [2]int64{r.number}, Size: len(received.Data())}
	for _, values := range header {
		m.Size += len(strings.Join(values, ""))
	}
	m.Ref = messageRef{reader: r, storedAt: meta.Timestamp.UTC(), event: e}
	m.Ref.subscription, _ = r.subscriptions.match(subscribed)

	q.mu.Lock()
	defer q.mu.Unlock()
	if r.claim.reader == r { // else it has just been stopped
		r.buffer, r.bytes = append(r.buffer, m), r.bytes+m.Size
		r.waiting, r.unread = r.waiting+1, int(meta.NumPending)
		q.newest.raise(checkpoint{r.after, m.Ref.storedAt})
		if len(r.buffer) == 1 {
			q.dispatcher.Wake()
		}
	}
	return nil
}
