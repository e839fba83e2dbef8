package busotel_test

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/plugbus/plugbus/bus"
)

// named returns the ended spans with that name, and requires that many.
func (a *app) named(name string, want int) []sdktrace.ReadOnlySpan {
	a.t.Helper()
	var spans []sdktrace.ReadOnlySpan
	for _, span := range a.spans.Ended() {
		if span.Name() == name {
			spans = append(spans, span)
		}
	}
	require.Len(a.t, spans, want, name)
	return spans
}

func attributesOf(span sdktrace.ReadOnlySpan) map[string]string {
	attributes := map[string]string{}
	for _, kv := range span.Attributes() {
		attributes[string(kv.Key)] = kv.Value.String()
	}
	return attributes
}

func requireChild(t *testing.T, parent trace.SpanContext, child sdktrace.ReadOnlySpan) {
	t.Helper()
	require.Equal(t, parent.TraceID(), child.SpanContext().TraceID())
	require.Equal(t, parent.SpanID(), child.Parent().SpanID())
}

func TestOneTraceRunsFromTheRequestToTheLastHandler(t *testing.T) {
	a := newApp(t, bus.Store{})
	shipping := a.client("shipping", twice())
	out := a.publisher(shipping, shipped)
	var first, second bus.Event[string]
	var inHandler trace.SpanContext
	a.subscribe(shipping, placed, func(ctx context.Context, e bus.Event[string]) error {
		first = e
		return out.Publish(ctx, e.Payload)
	})
	a.subscribe(a.client("mail", twice()), shipped, func(ctx context.Context, e bus.Event[string]) error {
		second, inHandler = e, trace.SpanContextFromContext(ctx)
		return nil
	})
	ctx, request := a.traces.Tracer("test").Start(t.Context(), "POST /orders")
	require.NoError(t, a.publisher(a.client("commerce", twice()), placed).Publish(ctx, "93", bus.WithHeader("tenant", "mugs")))
	request.End()
	a.drain()

	parent := request.SpanContext()
	for _, name := range []string{"publish placed", "process placed", "publish shipped", "process shipped"} {
		span := a.named(name, 1)[0]
		requireChild(t, parent, span)
		require.Equal(t, codes.Unset, span.Status().Code)
		parent = span.SpanContext()
	}
	require.Equal(t, parent, inHandler)
	require.Equal(t, "mugs", first.Header("tenant"))

	publish, process := a.named("publish placed", 1)[0], a.named("process shipped", 1)[0]
	require.Equal(t, trace.SpanKindProducer, publish.SpanKind())
	require.Equal(t, map[string]string{
		"messaging.system.name": "plugbus", "messaging.operation.name": "publish", "messaging.operation.type": "send",
		"messaging.destination.name": "placed", "messaging.message.id": first.ID.String(),
		"messaging.message.conversation_id": first.ID.String(), "plugbus.client": "commerce", "plugbus.event.key": "93",
	}, attributesOf(publish))
	require.Equal(t, trace.SpanKindConsumer, process.SpanKind())
	require.Equal(t, map[string]string{
		"messaging.system.name": "plugbus", "messaging.operation.name": "process", "messaging.operation.type": "process",
		"messaging.destination.name": "shipped", "messaging.message.id": second.ID.String(),
		"messaging.message.conversation_id": first.ID.String(), "messaging.consumer.group.name": "mail",
		"plugbus.client": "mail", "plugbus.event.key": "shipped", "plugbus.event.cause": first.ID.String(), "plugbus.attempt": "1",
	}, attributesOf(process))
	require.Len(t, process.Links(), 1)
	require.Equal(t, process.Parent(), process.Links()[0].SpanContext)
}

func TestRetriesAndRedrivesStayInTheTrace(t *testing.T) {
	a := newApp(t, bus.Store{})
	mail := a.client("mail", twice())
	var mended atomic.Bool
	a.subscribe(mail, placed, func(context.Context, bus.Event[string]) error {
		if mended.Load() {
			return nil
		}
		return errors.New("no SMTP server")
	})
	require.NoError(t, a.publisher(mail, placed).Publish(t.Context(), "93"))
	a.drain()
	mended.Store(true)
	_, err := a.RedriveAll(t.Context(), "mail")
	require.NoError(t, err)
	a.drain()

	failed := sdktrace.Status{Code: codes.Error, Description: "no SMTP server"}
	for i, span := range a.named("process placed", 3) {
		requireChild(t, a.named("publish placed", 1)[0].SpanContext(), span)
		require.Equal(t, []string{"1", "2", "1"}[i], attributesOf(span)["plugbus.attempt"])
		require.Equal(t, []sdktrace.Status{failed, failed, {}}[i], span.Status())
	}
}

func explode() { panic("out of mugs") }

func TestAHandlerThatNeverReturnsStillEndsItsSpan(t *testing.T) {
	for name, test := range map[string]struct {
		leave         func()
		text, inStack string
	}{
		"panic":  {explode, "panic: out of mugs", "explode"},
		"Goexit": {runtime.Goexit, "the handler called runtime.Goexit", "Goexit"},
	} {
		t.Run(name, func(t *testing.T) {
			a := newApp(t, bus.Store{})
			mail := a.client("mail", twice())
			a.subscribe(mail, placed, func(context.Context, bus.Event[string]) error {
				test.leave()
				return nil
			})
			require.NoError(t, a.publisher(mail, placed).Publish(t.Context(), "93"))
			a.drain()

			for _, span := range a.named("process placed", 2) {
				require.Equal(t, codes.Error, span.Status().Code)
				require.Equal(t, "panic", attributesOf(span)["error.type"])
			}
			dead, err := a.DeadLetters(t.Context(), "mail", bus.Page{})
			require.NoError(t, err)
			require.Len(t, dead, 1)
			require.Equal(t, test.text, dead[0].Error)
			require.Contains(t, dead[0].Stack, test.inStack)
		})
	}
}

func TestAFailedAttemptStillPublishesNothing(t *testing.T) {
	a := newApp(t, bus.Store{})
	shipping := a.client("shipping", twice())
	out := a.publisher(shipping, shipped)
	a.subscribe(shipping, placed, func(ctx context.Context, e bus.Event[string]) error {
		if err := out.Publish(ctx, e.Payload); err != nil || e.Attempt > 1 {
			return err
		}
		return errors.New("not yet")
	})
	a.subscribe(shipping, shipped, succeed)
	require.NoError(t, a.publisher(shipping, placed).Publish(t.Context(), "93"))
	a.drain()
	requireChild(t, a.named("publish shipped", 2)[1].SpanContext(), a.named("process shipped", 1)[0])
}

func TestAnUnsampledRequestLeavesNoSpans(t *testing.T) {
	a := newApp(t, bus.Store{}, sdktrace.WithSampler(sdktrace.ParentBased(sdktrace.AlwaysSample())))
	mail := a.client("mail", twice())
	var got trace.SpanContext
	a.subscribe(mail, placed, func(ctx context.Context, _ bus.Event[string]) error {
		got = trace.SpanContextFromContext(ctx)
		return nil
	})
	state, err := trace.ParseTraceState("vendor=1")
	require.NoError(t, err)
	request := trace.NewSpanContext(trace.SpanContextConfig{TraceID: trace.TraceID{1}, SpanID: trace.SpanID{2}, TraceState: state})
	require.NoError(t, a.publisher(mail, placed).Publish(trace.ContextWithSpanContext(t.Context(), request), "93"))
	a.drain()

	require.Empty(t, a.spans.Ended())
	require.Equal(t, request.TraceID(), got.TraceID())
	require.Equal(t, "vendor=1", got.TraceState().String())
}

// switchable samples attempts while it is on, and nothing else.
type switchable struct{ on atomic.Bool }

func (*switchable) Description() string { return "switchable" }

func (s *switchable) ShouldSample(p sdktrace.SamplingParameters) sdktrace.SamplingResult {
	if s.on.Load() && p.Kind == trace.SpanKindConsumer {
		return sdktrace.AlwaysSample().ShouldSample(p)
	}
	return sdktrace.NeverSample().ShouldSample(p)
}

func TestAttemptsWithoutASpanKeepTheirTraceUntilTheSamplerWantsThem(t *testing.T) {
	sampler := new(switchable)
	a := newApp(t, bus.Store{}, sdktrace.WithSampler(sampler))
	mail := a.client("mail", twice())
	a.subscribe(mail, placed, func(ctx context.Context, e bus.Event[string]) error {
		assert.Contains(t, e.Header("traceparent"), trace.SpanContextFromContext(ctx).TraceID().String())
		sampler.on.Store(true)
		return nil
	})
	p := a.publisher(mail, placed)
	for range 40 {
		require.NoError(t, p.Publish(t.Context(), "93"))
	}
	a.drain()

	a.named("process placed", 40-32)
	require.EqualValues(t, 40, a.scrape()["messaging_client_consumed_messages_total mail placed"])
}

// onlyClient samples the spans of one client, whatever their parents say.
type onlyClient string

func (onlyClient) Description() string { return "one client" }

func (c onlyClient) ShouldSample(p sdktrace.SamplingParameters) sdktrace.SamplingResult {
	if slices.Contains(p.Attributes, attribute.String("plugbus.client", string(c))) {
		return sdktrace.AlwaysSample().ShouldSample(p)
	}
	return sdktrace.NeverSample().ShouldSample(p)
}

func TestASamplerCanChooseAnAttemptOfAnUnsampledPublish(t *testing.T) {
	a := newApp(t, bus.Store{}, sdktrace.WithSampler(onlyClient("mail")))
	a.subscribe(a.client("mail", twice()), placed, succeed)
	a.subscribe(a.client("audit", twice()), placed, succeed)
	require.NoError(t, a.publisher(a.client("shop", twice()), placed).Publish(t.Context(), "93"))
	a.drain()

	a.named("publish placed", 0)
	parent := a.named("process placed", 1)[0].Parent()
	require.True(t, parent.IsValid())
	require.False(t, parent.IsSampled())
}

func TestAPublishersOwnTraceparentIsContinuedUnlessMalformed(t *testing.T) {
	const id = "0af7651916cd43dd8448eb211c80319c"
	for header, continued := range map[string]bool{"00-" + id + "-b7ad6b7169203331-01": true, "00-" + id: false} {
		a := newApp(t, bus.Store{})
		mail := a.client("mail", twice())
		a.subscribe(mail, placed, succeed)
		require.NoError(t, a.publisher(mail, placed).Publish(t.Context(), "93", bus.WithHeader("traceparent", header)))
		a.drain()

		publish := a.named("publish placed", 1)[0].SpanContext()
		require.Equal(t, continued, publish.TraceID().String() == id)
		requireChild(t, publish, a.named("process placed", 1)[0])
	}
}

func TestSpansHoldOnlyShortValidText(t *testing.T) {
	a := newApp(t, bus.Store{})
	mail := a.client("mail", bus.ClientOptions{AtMostOnce: true})
	a.subscribe(mail, placed, func(context.Context, bus.Event[string]) error {
		return errors.New("\xff" + strings.Repeat("é", 10_000))
	})
	require.NoError(t, a.publisher(mail, placed).Publish(t.Context(), "9\xff3"))
	a.drain()

	span := a.named("process placed", 1)[0]
	require.Equal(t, "9\uFFFD3", attributesOf(span)["plugbus.event.key"])
	require.True(t, utf8.ValidString(span.Status().Description))
	require.InDelta(t, 1024, len(span.Status().Description), 8)
}
