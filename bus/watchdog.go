package bus

import (
	"sync"
	"sync/atomic"
	"time"
)

const (
	watchEvery = 5 * time.Second
	stuckAfter = 30 * time.Second
)

// watchdog warns of stuck handlers. It checks the running attempts every few
// seconds, so that workers need not read the clock, and its timer is armed only
// while handlers run, so that an idle bus uses no CPU.
type watchdog struct {
	armed atomic.Bool

	mu      sync.Mutex
	timer   *time.Timer
	stopped bool
	ages    map[*attempt]time.Duration // how long each has run, at least
}

func (d *watchdog) arm(b *Bus) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.armed.Swap(true) && !d.stopped {
		d.timer = time.AfterFunc(watchEvery, func() { d.check(b) })
	}
}

func (d *watchdog) check(b *Bus) {
	// Disarm before listing the attempts, so that one that the list misses arms it again.
	d.armed.Store(false)
	running := b.runningAttempts()

	ages := map[*attempt]time.Duration{}
	d.mu.Lock()
	for _, a := range running {
		ages[a] = 0
		if age, seen := d.ages[a]; seen {
			ages[a] = age + watchEvery
		}
	}
	d.ages = ages
	d.mu.Unlock()

	for a, age := range ages {
		if age == stuckAfter {
			b.log.Warn("client is stuck: its handler has not returned", append(eventAttrs(a.client(), a.event), "for", age)...)
		}
	}
	if len(running) > 0 {
		d.arm(b)
	}
}

func (d *watchdog) stuck(a *attempt) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.ages[a] >= stuckAfter
}

func (d *watchdog) stop() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.stopped = true
	if d.timer != nil {
		d.timer.Stop()
	}
}

func (b *Bus) runningAttempts() []*attempt {
	b.mu.Lock()
	defer b.mu.Unlock()
	var running []*attempt
	for _, c := range b.clients {
		for _, w := range c.workers {
			if _, a := w.progress(); a != nil {
				running = append(running, a)
			}
		}
	}
	return running
}
