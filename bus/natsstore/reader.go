package natsstore

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const (
	// A lane pulls again when it holds less than one pull, so it holds under two.
	pullMessages = 256
	pullBytes    = 1 << 20
	pullExpiry   = 2 * time.Second
	// consumerIdle is when the server removes a consumer that nobody pulls from.
	consumerIdle = 30 * time.Second
)

// reader fills a lane from one consumer after another.
type reader struct {
	lane    *lane
	store   *store
	feed    []subscription
	filters []string
	room    signal
	after   uint64 // the latest message read
}

func (r *reader) run(ctx context.Context) {
	for r.awaitRoom(ctx, forever) {
		err := r.consume(ctx)
		if err == nil || ctx.Err() != nil {
			continue
		}
		what := "a consumer was lost and is made again"
		if _, refused := errors.AsType[*jetstream.APIError](err); refused {
			what = "the server refuses a consumer, so events wait"
		}
		if !errors.Is(err, errRewound) { // then the lane is about to be replaced
			r.store.report(what, fmt.Errorf("client %q: %w", r.lane.queue.Name, r.store.server.explain(err)))
		}
		sleep(ctx, retryPause)
	}
}

func (r *reader) awaitRoom(ctx context.Context, patience time.Duration) bool {
	for ctx.Err() == nil {
		r.lane.queue.mu.Lock()
		full := r.lane.full()
		r.lane.queue.mu.Unlock()
		if !full {
			return true
		}
		if !r.room.await(ctx, patience) {
			break
		}
	}
	return false
}

// consume reads through one consumer, until it fails or the lane stays full.
func (r *reader) consume(ctx context.Context) error {
	conn, stream, name := r.store.server.conn, r.store.layout.events(), rand.Text()
	if !conn.IsConnected() {
		return errOffline
	}
	inbox, arrivals := conn.NewInbox(), make(chan *nats.Msg, 2*pullMessages)
	listener, err := conn.ChanSubscribe(inbox, arrivals)
	if err != nil {
		return err
	}
	defer func() {
		// What this leaves behind, the server removes after consumerIdle.
		_ = listener.Unsubscribe()
		if conn.IsConnected() {
			_ = conn.PublishRequest(jetstream.DefaultAPIPrefix+"CONSUMER.DELETE."+stream+"."+name, inbox, nil)
		}
	}()
	batch, err := r.create(ctx, name)
	if err != nil {
		return err
	}

	// This comes after the consumer is made, as a later loss takes the consumer with it.
	if err := r.store.checkLandmarks(ctx, r.lane.queue.recordID()); err != nil {
		return err
	}

	request := fmt.Appendf(nil, `{"batch":%d,"max_bytes":%d,"expires":%d}`, batch, pullBytes, pullExpiry)
	var delivered uint64
	for err == nil && r.awaitRoom(ctx, consumerIdle/2) {
		if err = conn.PublishRequest(jetstream.DefaultAPIPrefix+"CONSUMER.MSG.NEXT."+stream+"."+name, inbox, request); err == nil {
			err = r.receive(ctx, arrivals, batch, &delivered)
		}
	}
	return err
}

// create makes the consumer, and returns how many messages one pull may ask for.
func (r *reader) create(ctx context.Context, name string) (batch int, err error) {
	ctx, cancel := context.WithTimeout(ctx, 2*requestTimeout)
	defer cancel()
	js, stream := r.store.server.js, r.store.layout.events()
	config := jetstream.ConsumerConfig{
		Name: name, Description: fmt.Sprintf("plugbus client %s, partition %d", r.lane.queue.Name, r.lane.partition),
		FilterSubjects: r.filters, DeliverPolicy: jetstream.DeliverByStartSequencePolicy, OptStartSeq: r.after + 1,
		AckPolicy: jetstream.AckNonePolicy, MemoryStorage: true, Replicas: 1, InactiveThreshold: consumerIdle,
	}
	consumer, err := js.CreateConsumer(ctx, stream, config)
	if hasCode(err, codeNoTier) {
		// The account has no tier for one replica, but it has one for as many as the stream has.
		var info answer
		if info, err = r.store.server.ask(ctx, "INFO", stream, query{}); err != nil {
			return 0, err
		}
		config.Replicas = info.Config.Replicas
		consumer, err = js.CreateConsumer(ctx, stream, config)
	}
	if err != nil {
		return 0, err
	}
	if limit := consumer.CachedInfo().Config.MaxRequestBatch; limit > 0 {
		return min(limit, pullMessages), nil
	}
	return pullMessages, nil
}

// receive takes the answers to one pull.
func (r *reader) receive(ctx context.Context, arrivals <-chan *nats.Msg, batch int, delivered *uint64) error {
	silence := time.NewTimer(pullExpiry + requestTimeout)
	defer silence.Stop()
	for n := 0; n < batch; {
		var m *nats.Msg
		select {
		case m = <-arrivals:
		case <-silence.C:
			return fmt.Errorf("the server does not answer: %w", context.DeadlineExceeded)
		case <-ctx.Done():
			return ctx.Err()
		}
		if m.Reply == "" {
			switch status, text := m.Header.Get("Status"), m.Header.Get("Description"); {
			case status == "408", strings.EqualFold(text, "Message Size Exceeds MaxBytes"):
				return nil
			case strings.EqualFold(text, "Batch Completed"):
				continue // of the pull before
			default:
				return fmt.Errorf("the server answers %s %s", status, text)
			}
		}
		about, err := m.Metadata()
		if err != nil {
			return err
		}
		if *delivered++; about.Sequence.Consumer != *delivered {
			return errors.New("a message went missing on the way")
		}
		if n++; about.Sequence.Stream > r.after {
			r.push(ctx, m, about)
		}
	}
	return nil
}

func (r *reader) push(ctx context.Context, m *nats.Msg, about *nats.MsgMetadata) {
	r.after = about.Sequence.Stream
	it := &item{seq: r.after, storedAt: about.Timestamp.UTC(), size: m.Size(), feed: r.feed}
	topic := nameIn(m.Subject)
	subscribed := topic
	if r.store.layout.isRedrive(m.Subject) {
		topic, subscribed = m.Header.Get("ce-type"), redriven
	}
	it.subscription, _ = covering(subscribed, r.feed)
	it.event = decode(topic, m.Header, m.Data, it.seq, about.Timestamp)

	l := r.lane
	l.queue.mu.Lock()
	defer l.queue.mu.Unlock()
	if ctx.Err() == nil { // else the lane has gone on to another reader
		l.items, l.bytes, l.unread = append(l.items, it), l.bytes+it.size, int(about.NumPending)
		l.queue.newest.raise(landmark{it.seq, it.storedAt})
		l.queue.ready.fire()
	}
}
