package bustest

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/internal/manifest"
	"github.com/plugbus/plugbus/bus/internal/observe"
	"github.com/plugbus/plugbus/internal/library/suggest"
)

// testClient is the Source of the events that a test delivers.
const testClient = "bustest"

// Deliver publishes the payload as an absent module would, and then runs all that
// is queued, follow-on events included. Each handler gets one attempt. Deliver
// returns their errors and panics, joined; their events become dead letters. A
// [bus.RetryAfter] is no failure: its event waits for [Fake.Advance], and holds up its key.
//
// A topic that nobody subscribes to is accepted, unless its name looks like a
// misspelling of one that is subscribed to with the same payload type.
func Deliver[T any](fake *Fake, topic bus.Topic[T], payload T, options ...bus.PublishOption) error {
	return deliver(context.Background(), fake, topic, payload, options)
}

// DeliverTwice is [Deliver] on a store that repeats itself: each subscriber gets
// the event twice, with one ID.
func DeliverTwice[T any](fake *Fake, topic bus.Topic[T], payload T, options ...bus.PublishOption) error {
	return deliver(context.WithValue(context.Background(), twiceKey{}, true), fake, topic, payload, options)
}

func deliver[T any](ctx context.Context, f *Fake, topic bus.Topic[T], payload T, options []bus.PublishOption) error {
	client, err := f.client()
	if err != nil {
		return err
	}
	publisher, err := bus.NewPublisher(client, topic)
	if err != nil {
		return err
	}
	if err := f.checkSpelling(topic.Name(), reflect.TypeFor[T]()); err != nil {
		return err
	}
	return f.store.drive(ctx, func() error {
		if err := publisher.Publish(ctx, payload, options...); err != nil {
			return err
		}
		return f.store.runForTest(ctx)
	})
}

func (f *Fake) checkSpelling(topic string, payload reflect.Type) error {
	if f.store.everSubscribed(topic) {
		return nil
	}
	var alike []string
	for _, c := range observe.Of(f.bus).Clients() {
		for _, p := range c.Publishes {
			if p.Name == topic && c.Name != testClient {
				return nil
			}
		}
		for _, s := range c.Subscribes {
			if s.Payload == payload {
				alike = append(alike, s.Name)
			}
		}
	}
	if remedy := suggest.DidYouMean(topic, alike, ""); remedy != "" {
		return fmt.Errorf("bustest: nobody subscribes to %q; %s", topic, remedy)
	}
	f.log.Info("no handler is subscribed to this topic by name", "topic", topic)
	return nil
}

// Advance moves the fake's clock forward, and delivers as [Deliver] does. It halts
// at each moment when an event published with [bus.After] falls due, or the wait
// of a [bus.RetryAfter] ends. The clock also times idempotency keys, and gives events
// their PublishedAt.
func (f *Fake) Advance(d time.Duration) error {
	if d < 0 {
		return fmt.Errorf("bustest: the clock cannot go back by %v; give Advance a positive time", -d)
	}
	ctx := context.Background()
	return f.store.drive(ctx, func() error { return f.store.newTestRun().advance(ctx, f.store.clock.Now().Add(d)) })
}

// Published returns what modules have published on the topic so far, oldest first,
// decoded from JSON. That includes delayed events. It leaves out what the test
// delivered, what is still held or was aborted, timers that were cancelled or replaced,
// and repeats of an idempotency key. Events of a topic that this one upgrades are included, converted.
func Published[T any](fake *Fake, topic bus.Topic[T]) []T {
	fake.t.Helper()
	about := describe(topic)
	fake.checkTopic(about)
	var all []T
	for _, e := range fake.store.publishedOn(about.AllNames()) {
		payload, err := about.Read(e)
		if err != nil {
			fake.t.Fatalf("bustest: a payload of %q does not come back from JSON, so a durable store could not deliver it: %v", topic.Name(), err)
		}
		all = append(all, *payload.(*T))
	}
	return all
}

// FailNextPublish makes a module's next Publish on the topic return an error that
// wraps err, and reach nobody. Each call fails one more.
func FailNextPublish[T any](fake *Fake, topic bus.Topic[T], err error) {
	fake.t.Helper()
	if err == nil {
		fake.t.Fatalf("bustest: FailNextPublish needs an error for %q, such as bus.ErrFull", topic.Name())
	}
	fake.checkTopic(describe(topic))
	fake.store.failNext(topic.Name(), err)
}

// describe goes through a manifest, which is how package bus shows a topic to its adapters.
func describe[T any](topic bus.Topic[T]) manifest.Topic {
	return manifest.Of(bus.NewManifest(testClient, bus.Publishes(topic))).Publishes[0].Topic
}

// checkTopic keeps JSON from quietly turning one payload into another.
func (f *Fake) checkTopic(topic manifest.Topic) {
	f.t.Helper()
	if err := topic.Check(); err != nil {
		f.t.Fatalf("bustest: %v", err)
	}
	for _, c := range observe.Of(f.bus).Clients() {
		for _, p := range c.Publishes {
			for _, version := range topic.Versions() {
				switch {
				case !slices.Contains(version.OwnNames(), p.Name):
				case p.Payload != version.Payload:
					f.t.Fatalf("bustest: %q publishes %q with the payload type %v, not %v; share one Topic value", c.Name, p.Name, p.Payload, version.Payload)
				case (p.Encode == nil) != (version.Encode == nil):
					f.t.Fatalf("bustest: topic %q has EncodedWith in only one of %q and the test; share one Topic value", p.Name, c.Name)
				}
			}
		}
	}
}
