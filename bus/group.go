package bus

import (
	"fmt"
	"runtime/debug"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

// A group is the events that a worker takes together: a batch, or those that share a transaction.
//
// When a try of several events fails, nobody spends an attempt. The worker narrows down the
// suspects from the front, and acknowledges each part that succeeds, so keys keep their order:
//
//	[a b c d e f g h] fails   [a b c d] succeeds   [e f] fails   [e] succeeds   [f] fails
//
// An event that fails alone meets the client's policy as any other, and the rest (g and h) go back to the queue.
type group struct {
	worker  *worker
	pace    *pace
	pending []*driver.Delivery // those without an outcome, in order

	suspects int // the last failure was among this many of them; zero before any failure
	// If the culprit is known, it is the last suspect. Its failure is kept if that was surely its own.
	known   bool
	failure driver.Failure
}

// groupPatience is how long one event may keep the rest of its group waiting. It is below
// PostgreSQL's deadlock_timeout, so that in a deadlock the group gives way, and knows it.
const groupPatience = 750 * time.Millisecond

// tryResult is the result of one try of several events.
type tryResult struct {
	tried   int // how many ran, from the first on; a transaction may stop early
	failure driver.Failure

	// What is known of a failure.
	givesWay bool // it comes from running events together, so for a while they must not
	forAll   bool // it is a batch handler's answer, for all of them
	lastOnly bool // it came in the call for the last one
	own      bool // and the other events cannot have caused it
}

// runGroup handles the delivery, with the queued ones that can join it.
func (w *worker) runGroup(first *driver.Delivery) {
	c, grouping := w.client, first.Subscription.Grouping
	g := &group{worker: w, pace: c.paces.of(first.Subscription)}
	size := g.pace.size(g.now(), grouping.Size)
	if first.Attempt > 1 {
		size = 1
	}
	g.pending = append([]*driver.Delivery{new(*first)}, w.source.Extend(c.bus.accepting, size)...)
	if grouping.Wait > 0 && g.interrupted() {
		return
	}
	for next := len(g.pending); next > 0; next = g.nextSize() {
		if goesOn := g.try(g.pending[:next]); !goesOn {
			return
		}
	}
}

func (g *group) now() time.Time { return g.worker.client.bus.now() }

// interrupted is never true for AtMostOnce events, as their one attempt is on record already.
func (g *group) interrupted() bool {
	return !g.worker.client.options.AtMostOnce && g.worker.source.Interrupted()
}

// nextSize returns how many events to try next, or zero if the group has ended.
func (g *group) nextSize() int {
	switch {
	case g.suspects <= 0:
		return 0
	case g.suspects == 1 && g.failure.Err != nil:
		return 1 // which only records that failure
	case g.interrupted():
		return 0
	case g.known:
		return max(g.suspects-1, 1)
	}
	return max(g.suspects/2, 1)
}

// try runs the deliveries, which are the first pending ones, and reports whether the group goes on.
func (g *group) try(deliveries []*driver.Delivery) (goesOn bool) {
	w := g.worker
	a := w.begin(w.client.bus, deliveries[0])
	if len(deliveries) == 1 {
		return g.tryAlone(a, deliveries[0])
	}

	var result tryResult
	w.tryingGroup = g // stays after runtime.Goexit
	w.setOthers(deliveries[1:])
	if deliveries[0].Subscription.Grouping.IsBatch() {
		result = w.tryBatch(a, deliveries)
	} else {
		result = g.tryTransaction(a, deliveries)
	}
	w.tryingGroup = nil
	w.setOthers(deliveries[1:result.tried])

	if result.failure.Err != nil {
		return g.narrowDown(result)
	}
	return g.succeed(result.tried) && result.tried == len(deliveries)
}

// tryAlone is an ordinary attempt, so a panic ends the worker's goroutine as usual.
func (g *group) tryAlone(a *attempt, d *driver.Delivery) (succeeded bool) {
	w := g.worker
	action := driver.Retry // stays after a panic
	defer func() {
		waitsAsBatch := action == driver.Snooze && d.Subscription.Grouping.IsBatch()
		if !succeeded && d.Attempt == 1 && !waitsAsBatch {
			g.pace.limitTo(1)
		}
	}()
	failure := g.failure
	if g.suspects != 1 || failure.Err == nil {
		w.inHandler = true
		failure = driver.Failure{Err: call(a, d, w.client.options.Timeout)}
		w.inHandler = false
	}
	if failure.Err != nil {
		action = w.fail(failure.Err, failure.Stack)
		return false
	}
	return g.succeed(1)
}

// succeed acknowledges the first n pending events, and reports whether the store has recorded that.
func (g *group) succeed(n int) bool {
	if g.suspects == 0 {
		g.pace.succeeded()
	}
	g.pending, g.suspects = g.pending[n:], g.suspects-n
	return g.worker.succeed()
}

// narrowDown follows a failed try of several events, and reports whether the group goes on.
func (g *group) narrowDown(result tryResult) (goesOn bool) {
	w := g.worker
	if result.givesWay {
		g.giveWay(result.failure.Err)
		return false
	}
	if !result.own {
		// An outage of the store is nobody's fault, and an answer for all needs no search.
		failure := describeFailure(result.failure.Err, result.failure.Stack)
		outcome := w.decide(failure)
		forAll := result.forAll && (outcome.Action == driver.Snooze || w.client.options.AtMostOnce)
		if forAll || outcome.Action == driver.Postpone {
			w.settleFailure(w.discard(), failure, outcome)
			return false
		}
	}
	w.discard()
	w.client.bus.log.Debug("a group of events failed, and runs again in parts", append(w.attrs(), "events", result.tried, "error", fmt.Sprint(result.failure.Err))...)
	g.pace.limitTo(result.tried / 2)
	g.suspects, g.known, g.failure = result.tried, result.lastOnly, driver.Failure{}
	if result.own {
		g.failure = result.failure
	}
	return true
}

// giveWay ends the try without an outcome, and has the client's events run one at a time for a while.
func (g *group) giveWay(cause error) {
	w := g.worker
	w.discard()
	if news := g.pace.runAlone(g.now()); news {
		w.client.bus.log.Warn("events cannot run together, so for a while they run one at a time; none has spent an attempt",
			"client", w.client.name, "for", aloneFor, "cause", fmt.Sprint(cause))
	}
}

// afterGoexit follows a try whose handler has ended the worker's goroutine. Alone, its event will be seen to fail.
func (g *group) afterGoexit() {
	w := g.worker
	w.tryingGroup = nil
	if w.client.options.AtMostOnce {
		w.fail(panicError(nil), "")
		return
	}
	g.giveWay(panicError(nil))
}

// catch calls fn, and returns its error or its panic. The failure has no Text yet.
func catch(fn func() error) (failure driver.Failure) {
	defer func() {
		if cause := recover(); cause != nil {
			failure = driver.Failure{Err: panicError(cause), Stack: string(debug.Stack())}
		}
	}()
	return driver.Failure{Err: fn()}
}
