package conformance

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
)

// Fake is what the suite needs of bustest.Fake: a bus that runs handlers only
// when asked to, and whose clock moves only with Advance.
type Fake interface {
	Bus() *bus.Bus
	Advance(time.Duration) error
}

// fakeStep is both the pause between background flushes and the largest step of the fake's clock.
const fakeStep = time.Millisecond

// fakeRunner does for a fake what a real store does unasked: it runs handlers and keeps the time.
type fakeRunner struct {
	Fake
	created  time.Time
	advanced atomic.Int64 // the sum of the calls of Advance, as the fake does not show its clock
	flusher  sync.WaitGroup
}

// flushInBackground runs the started bus's handlers until Stop is called. It
// begins no Flush after that, so that draining the queues is left to Stop.
func (f *fakeRunner) flushInBackground(ctx context.Context) {
	f.flusher.Go(func() {
		// A repeated Start does nothing, and fails once the bus is stopping.
		for ctx.Err() == nil && f.Bus().Start(ctx) == nil {
			_ = f.Bus().Flush(ctx) // fails while a client is paused; cases check their own Flush
			time.Sleep(fakeStep)
		}
	})
}

// now is the time on the bus's clock.
func (w *world) now() time.Time {
	if w.fake == nil {
		return time.Now()
	}
	return w.fake.created.Add(time.Duration(w.fake.advanced.Load()))
}

// advanceFake moves a fake's clock, and does nothing to a real one. It takes small
// steps, so that now tells a handler when it ran. Handlers that it runs get one attempt.
func (w *world) advanceFake(d time.Duration) {
	w.Helper()
	if w.fake == nil {
		return
	}
	for left := d; left > 0; left -= fakeStep {
		step := min(left, fakeStep)
		w.fake.advanced.Add(int64(step))
		require.NoError(w, w.fake.Advance(step))
	}
}
