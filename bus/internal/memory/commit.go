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
	// overtaken is the earlier commit that this one gave up waiting for. It is set before finished is closed.
	overtaken *commit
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
		mine.overtaken = s.waitFor(previous)
		switch {
		case outcome == nil:
			s.lock()
			defer s.mu.Unlock()
			s.releaseStaged(work.Events)
		case work.Joined:
			// Nothing here can tell a failed commit from an error that came after a good one.
			s.log.Warn("a joined transaction is reported as failed after its work succeeded, so its events are dropped; if it did commit, do what can fail after the commit outside Join",
				"topic", work.Events[0].Topic, "events", len(work.Events), "error", outcome)
		}
	}, nil
}

// waitFor waits for an earlier commit, and for any that it has overtaken, as this
// one may conflict with those. It returns the one that it gave up on, if any.
func (s *Store) waitFor(earlier *commit) *commit {
	for earlier != nil {
		var patience <-chan time.Time
		if earlier.joined {
			patience = time.After(joinedPatience)
		}
		select {
		case <-earlier.finished:
			earlier = earlier.overtaken
		case <-patience:
			s.log.Warn("a transaction's events overtake those of an earlier one, whose Join has run for a second since its work ended; its commit is slow, or it should return right after the commit")
			return earlier
		}
	}
	return nil
}
