// Package bus is a typed event bus for modular monoliths.
//
// A [Topic] is a name and a payload type. A [Client] is one name, one queue
// and one failure policy; it publishes through a [Publisher] and receives
// through [Subscribe]. A module is a client made from a [Manifest], which
// declares its topics as plain data. A [Bus] connects the clients: in memory by
// default, or through the [Store] in its [Options], with no change to them.
//
// For a handler that writes to a database, see [SubscribeTx] and [SubscribeBatch].
// To change a payload whose events are stored, see [UpgradedFrom], and for protobuf
// [Topic.EncodedWith]. To keep your library's own transactions, see [Join].
// To choose what follows a handler's error, see [RetryAfter] and [Permanent].
//
// # Guarantees
//
// An event is released when it becomes visible to subscribers: at once for a
// plain Publish, later from a handler or a transaction.
//
//  1. At least once. Each client that is subscribed when an event is released
//     handles it, or keeps it as a dead letter. A Publish that failed reached
//     nobody, unless a durable store lost its connection during the write (see
//     [IdempotencyKey]). A topic without subscribers accepts events. A handler
//     may meet an ID twice; [Once] makes its database work happen one time.
//     Memory keeps this promise while the process lives. Events are lost only on
//     request (AtMostOnce, PerProcess, Unsubscribe, Discard, Forget), and each
//     is counted.
//  2. Order. A client gets the events of one key in the order of their release,
//     whatever their topics; for transactions that conflict, that is commit
//     order. An event without a key has as key the name of its topic, or of that
//     topic's oldest version. In memory, all clients with one worker see one and
//     the same order over all topics, with each cause before its effects,
//     except that a batch may pass its client's events of other topics and keys.
//     Delayed, dead and redriven events give up their place.
//  3. Isolation. A handler runs neither on the publisher's goroutine nor under
//     a lock that others need. If it is slow, hangs, fails, panics or calls
//     runtime.Goexit, only its own client waits, until that backlog is full.
//  4. Retry keeps order. A failed event is tried again before later ones of its
//     key, and never twice at the same time: a timeout just ends the context.
//     Other keys do not wait for it, except with one worker in memory, and in
//     its partition on JetStream. When many fail in a row, new events start only
//     as probes (see [Stats]). After the last attempt it becomes a dead letter
//     with its error, and its stack if it panicked, and its key moves on. On a
//     durable store, so does an event that crashes the process three times. A
//     redrive reaches that client alone.
//  5. Bounded memory. Queues grow and shrink with their load. When a subscriber
//     is at its MaxBacklog, Publish waits two seconds at most, less if its
//     context ends, and returns [ErrFull] with that client's name. It does not
//     wait in a transaction or a handler. A handler may fill a queue to twice
//     the limit, so that follow-on events pass through a busy system. Publish
//     makes the check, so a release cannot fail at a full backlog. A pending
//     [Timer] takes no room, and is queued even beyond the limit.
//  6. Failed work publishes nothing. Events published with a handler's context
//     are released when it returns nil. Those published within [Transact] or
//     [Join] are released by the commit, before that call returns, in a
//     handler too. Afterwards, the context of failed work yields [ErrAborted],
//     and that of successful work publishes like the context around it, except
//     that Join's has ended.
//  7. A handler's context is its own. It has none of the publisher's values,
//     deadline or cancellation; headers, and with them trace context, do
//     travel. It ends when Stop gives up or is done. If the client has a Timeout,
//     it also ends then, or when the handler returns. In a transaction that
//     events share, it ends with that.
//  8. Any call, anywhere. Publishing, subscribing and unsubscribing are safe at
//     the same time and inside handlers. Unsubscribe does not wait: a running
//     call finishes, and the rest of that subscription's queue is dropped.
//     Rather than hang, Flush and Stop refuse a running handler's context, and
//     Subscribe and Unsubscribe that of an open transaction.
//  9. Clean start and stop. Events published before Start are kept. Stop turns
//     outside publishers away with [ErrStopped], waits for transactions that
//     hold events, and drains the queues, follow-on events too. On a durable
//     store it only lets running attempts finish. It never unsubscribes. If
//     time runs out, its error lists what each client has left and is running;
//     if not, no goroutine remains. Package busfx starts delivery after every
//     module's OnStart, and stops the bus before any module's OnStop.
//  10. Wiring mistakes fail at start, naming the module, the topic and the
//     remedy: a topic name with two payload types, two clients with one name, a
//     double subscription, a manifest's subscription to a topic without a
//     publisher (see [Optional]), an undeclared publisher, a module that
//     publishes one payload type on two topics, a receiver that was not bound,
//     a subscription to a topic that another upgrades, a topic that is used with
//     and without its upgrade or encoding, and a name that is not 1 to 64 of A-Z a-z 0-9 . _ -
//
// In memory, all subscribers get the same payload value. They must not change
// its slices or maps, nor may the publisher.
//
// Structs such as [Options], [ClientOptions] and [Event] may gain fields, so
// write their literals with field names.
package bus
