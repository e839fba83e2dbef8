package bus

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"unicode/utf8"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/manifest"
)

// Publisher publishes one topic in one client's name. It is safe for concurrent use.
type Publisher[T any] struct {
	bus     *Bus
	key     func(T) string // nil if the topic has none
	origin  *driver.Origin
	encode  driver.EncodeFunc                     // nil in memory
	wrapped func(context.Context, Event[T]) error // nil without middleware
}

// NewPublisher returns the client's publisher for the topic. A module must
// have declared the topic with [Publishes].
func NewPublisher[T any](client *Client, topic Topic[T]) (*Publisher[T], error) {
	if client == nil {
		return nil, errNilClient
	}
	about := topic.describe()
	if err := client.addPublication(about); err != nil {
		return nil, err
	}
	origin := &driver.Origin{Topic: about.Name, Source: client.name, TopicNames: about.AllNames(), FirstTopic: about.FirstName(), Encode: about.Encode}
	p := &Publisher[T]{bus: client.bus, key: topic.key, origin: origin, encode: client.bus.encoderOf(about)}
	if len(p.bus.onPublish) > 0 {
		p.wrapped = wrap(p.bus.onPublish, client.name, p.afterMiddleware)
	}
	return p, nil
}

// encoderOf returns nil if the store keeps payloads as Go values.
func (b *Bus) encoderOf(topic manifest.Topic) driver.EncodeFunc {
	if topic.Encode == nil {
		return b.store.Encoder(topic.Name, topic.Payload)
	}
	// Ask about raw JSON: for the payload's type, the store would warn of what encoding/json leaves out.
	if b.store.Encoder(topic.Name, reflect.TypeFor[json.RawMessage]()) == nil {
		return nil
	}
	return topic.Encode
}

// keyOf gives all versions of a topic the same default key, which keeps their events in order.
func (p *Publisher[T]) keyOf(payload T) string {
	if p.key != nil {
		if key := p.key(payload); key != "" {
			return key
		}
	}
	return p.origin.FirstTopic
}

func (c *Client) addPublication(topic manifest.Topic) error {
	c.bus.mu.Lock()
	defer c.bus.mu.Unlock()
	_, known := c.publishes[topic.Name]
	if c.manifest != nil && !known {
		return fmt.Errorf("bus: %s asks for a publisher of %q, which it does not declare; add bus.Publishes for that topic to its manifest", c.title(), topic.Name)
	}
	if err := c.bus.claimTopics(c, topic); err != nil {
		return err
	}
	if !known {
		c.publishes[topic.Name] = manifest.Publication{Topic: topic}
	}
	return nil
}

// envelope lets an event and its payload share one allocation.
type envelope[T any] struct {
	driver.Event
	payload T
}

// newEnvelope allocates the event's chain along with it, if it has one.
func newEnvelope[T any](chained bool) *envelope[T] {
	if !chained {
		return new(envelope[T])
	}
	both := new(struct {
		envelope[T]
		chain driver.Chain
	})
	both.Chain = &both.chain
	return &both.envelope
}

// Publish sends the payload to the topic's subscribers, without waiting for
// them. With the context of a handler or of [Transact], the event is held
// until that work succeeds. Any other context must not have ended. After an
// error, nobody gets the event.
//
// Publish knows of a transaction only through the context that Transact or [Join]
// gave. With any other, such as the request's, it publishes at once, even if your
// transaction then rolls back, and on a durable store it needs a second connection.
//
// On a durable store the payload travels as JSON, of at most 512 KiB. Publish
// refuses a value that JSON would lose, such as one in a struct with only private
// fields or in an interface with methods, and names the field; [Topic.EncodedWith]
// can carry those. There too, a connection that breaks during the write may leave
// the event stored in spite of the error; an [IdempotencyKey] makes it safe to try again.
func (p *Publisher[T]) Publish(ctx context.Context, payload T, options ...PublishOption) error {
	s := scopeOf(ctx)
	if p.wrapped != nil {
		return p.throughMiddleware(ctx, s, payload, options)
	}
	e := newEnvelope[T](s.attempt != nil)
	e.Origin, e.payload, e.Payload, e.Key = p.origin, payload, &e.payload, p.keyOf(payload)
	p.bus.stamp(&e.Event, s, options)
	return p.bus.submit(ctx, s, &e.Event, p.encode)
}

// throughMiddleware stamps a draft on the stack, as only what the middleware passes on is kept.
func (p *Publisher[T]) throughMiddleware(ctx context.Context, s scope, payload T, options []PublishOption) error {
	draft := driver.Event{Origin: p.origin, Key: p.keyOf(payload)}
	if s.attempt != nil {
		draft.Chain = new(driver.Chain)
	}
	p.bus.stamp(&draft, s, options)
	var event Event[T]
	event.fill(&draft, &payload, p.origin.Topic, 0)
	return p.wrapped(ctx, event)
}

func (p *Publisher[T]) afterMiddleware(ctx context.Context, from Event[T]) error {
	chained := !from.Cause.IsZero() || from.Flow != from.ID
	e := newEnvelope[T](chained)
	e.Origin, e.payload, e.Payload, e.Key = p.origin, from.Payload, &e.payload, from.Key
	e.ID, e.UnixNano = driver.ID(from.ID), from.PublishedAt.UnixNano()
	if chained {
		*e.Chain = driver.Chain{Cause: driver.ID(from.Cause), Flow: driver.ID(from.Flow)}
	}
	if e.Key == "" {
		e.Key = e.FirstTopic
	}
	if from.extra != nil {
		e.Extra = new(*from.extra) // middleware may call next again with the same event
	}
	return p.bus.submit(ctx, scopeOf(ctx), &e.Event, p.encode)
}

func (b *Bus) stamp(e *driver.Event, s scope, options []PublishOption) {
	e.UnixNano = b.unixNano()
	e.ID = driver.NewID(e.UnixNano)
	if len(options) > 0 {
		var chosen ID
		chosen, e.Extra = applyOptions(options, e.PublishedAt())
		if e.ChosenID {
			e.ID = driver.ID(chosen)
		}
	}
	if s.attempt != nil {
		cause := s.cause()
		*e.Chain = driver.Chain{Cause: cause.ID, Flow: cause.Ancestry().Flow}
	}
}

// submit gives a stamped event, or a cancellation, to the innermost open work, or else to the store.
func (b *Bus) submit(ctx context.Context, s scope, e *driver.Event, encode driver.EncodeFunc) error {
	if err := prepare(e, encode); err != nil {
		return cannotPublish(e, err)
	}
	b.warnIfNotStarted(e)
	if s.attempt != nil && !e.Cancels() {
		b.loops.Published(s.attempt.client().name, s.cause(), e)
	}
	if s.tx != nil {
		if staged, err := s.tx.Stage(ctx, &b.transactions, e); staged {
			return err
		}
	}
	if s.attempt != nil {
		if staged, err := s.attempt.stage(ctx, b, e); staged || err != nil {
			return err
		}
		if c := s.attempt.client(); ctx.Err() != nil && (c.options.Timeout > 0 || s.member != nil || c.bus != b) {
			ctx = context.WithoutCancel(ctx) // it ended with the attempt, or with the attempt's bus
		}
	}
	return b.release(ctx, e)
}

func (b *Bus) release(ctx context.Context, e *driver.Event) error {
	if b.stopping.Load() {
		return ErrStopped
	}
	if err := ctx.Err(); err != nil {
		return cannotPublish(e, err)
	}
	if err := b.store.Publish(ctx, e); err != nil {
		return err
	}
	b.observers.released(e.UnixNano, e)
	return nil
}

func cannotPublish(e *driver.Event, cause error) error {
	if e.Cancels() {
		return fmt.Errorf("bus: %q cannot cancel a timer of %q: %w", e.Source, e.Topic, cause)
	}
	return fmt.Errorf("bus: %q cannot publish to %q: %w", e.Source, e.Topic, cause)
}

// prepare checks the event's limits, and encodes it if the store needs that.
func prepare(e *driver.Event, encode driver.EncodeFunc) error {
	if len(e.Key) > driver.MaxKey {
		return fmt.Errorf("its key has %d bytes, and the limit is %d", len(e.Key), driver.MaxKey)
	}
	if e.Extra != nil {
		if err := checkExtra(e.Extra); err != nil {
			return err
		}
	}
	if encode == nil {
		return nil
	}
	data, err := encode(e.Payload)
	if err != nil {
		return err
	}
	if len(data) > driver.MaxPayload {
		return fmt.Errorf("its payload has %d bytes of JSON, and the limit is 512 KiB; store the data elsewhere and publish a reference", len(data))
	}
	if e.Extra == nil {
		e.Extra = &driver.Extra{}
	}
	e.Payload, e.Data = nil, data
	return nil
}

func checkExtra(extra *driver.Extra) error {
	if len(extra.IdempotencyKey) > driver.MaxKey {
		return fmt.Errorf("its idempotency key has %d bytes, and the limit is %d", len(extra.IdempotencyKey), driver.MaxKey)
	}
	if timer := extra.Timer; timer != nil && (timer.Name == "" || len(timer.Name) > driver.MaxKey) {
		return fmt.Errorf("the timer's name has %d bytes; use 1 to %d", len(timer.Name), driver.MaxKey)
	}
	size := 0
	for name, value := range extra.Headers {
		if !driver.ValidName(name) {
			return fmt.Errorf("%.80q is not a valid header name; %s", name, nameRule)
		}
		if !utf8.ValidString(value) {
			return fmt.Errorf("the value of header %q is not UTF-8; encode it, as base64 for instance", name)
		}
		size += len(name) + len(value)
	}
	if len(extra.Headers) > driver.MaxHeaders || size > driver.MaxHeaderBytes {
		return errors.New("its headers are over the limit of 64, or of 16 KiB together; move data into the payload")
	}
	return nil
}
