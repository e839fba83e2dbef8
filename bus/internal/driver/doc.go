// Package driver is the interface between the bus and its stores.
//
// Above it, the bus stamps events, runs handlers, and decides about retries,
// timeouts and panics. Below it, a [Store] keeps events, and hands them out
// through package dispatch. The package is internal so that it can change.
package driver
