package bus

import (
	"errors"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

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

// minRetryAfter keeps a wait that has already passed from making a busy loop.
const minRetryAfter = 10 * time.Millisecond

// RetryAfter marks a handler's error as "not now", as for a Retry-After header: the event
// comes again after the wait, and spends no attempt. Later events of its key wait with it,
// and what the attempt has published is discarded. A durable store keeps the time through restarts.
//
// The wait is at least 10 ms. The result is never nil, even if err is. A [Permanent] anywhere
// in the error overrules it, and an AtMostOnce client drops the event.
func RetryAfter(wait time.Duration, err error) error {
	if err == nil {
		err = errors.New("not now")
	}
	return retryAfterError{err, max(wait, minRetryAfter)}
}

type retryAfterError struct {
	error
	wait time.Duration
}

func (e retryAfterError) Unwrap() error { return e.error }
