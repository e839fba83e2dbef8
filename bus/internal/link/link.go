// Package link lets the bus's own adapters reach what package bus keeps from
// its users, so that none of it becomes a public promise.
package link

// Port carries a value for adapters. Embedded in a public type under an
// unexported alias, it adds nothing to that type's API.
type Port[T any] struct{ inside T }

func (p *Port[T]) port() *Port[T] { return p }

// Inside returns the value behind a public type's port: a [Bus] for *bus.Bus,
// a [Manifest] for *bus.Manifest, and a seam.Store for *bus.Store.
func Inside[T any](holder interface{ port() *Port[T] }) *T { return &holder.port().inside }
