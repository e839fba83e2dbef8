package natsstore

import (
	"context"
	"math"
	"time"
)

// retryPause is the wait before what has failed is tried again.
const retryPause = 250 * time.Millisecond

// forever is a wait without a limit.
const forever time.Duration = math.MaxInt64

// signal wakes one goroutine. Firing it while nobody waits is remembered once.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) fire() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// await reports whether the signal fired before the time or the context ran out.
func (s signal) await(ctx context.Context, patience time.Duration) bool {
	var timeUp <-chan time.Time
	if patience != forever {
		timeUp = time.After(patience)
	}
	select {
	case <-s:
		return true
	case <-timeUp:
	case <-ctx.Done():
	}
	return false
}

// outlast returns a context that ends a while after ctx does.
func outlast(ctx context.Context, grace time.Duration) (context.Context, context.CancelFunc) {
	later, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() {
		sleep(later, grace)
		cancel()
	})
	return later, func() {
		stop()
		cancel()
	}
}

// sleep reports whether the context outlasted the pause.
func sleep(ctx context.Context, pause time.Duration) bool {
	signal(nil).await(ctx, pause)
	return ctx.Err() == nil
}
