package bus

import "github.com/plugbus/plugbus/bus/internal/driver"

// Errors to test for with [errors.Is].
var (
	// ErrFull means that a subscriber is at its MaxBacklog. The error names it.
	ErrFull = driver.ErrFull
	// ErrStopped means that the bus is stopping or has stopped.
	ErrStopped = driver.ErrStopped
	// ErrAborted means that the context belongs to a failed attempt or a rolled-back transaction.
	ErrAborted = driver.ErrAborted
)

// Permanent marks a handler's error as one that no retry can cure: the event
// becomes a dead letter at once. Permanent(nil) is nil.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return permanentError{err}
}

type permanentError struct{ error }

func (e permanentError) Unwrap() error { return e.error }
