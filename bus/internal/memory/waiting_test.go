package memory_test

import (
	"log/slog"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus/internal/dispatch"
	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/memory"
)

// These tests put an operator's action between two steps of a worker, which the public API cannot do.

// hookedClock calls its hook when it is next read.
type hookedClock struct {
	driver.RealClock
	hook func()
}

func (c *hookedClock) Now() time.Time {
	if hook := c.hook; hook != nil {
		c.hook = nil
		hook()
	}
	return time.Now()
}

// rig is a store whose client "c" has one event.
type rig struct {
	*testing.T
	store      *memory.Store
	clock      hookedClock
	dispatcher *dispatch.Dispatcher[memory.Ref]
	worker     *dispatch.Worker[memory.Ref]
	ids        []driver.ID
}

func newRig(t *testing.T) *rig {
	r := &rig{T: t, ids: []driver.ID{{1}}}
	r.store = memory.New(memory.Options{Clock: &r.clock, Manual: true})
	require.NoError(t, r.store.Attach(slog.New(slog.DiscardHandler), nil))
	q, err := r.store.Queue(driver.Client{Name: "c", Workers: 2, MaxBacklog: 10})
	require.NoError(t, err)
	require.NoError(t, q.Subscribe(t.Context(), &driver.Subscription{Topic: "a"}))
	_, err = r.store.TryPublish(&driver.Event{Origin: &driver.Origin{Topic: "a"}, ID: r.ids[0], Key: "k"})
	require.NoError(t, err)
	r.dispatcher = q.(*memory.Queue).Dispatcher()
	r.worker = r.dispatcher.NewWorker()
	t.Cleanup(r.dispatcher.Stop)
	return r
}

// attempt runs the event as far as its outcome. The worker still has it.
func (r *rig) attempt(outcome driver.Outcome) {
	r.Helper()
	ready := r.dispatcher.Ready(1)
	require.Len(r, ready, 1)
	require.NotNil(r, r.worker.Take(ready[0]))
	require.NoError(r, r.worker.Settle(r.Context(), outcome))
}

func TestAnEventThatIsGivenUpAsItSucceedsLeavesTheBacklogOnce(t *testing.T) {
	r := newRig(t)
	r.attempt(driver.Outcome{Action: driver.Retry})
	r.worker.Finish()
	r.attempt(driver.Outcome{Action: driver.Ack})

	finished := make(chan struct{})
	r.clock.hook = func() { // GiveUp has the store's lock, so Finish gets only as far as the dispatcher
		go func() {
			r.worker.Finish()
			close(finished)
		}()
		for !r.dispatcher.Idle() {
			runtime.Gosched()
		}
	}
	n, err := r.store.GiveUp(t.Context(), "c", r.ids)
	require.NoError(t, err)
	require.Equal(t, 1, n)
	<-finished
	status, err := r.store.Status(t.Context())
	require.NoError(t, err)
	require.Equal(t, []int{0, 0, 1}, []int{status[0].Backlog, status[0].Waiting, status[0].Dead})
}

func TestRetryNowReachesAnEventWhoseFailureIsStillBeingReported(t *testing.T) {
	r := newRig(t)
	r.attempt(driver.Outcome{Action: driver.Snooze, Wait: time.Hour})
	n, err := r.store.RetryNow(t.Context(), "c", r.ids)
	require.NoError(t, err)
	require.Equal(t, 1, n)
	r.worker.Finish()
	require.Len(t, r.dispatcher.Ready(1), 1)
}
