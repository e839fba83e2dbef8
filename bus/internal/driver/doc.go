// Package seam is the line between the bus and its stores.
//
// Above it, the bus stamps events, runs handlers, and decides about retries,
// timeouts and panics. Below it, a [Store] keeps events and hands them out.
// The package is internal so that the line can move.
package driver
