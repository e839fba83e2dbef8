package natsstore

import (
	"context"
	"crypto/rand"
	"fmt"
	"math"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/notify"
)

// maxStarting is how many readers make their consumers at once. If thousands did, their requests would time out, and be made again.
const maxStarting = 128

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
	after         uint64 // the latest message read

	// Guarded by queue.mu.
	allowance
	buffer  []*message
	waiting int // for an AtMostOnce client, messages that are read, and neither begun nor dropped
	unread  int // messages that the server had left after the latest one read
}

// startReader replaces the claim's reader by one that starts at its cursors. It needs queue.mu.
func (c *claim) startReader() {
	c.stopReader()
	q := c.queue
	q.readers++
	ctx, stop := context.WithCancel(q.store.Life)
	r := &reader{claim: c, number: q.readers, subscriptions: c.subscriptions, stop: stop, after: math.MaxUint64}
	r.allowance = allowance{share: q.store.budget.currentShare(), freed: notify.NewSignal()}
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
	r.buffer = nil
	return taken
}

func (r *reader) run(ctx context.Context) {
	defer r.returnAll()
	q := r.claim.queue
	for {
		first, err := r.awaitPull(ctx)
		if err != nil {
			return
		}
		err = r.consume(ctx, first)
		if err == nil || ctx.Err() != nil {
			continue
		}
		r.pulled(pullResult{})
		what := "a consumer was lost and is made again"
		if wasRefused(err) {
			what = "the server refuses a consumer, so events wait"
		}
		q.store.warn(what, fmt.Errorf("client %q: %w", q.Name, q.store.server.explain(err)))
		notify.Sleep(ctx, errorPause)
	}
}

// consume reads through one consumer, until it fails or the reader has no space for so long that the server would remove it.
func (r *reader) consume(ctx context.Context, next pull) error {
	s, name := r.claim.queue.store, rand.Text()
	if !s.server.conn.IsConnected() {
		return errOffline
	}
	defer s.deleteConsumer(name)
	consumer, err := r.start(ctx, name)
	if err != nil {
		return err
	}
	puller, err := s.server.newPuller(consumer)
	if err != nil {
		return err
	}
	defer puller.close()

	receive := withoutGaps(r.push)
	for {
		began := time.Now()
		if err := r.pull(ctx, puller, next, receive); err != nil {
			return err
		}
		waiting, cancel := context.WithDeadline(ctx, began.Add(maxPullGap))
		next, err = r.awaitPull(waiting)
		cancel()
		if err != nil {
			return nil
		}
	}
}

func (r *reader) pull(ctx context.Context, puller *puller, limits pull, receive func(*nats.Msg) error) error {
	if limits.large() {
		largePulls := r.claim.queue.store.budget.largePulls
		if err := largePulls.Acquire(ctx, 1); err != nil {
			return err
		}
		defer largePulls.Release(1)
	}
	result, err := puller.pull(ctx, limits, receive)
	r.pulled(result)
	return err
}

// start makes the consumer, and checks that the reader's place in the stream still holds.
func (r *reader) start(ctx context.Context, name string) (*jetstream.ConsumerInfo, error) {
	q := r.claim.queue
	if err := q.store.starting.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	defer q.store.starting.Release(1)
	description := fmt.Sprintf("plugbus client %s, partition %d", q.Name, r.claim.partition)
	consumer, err := q.store.createConsumer(ctx, name, description, r.filters, r.after)
	if err != nil {
		return nil, err
	}
	q.mu.Lock()
	r.unread = int(consumer.CachedInfo().NumPending)
	q.mu.Unlock()
	// Check for lost messages only now. A server that loses some later loses the consumer too, so the check runs again.
	return consumer.CachedInfo(), q.verifyAfter(ctx, time.Now())
}

// push buffers a message.
func (r *reader) push(received *nats.Msg, meta *nats.MsgMetadata) {
	if meta.Sequence.Stream <= r.after {
		return
	}
	q, header := r.claim.queue, received.Header
	r.after = meta.Sequence.Stream
	topic, subscribed := q.store.layout.topicOf(received.Subject, header)
	e := decode(topic, header, received.Data, r.after, meta.Timestamp)
	m := &message{Event: e.Event, Err: e.malformed, Seq: int64(r.after), Version: [2]int64{r.number}, Size: received.Size()}
	m.Ref = messageRef{reader: r, storedAt: meta.Timestamp.UTC(), event: e}
	m.Ref.subscription, _ = r.subscriptions.match(subscribed)

	q.mu.Lock()
	defer q.mu.Unlock()
	if r.claim.reader == r { // else it has just been stopped
		r.buffer = append(r.buffer, m)
		r.hold(m)
		r.waiting, r.unread = r.waiting+1, int(meta.NumPending)
		q.newest.raise(checkpoint{r.after, m.Ref.storedAt})
		if len(r.buffer) == 1 {
			q.dispatcher.Wake()
		}
	}
}
