// Package busfx wires modules to a bus with [go.uber.org/fx].
//
// A module is a manifest and the fx options that build its services. An app
// passes all its modules to one call of [Register]:
//
//	var Module = busfx.NewModule(Manifest, fx.Provide(NewService))
//
//	fx.New(busfx.Register(commerce.Module, shipping.Module), fx.Invoke(serve)).Run()
//
// A module's constructors can ask for a *bus.Publisher of each topic that its
// manifest declares, and nobody else's can. The receivers of its handlers are
// always constructed; all else, as usual in fx, only when something needs it.
//
// fx.ValidateApp finds what a receiver lacks, if a constructor in its module
// returns that very type. It checks other receivers, and the app's [bus.Options],
// only if it is also given an invoke for them, such as fx.Invoke(func(bus.Options) {}).
//
// # Start and stop
//
// Delivery begins after every module's OnStart, and what those published is
// kept. The queues drain before any module's OnStop. The drain may take four
// fifths of the time left for stopping, so that the remaining hooks still run.
// An OnStop that publishes gets [bus.ErrStopped].
//
// Start what feeds the modules from outside, such as an HTTP server, in the app's
// last fx.Invoke. It then starts after the bus, and stops before the drain. An
// earlier invoke after Register works too, unless a later one builds a module's
// service that has a hook: the bus then starts after that service, and so after
// the server. For a hook that must start before the bus and stop after it, use an
// fx.Module before Register, because fx runs the root's invokes last.
package busfx
