// Walkthrough shows the plain bus, with string payloads and no fx: two
// producers, two topics and five consumers.
//
// Each consumer prints its messages in publish order. The consumers run at the
// same time, so their lines mingle differently from run to run.
package main

import (
	"context"
	"errors"
	"io"
	"log"
	"os"

	"github.com/plugbus/plugbus/bus"
)

var (
	topicA = bus.NewTopic[string]("topicA")
	topicB = bus.NewTopic[string]("topicB")
)

func main() {
	if err := run(context.Background(), os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, stdout io.Writer) (err error) {
	b, err := bus.New(bus.Options{})
	if err != nil {
		return err
	}
	// Stop returns once every message is handled.
	defer func() { err = errors.Join(err, b.Stop(ctx)) }()

	out := log.New(stdout, "", 0) // a Logger is safe for concurrent use
	if err := errors.Join(
		consume(ctx, b, out, "consumerA", topicA, topicB),
		consume(ctx, b, out, "consumerB", topicA),
		consume(ctx, b, out, "consumerC", topicA, topicB),
		consume(ctx, b, out, "consumerD", topicA),
		consume(ctx, b, out, "consumerE", topicA, topicB),
	); err != nil {
		return err
	}
	producerA, err := b.NewClient("producerA", bus.ClientOptions{})
	if err != nil {
		return err
	}
	producerB, err := b.NewClient("producerB", bus.ClientOptions{})
	if err != nil {
		return err
	}
	if err := b.Start(ctx); err != nil {
		return err
	}
	return errors.Join(
		produce(ctx, producerA, topicA, "Order Created", "Order Confirmed"),
		produce(ctx, producerB, topicA, "Order Shipped"),
		produce(ctx, producerA, topicB, "Payment Initiated"),
		produce(ctx, producerB, topicB, "Payment Completed"),
	)
}

func consume(ctx context.Context, b *bus.Bus, out *log.Logger, name string, topics ...bus.Topic[string]) error {
	consumer, err := b.NewClient(name, bus.ClientOptions{})
	if err != nil {
		return err
	}
	for _, topic := range topics {
		_, err := bus.Subscribe(ctx, consumer, topic, func(_ context.Context, e bus.Event[string]) error {
			out.Println(name, "received", e.Payload)
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func produce(ctx context.Context, producer *bus.Client, topic bus.Topic[string], messages ...string) error {
	publisher, err := bus.NewPublisher(producer, topic)
	if err != nil {
		return err
	}
	for _, message := range messages {
		if err := publisher.Publish(ctx, message); err != nil {
			return err
		}
	}
	return nil
}
