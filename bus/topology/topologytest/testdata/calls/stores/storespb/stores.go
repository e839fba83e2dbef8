// Package storespb gives a test payload types whose import path it can imitate.
package storespb

// Opened is a payload.
type Opened struct{ Hours map[Day][]*Span[int] }

// Day and Span are parts of the payload.
type (
	Day         int
	Span[T any] struct{ From, To T }
)
