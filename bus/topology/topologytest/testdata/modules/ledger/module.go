// Package ledger holds a module of another name.
package ledger

// Service is a handler's receiver.
type Service struct{}
