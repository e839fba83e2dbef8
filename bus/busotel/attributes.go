package busotel

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"

	"go.opentelemetry.io/otel/attribute"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/plugbus/plugbus/bus"
)

const (
	clientKey  = attribute.Key("plugbus.client")
	keyKey     = attribute.Key("plugbus.event.key")
	causeKey   = attribute.Key("plugbus.event.cause")
	attemptKey = attribute.Key("plugbus.attempt")

	// other is the conventions' value for what has no label of its own.
	other = "_OTHER"
	// maxTopics bounds the labels of a subscription to all topics, whose names other processes choose.
	maxTopics = 256
	// maxErrorText bounds a span's status.
	maxErrorText = 1024
)

// labels are what all operations of one client on one topic have in common.
type labels struct {
	topic      string
	spanName   string
	attributes []attribute.KeyValue
	onSpan     []trace.SpanStartOption // a slice, which a variadic call would otherwise allocate
	successes  *series
	sampling   sampling
}

// labeller makes each topic's labels once, for one publisher or subscription.
type labeller struct {
	counter   *counter
	operation string
	kind      trace.SpanKind
	common    []attribute.KeyValue

	latest atomic.Pointer[labels] // spares the lock, as most labellers see one topic only

	mu     sync.Mutex
	topics map[string]*labels
}

func newLabeller(counter *counter, operation string, kind trace.SpanKind, common ...attribute.KeyValue) *labeller {
	common = append(common, semconv.MessagingSystemNameKey.String("plugbus"), semconv.MessagingOperationName(operation))
	return &labeller{counter: counter, operation: operation, kind: kind, common: common, topics: map[string]*labels{}}
}

func (l *labeller) of(topic string) *labels {
	found := l.latest.Load()
	if found == nil || found.topic != topic {
		found = l.lookUp(topic)
		l.latest.Store(found)
	}
	return found
}

func (l *labeller) lookUp(topic string) *labels {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.topics[topic] == nil && len(l.topics) >= maxTopics {
		topic = other
	}
	if l.topics[topic] == nil {
		name := validText(topic)
		attributes := append([]attribute.KeyValue{semconv.MessagingDestinationName(name)}, l.common...)
		l.topics[topic] = &labels{
			topic: topic, spanName: l.operation + " " + name, attributes: attributes, successes: l.counter.seriesOf(attributes...),
			onSpan: []trace.SpanStartOption{trace.WithSpanKind(l.kind), trace.WithAttributes(attributes...)},
		}
	}
	return l.topics[topic]
}

// describe returns what a span says of its event, and a metric must not.
func describe(e *bus.Event[any]) []attribute.KeyValue {
	attributes := append(make([]attribute.KeyValue, 0, 5), semconv.MessagingMessageID(e.ID.String()),
		semconv.MessagingMessageConversationID(e.Flow.String()), keyKey.String(validText(e.Key)))
	if !e.Cause.IsZero() {
		attributes = append(attributes, causeKey.String(e.Cause.String()))
	}
	if e.Attempt > 0 {
		attributes = append(attributes, attemptKey.Int(e.Attempt))
	}
	return attributes
}

// failure is zero for success. Its kind is one of a fixed few, so that it can be a label.
type failure struct{ kind, text string }

func failureOf(err error) failure {
	if err == nil {
		return failure{}
	}
	text := fmt.Sprint(err) // survives the Error method of a nil pointer
	f := failure{kind: other, text: validText(text[:min(len(text), maxErrorText)])}
	switch {
	case errors.Is(err, bus.ErrFull):
		f.kind = "full"
	case errors.Is(err, bus.ErrStopped):
		f.kind = "stopped"
	case errors.Is(err, bus.ErrAborted):
		f.kind = "aborted"
	case errors.Is(err, context.DeadlineExceeded):
		f.kind = "timeout"
	case errors.Is(err, context.Canceled):
		f.kind = "canceled"
	}
	return f
}

// validText matters because OTLP refuses a whole batch for one string that is not UTF-8.
func validText(text string) string { return strings.ToValidUTF8(text, "\uFFFD") }
