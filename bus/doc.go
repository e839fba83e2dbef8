// Package bus is a typed event bus for modular monoliths.
//
// A [Topic] is a name and a payload type. A module lists the topics that it
// publishes and subscribes to in a [Manifest], and a [Bus] connects the modules:
//
//	var PlacedTopic = bus.NewTopic[OrderPlaced]("order-placed")
//
//	var Commerce = bus.NewManifest("commerce", bus.Publishes(PlacedTopic))
//	var Shipping = bus.NewManifest("shipping", bus.Subscribes(PlacedTopic, (*Service).onPlaced))
//
// Commerce calls [Publisher.Publish], and the bus calls onPlaced with the [Event].
// Package busfx wires the modules of an fx app, the example of [NewManifest] does
// it by hand, and package bustest tests a module alone.
//
// On the bus, each module is a [Client]: one name, one queue and one failure
// policy. A small program can do without manifests, and use [Bus.NewClient],
// [NewPublisher] and [Subscribe].
//
// # What you can rely on
//
//   - Each subscriber gets each event at least once, on a goroutine of its own.
//     A handler that is slow, fails or panics delays no other module.
//   - Events with the same key (see [Topic.KeyedBy]) arrive in order.
//   - If a handler returns an error, the bus tries the event again. After the last
//     attempt it keeps the event as a [DeadLetter], until you call [Bus.Redrive].
//   - What a handler publishes goes out only if that handler succeeds.
//   - Queues are bounded: at a full one, Publish returns [ErrFull].
//   - A wiring mistake, such as a topic that nobody publishes, fails at start.
//
// docs/reference/guarantees.md has the exact wording, with each exception.
//
// By default the bus runs in memory. [Bus.Stop] then handles what is queued, but
// a crash loses it. All subscribers get the same payload value, so nobody may
// change its slices or maps, the publisher included.
//
// # When you need more
//
//   - To keep events through a crash, put a [Store] from package sqlstore or
//     natsstore in the [Options]. The modules do not change.
//   - To publish only if a database transaction commits, use [Transact]. If your
//     library begins the transaction, use [Join]. Package buspgx has both for pgx.
//   - To make a handler's writes happen exactly once, use [SubscribesTx] or [Once].
//     For bulk writes, use [SubscribesBatch].
//   - To choose what follows a handler's error, use [Permanent] or [RetryAfter].
//   - To publish later, use [After] and [Timer], or package buscron for a schedule.
//   - To change a payload whose events are stored, use [UpgradedFrom]. For
//     protobuf, use [Topic.EncodedWith].
//
// Structs such as [Options], [ClientOptions] and [Event] may gain fields, so
// write their literals with field names.
package bus
