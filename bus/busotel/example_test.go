package busotel_test

import (
	"context"
	"errors"
	"fmt"
	"log"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/busotel"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func Example() {
	spans := tracetest.NewSpanRecorder() // an app has an exporter here
	traces := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))
	options := busotel.Options{TracerProvider: traces}

	b := must(bus.New(bus.Options{Middleware: []bus.Middleware{must(busotel.Middleware(options))}}))
	queues := must(busotel.Observe(b, options))

	ctx := context.Background()
	placed := bus.NewTopic[string]("order-placed")
	shop := must(b.NewClient("shop", bus.ClientOptions{}))
	must(bus.Subscribe(ctx, shop, placed, func(context.Context, bus.Event[string]) error { return nil }))

	request, root := traces.Tracer("shop").Start(ctx, "POST /orders")
	if err := must(bus.NewPublisher(shop, placed)).Publish(request, "93"); err != nil {
		log.Fatal(err)
	}
	root.End()
	if err := errors.Join(b.Start(ctx), b.Stop(ctx), queues.Unregister()); err != nil {
		log.Fatal(err)
	}

	for _, span := range spans.Started() {
		fmt.Println(span.Name(), span.SpanContext().TraceID() == root.SpanContext().TraceID())
	}
	// Output:
	// POST /orders true
	// publish order-placed true
	// process order-placed true
}
