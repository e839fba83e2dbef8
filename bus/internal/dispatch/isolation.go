package dispatch

import (
	"sync"
	"time"
)

// Isolation lets an event that is suspected of crashing the process run alone, so that
// another crash is sure to be its own. All dispatchers of a durable store share one.
//
// Two suspects never run together. But a handler may hang, or wait for another, so
// a suspect and the other attempts wait for each other only for isolationPatience.
type Isolation struct {
	mu      sync.Mutex
	running int // attempts, a suspect's included

	suspectRuns bool
	since       time.Time // when the running suspect began, or when the next first asked
	askedAt     time.Time // when the next one last asked
	keptBack    bool      // the suspect has made another attempt wait
	othersUntil time.Time // the other attempts' turn, so that a row of suspects does not stop them
}

// admit reports whether an ordinary attempt may start. If so, call leave when it ends.
func (i *Isolation) admit(now time.Time) bool {
	if i == nil {
		return true
	}
	i.mu.Lock()
	defer i.mu.Unlock()
	if (i.suspectRuns || i.suspectWaits(now)) && now.Sub(i.since) < isolationPatience {
		i.keptBack = true
		return false
	}
	i.running++
	return true
}

// admitSuspect is admit for a suspect. While one keeps asking, no other attempt starts.
func (i *Isolation) admitSuspect(now time.Time) bool {
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.suspectRuns || now.Before(i.othersUntil) {
		return false
	}
	if !i.suspectWaits(now) {
		i.since = now
	}
	i.askedAt = now
	if i.running > 0 && now.Sub(i.since) < isolationPatience {
		return false
	}
	i.running++
	i.suspectRuns, i.since, i.askedAt = true, now, time.Time{}
	return true
}

func (i *Isolation) suspectWaits(now time.Time) bool {
	return !i.askedAt.IsZero() && now.Sub(i.askedAt) < isolationLapse
}

func (i *Isolation) leave(suspect bool, now time.Time) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.running--
	if !suspect {
		return
	}
	if i.keptBack {
		i.othersUntil = now.Add(min(now.Sub(i.since), isolationPatience))
	}
	i.suspectRuns, i.keptBack = false, false
}
