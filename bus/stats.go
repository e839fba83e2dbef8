package bus

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"
)

// Stats describes one client.
type Stats struct {
	Client string

	// The state of its queue, for all processes that share the store. A PerProcess client's is this process's.
	Backlog    int           // events that are due and not yet handled, running ones too
	OldestAge  time.Duration // how long the oldest of them has waited
	Waiting    int           // those that have failed and will be tried again; see [Bus.WaitingEvents]
	Dead       int           // dead letters that await a redrive or a discard
	MaxBacklog int
	Paused     bool
	Off        bool     // it gets no events, and its backlog and dead letters wait; see [Bus.RegisterOff]
	Orphaned   []string // topics stored for it that no code subscribes to any more; see [Bus.Forget]

	// Timers counts the events that it has published with a [Timer], and that are still pending.
	// From 10,000 on a durable store, the count is reused for a second for every 100,000.
	Timers int

	// What this process has done, so add up the processes for a total.
	Running int    // handlers under way
	Stuck   bool   // one of them has run for over 30 seconds
	Probing bool   // so many events have failed in a row that new ones start only as probes, until one succeeds
	Handled uint64 // events
	Retried uint64 // failed attempts that were given another, also by RetryAfter
	Dropped uint64 // events lost to AtMostOnce, PerProcess, Unsubscribe, Discard or Forget, wherever the client runs
}

// Stats describes every client, in order of name. On a durable store that
// includes the subscribers of other processes and of earlier runs.
func (b *Bus) Stats(ctx context.Context) ([]Stats, error) {
	stored, err := b.store.Status(ctx)
	if err != nil {
		return nil, fmt.Errorf("bus: reading the queues' state: %w", err)
	}
	timers := b.store.Timers(ctx)
	now := b.now()
	var all []Stats
	listed := map[string]bool{}
	for _, s := range stored {
		stats := Stats{Client: s.Client, Backlog: s.Backlog, Waiting: s.Waiting, Dead: s.Dead, MaxBacklog: s.MaxBacklog, Paused: s.Paused, Off: s.Off}
		if !s.Off {
			stats.Orphaned = s.Orphaned
		}
		if !s.Oldest.IsZero() {
			stats.OldestAge = max(0, now.Sub(s.Oldest))
		}
		all, listed[s.Client] = append(all, stats), true
	}

	b.mu.Lock()
	defer b.mu.Unlock()
	for name, c := range b.clients {
		if !listed[name] {
			all = append(all, Stats{Client: name, MaxBacklog: c.options.MaxBacklog, Off: c.placement == off})
			listed[name] = true
		}
	}
	timers = b.byPresentName(timers)
	for name := range timers {
		if !listed[name] { // it runs elsewhere, and only publishes
			all = append(all, Stats{Client: name, MaxBacklog: defaultMaxBacklog})
		}
	}
	for i := range all {
		all[i].Timers = timers[all[i].Client]
		all[i].Dropped = b.drops.of(all[i].Client).Load()
		if c := b.clients[all[i].Client]; c != nil {
			all[i].Off = all[i].Off || c.offWithoutStore()
			c.addCounters(&all[i])
		}
	}
	slices.SortFunc(all, func(x, y Stats) int { return cmp.Compare(x.Client, y.Client) })
	return all, nil
}

// byPresentName adds the counts under a module's former names to its present one. It needs b.mu.
func (b *Bus) byPresentName(counts map[string]int) map[string]int {
	sums := map[string]int{}
	for name, n := range counts {
		if c := b.renamed[name]; c != nil {
			name = c.name
		}
		sums[name] += n
	}
	return sums
}

// addCounters needs bus.mu.
func (c *Client) addCounters(stats *Stats) {
	stats.Handled, stats.Retried = c.grouped.Load(), c.retried.Load()
	stats.Probing = c.probing.Load() && stats.Backlog > 0
	for _, w := range c.workers {
		handled, a := w.progress()
		stats.Handled += handled
		if a != nil {
			stats.Running++
			stats.Stuck = stats.Stuck || c.bus.watchdog.stuck(a)
		}
	}
}
