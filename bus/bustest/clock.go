package bustest

import (
	"slices"
	"sync"
	"time"
)

// clock is a driver.Clock that moves only with Fake.Advance.
type clock struct {
	mu     sync.Mutex
	now    time.Time
	timers []*timer
}

type timer struct {
	at time.Time
	fn func()
}

func (c *clock) Now() time.Time {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.now
}

func (c *clock) AfterFunc(d time.Duration, fn func()) (stop func() bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	t := &timer{c.now.Add(d), fn}
	c.timers = append(c.timers, t)
	slices.SortStableFunc(c.timers, func(x, y *timer) int { return x.at.Compare(y.at) })
	return func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		before := len(c.timers)
		c.timers = slices.DeleteFunc(c.timers, func(other *timer) bool { return other == t })
		return len(c.timers) < before
	}
}

// step moves the clock towards the end, as far as the next timer, which it fires. It reports whether there was one.
func (c *clock) step(end time.Time) bool {
	c.mu.Lock()
	if len(c.timers) == 0 || c.timers[0].at.After(end) {
		c.now = end
		c.mu.Unlock()
		return false
	}
	next := c.timers[0]
	c.now, c.timers = next.at, c.timers[1:]
	c.mu.Unlock()
	next.fn()
	return true
}
