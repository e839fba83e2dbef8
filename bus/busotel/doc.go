// Package busotel reports a bus's work to OpenTelemetry.
//
// [Middleware] gives each publish and each attempt a span and its metrics, by
// the semantic conventions for messaging. The trace context travels in the
// event's W3C headers, traceparent and tracestate. So one trace runs from the
// publisher's span to the last follow-on handler, through retries and redrives
// and, on a durable store, through restarts and other processes.
//
// [Observe] adds the state of the queues: backlog, age, waiting events and dead letters.
//
// Metrics are labelled by client, topic and kind of error only. Event IDs, keys
// and the text of errors are on spans. Payloads are nowhere.
package busotel
