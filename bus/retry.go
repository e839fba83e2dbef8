package bus

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"time"
)

// Forever, as Retry.Attempts, never gives up on an event, so no later one of its key overtakes it.
const Forever = math.MaxInt

// Retry says how often and when a failed event is tried again. Zero values are the defaults.
type Retry struct {
	// Attempts counts the first one too. The default is 8.
	Attempts int
	// Min is the first wait. Each later one is twice as long, with jitter, up to
	// Max. The defaults are 100 ms and 10 s.
	Min, Max time.Duration
}

func (r Retry) withDefaults() (Retry, error) {
	switch {
	case r.Attempts < 0:
		return r, fmt.Errorf("option Retry.Attempts is %d; use a positive number, or bus.Forever", r.Attempts)
	case r.Min < 0 || r.Max < 0 || r.Max != 0 && r.Max < r.Min:
		return r, fmt.Errorf("options Retry.Min and Retry.Max are %v and %v; use positive times, the shorter first", r.Min, r.Max)
	}
	r.Attempts = cmp.Or(r.Attempts, 8)
	r.Max = cmp.Or(r.Max, max(r.Min, 10*time.Second))
	r.Min = cmp.Or(r.Min, min(r.Max, 100*time.Millisecond))
	return r, nil
}

// wait returns the pause after the given attempt, between Min and Max. Up to a
// quarter is random, so that clients which failed together do not retry together.
func (r Retry) wait(attempt int) time.Duration {
	wait := r.Max
	if doublings := attempt - 1; r.Min <= r.Max>>doublings {
		wait = r.Min << doublings
	}
	jitter := rand.N(wait/4 + 1)
	if wait > r.Max-jitter {
		return max(r.Min, wait-jitter)
	}
	return wait + jitter
}
