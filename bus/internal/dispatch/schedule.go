package dispatch

import "time"

// maxWaiting is how many keys of a client may wait for a retry in one process. At that many, no new key starts.
const maxWaiting = 1 << 17

// The methods in this file need d.mu.

// schedule puts the first message of a key in line for a worker.
func (d *Dispatcher[R]) schedule(m *Message[R]) {
	switch {
	case m.Unroutable, m.state == running: // the latter is in a group, behind one that has just left
	case m.isPlaceholder():
		d.refetchSoon(m)
	case m.Crashes == suspectAt:
		d.suspects.add(m)
	case m.RetryAt.IsZero():
		d.ready.add(m)
		d.breaker.recordReady(m.OrderKey)
	default:
		d.waiting.add(d.parkBehindRetry(m))
	}
}

// take returns the message to start now, or nil.
func (d *Dispatcher[R]) take(now time.Time) *Message[R] {
	d.endPostponements(now)
	if !d.mayStart(now) {
		return nil
	}
	isolation := d.options.Isolation
	if d.suspects.Len() > 0 && isolation.admitSuspect(now) {
		return d.suspects.remove(0)
	}
	retryIsDue := d.findDueRetry(now)
	newMayStart := d.ready.Len() > 0 && !d.tooManyWait() && !d.fillsProbeWindow() && d.breaker.nextStart(now).IsZero()
	if !retryIsDue && !newMayStart {
		return nil
	}
	if !isolation.admit(now) {
		d.keptBack = true
		return nil
	}
	// Retries and new messages take turns, so that neither can starve the other.
	if retryIsDue && (!newMayStart || d.retriesInARow < d.breaker.retriesPerTurn()) {
		d.retriesInARow++
		return d.waiting.remove(0)
	}
	d.retriesInARow = 0
	if d.breaker.open {
		return d.takeProbe(now)
	}
	return d.ready.remove(0)
}

func (d *Dispatcher[R]) mayStart(now time.Time) bool {
	return d.leaseValid(now) && !d.paused && d.hasFreeWorker() && d.leader == nil
}

func (d *Dispatcher[R]) leaseValid(now time.Time) bool { return !d.leased || now.Before(d.leaseUntil) }

// hasFreeWorker counts a postponed message as having a worker. The store is failing,
// so other messages would only be handled in vain.
func (d *Dispatcher[R]) hasFreeWorker() bool {
	return d.running+d.postponed.Len() < d.options.Workers
}

func (d *Dispatcher[R]) tooManyWait() bool { return d.waiting.Len()+len(d.toRefetch) >= maxWaiting }

// fillsProbeWindow reports whether another worker is still fetching the messages to choose probes from.
func (d *Dispatcher[R]) fillsProbeWindow() bool {
	return d.breaker.open && d.options.ReadAhead.OnDemand && d.fetching
}

func (d *Dispatcher[R]) postpone(m *Message[R], wait time.Duration) {
	m.postponedTo = d.options.Clock.Now().Add(wait)
	d.postponed.add(m)
}

func (d *Dispatcher[R]) endPostponements(now time.Time) {
	for d.postponed.Len() > 0 && !d.postponed.items[0].postponedTo.After(now) {
		d.reschedule(d.postponed.remove(0))
	}
}

// reschedule is schedule for a message that a worker has had.
func (d *Dispatcher[R]) reschedule(m *Message[R]) {
	if m.needsReload {
		d.reload(func(partition int) bool { return partition == m.Partition })
		return
	}
	d.schedule(m)
}

// findDueRetry reports whether the soonest waiting message may run now. It first moves on the due ones that may not.
func (d *Dispatcher[R]) findDueRetry(now time.Time) bool {
	for d.retryIsDue(now) {
		switch m := d.waiting.items[0]; {
		case m.isPlaceholder():
			d.refetchSoon(d.waiting.remove(0))
		case m.Attempts == 0 && d.breaker.open: // it has only had RetryAfter, so it has all its attempts to lose
			d.ready.add(d.waiting.remove(0))
		default:
			return true
		}
	}
	return false
}

func (d *Dispatcher[R]) retryIsDue(now time.Time) bool {
	return d.waiting.Len() > 0 && !d.waiting.items[0].RetryAt.After(now)
}

func (d *Dispatcher[R]) wakeWorker() {
	d.changed.Notify()
	if d.ready.Len()+d.waiting.Len()+d.postponed.Len()+d.suspects.Len() > 0 {
		d.work.Signal()
	}
}

// nextChange returns when the mere passing of time may let a message start, or the zero time.
func (d *Dispatcher[R]) nextChange(now time.Time) (at time.Time) {
	if d.waiting.Len() > 0 && !d.retryIsDue(now) {
		at = d.waiting.items[0].RetryAt
	}
	if d.postponed.Len() > 0 {
		at = earlier(at, d.postponed.items[0].postponedTo)
	}
	if d.ready.Len() > 0 {
		at = earlier(at, d.breaker.nextStart(now))
	}
	if d.keptBack || d.suspects.Len() > 0 && d.mayStart(now) {
		at = earlier(at, now.Add(isolationPoll))
	}
	d.keptBack = false
	return at
}

// earlier returns the earlier of two times, of which a zero one means never.
func earlier(x, y time.Time) time.Time {
	if x.IsZero() || !y.IsZero() && y.Before(x) {
		return y
	}
	return x
}

// setTimer has a worker woken at the given time, or never if that is zero.
func (d *Dispatcher[R]) setTimer(at time.Time) {
	if at.Equal(d.timerAt) {
		return
	}
	if !d.timerAt.IsZero() {
		d.stopTimer()
	}
	d.timerAt = at
	if at.IsZero() {
		return
	}
	d.stopTimer = d.options.Clock.AfterFunc(at.Sub(d.options.Clock.Now()), func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		if at.Equal(d.timerAt) {
			d.timerAt = time.Time{} // if the wall clock has gone back, the worker sets it again
		}
		d.work.Signal()
		d.changed.Notify()
	})
}
