package memory

import (
	"context"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

// joinedPatience is how long a committed transaction waits for the outcome of an earlier
// one that the app commits. The app may be running this very transaction before it reports that.
const joinedPatience = time.Second

// commit is a transaction's place in the order of release.
type commit struct {
	finished chan struct{} // closed when its events are released or dropped
	joined   bool
}

// PrepareCommit implements driver.Store.
//
// Once the database has committed, a transaction that was waiting for this
// one's locks can commit too, and might release its events first. So transactions
// release in the order in which their commits began.
func (s *Store) PrepareCommit(_ context.Context, work *driver.UnitOfWork) (driver.Finish, error) {
	if len(work.Events) == 0 {
		return nil, nil
	}
	s.lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil, driver.ErrStopped
	}
	previous, mine := s.lastCommit, &commit{finished: make(chan struct{}), joined: work.Joined}
	s.lastCommit = mine
	return func(outcome error) {
		defer close(mine.finished)
		s.waitFor(previous)
		if outcome == nil {
			s.lock()
			defer s.mu.Unlock()
			s.releaseStaged(work.Events)
		}
	}, nil
}

func (s *Store) waitFor(earlier *commit) {
	if earlier == nil {
		return
	}
	var patience <-chan time.Time
	if earlier.joined {
		patience = time.After(joinedPatience)
	}
	select {
	case <-earlier.finished:
	case <-patience:
		s.log.Warn("a transaction's events overtake those of an earlier one, whose Join has not returned a second after its commit began; return from Join right after the commit")
	}
}
