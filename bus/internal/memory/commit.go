package memory

import (
	"context"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/notify"
)

// joinedPatience is how long a committed transaction waits for the outcome of an earlier
// one that the app commits. The app may be running this very transaction before it reports that.
const joinedPatience = time.Second

// commit is a transaction's place in the order of release.
type commit struct {
	joined   bool
	reported chan struct{} // closed when its outcome is known
	finished chan struct{} // closed when its events are released or dropped
	previous *commit       // guarded by Store.mu
}

// PrepareCommit implements driver.Store.
//
// Once the database has committed, a transaction that was waiting for this
// one's locks can commit too, and might release its events first. So transactions
// release in the order in which their commits began.
func (s *Store) PrepareCommit(_ context.Context, work *driver.UnitOfWork) (driver.Finish, error) {
	if len(work.Events) == 0 {
		return func(outcome error) { s.warnIfUndone(work, outcome) }, nil
	}
	s.lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil, driver.ErrStopped
	}
	earlier := s.unfinishedCommits()
	mine := &commit{joined: work.Joined, reported: make(chan struct{}), finished: make(chan struct{}), previous: s.lastCommit}
	s.lastCommit = mine
	return func(outcome error) {
		defer close(mine.finished)
		close(mine.reported)
		s.waitFor(earlier)
		s.warnIfUndone(work, outcome)
		if outcome == nil {
			s.lock()
			defer s.mu.Unlock()
			s.releaseStaged(work.Events)
		}
	}, nil
}

// warnIfUndone is needed as memory cannot tell a failed commit of the app's from an error that came after a good one.
func (s *Store) warnIfUndone(work *driver.UnitOfWork, outcome error) {
	if outcome != nil && work.Joined && (len(work.Events) > 0 || work.Once) {
		s.log.Warn("a joined transaction is reported as failed after its work succeeded, so its events are dropped, and any mark of MarkOnce; if it did commit, do what can fail after the commit outside Join",
			"events", len(work.Events), "error", outcome)
	}
}

// unfinishedCommits takes the finished commits off the list, and returns the rest. It needs s.mu.
func (s *Store) unfinishedCommits() (unfinished []*commit) {
	link := &s.lastCommit
	for c := *link; c != nil; c = *link {
		select {
		case <-c.finished:
			*link = c.previous
		default:
			unfinished = append(unfinished, c)
			link = &c.previous
		}
	}
	return unfinished
}

// waitFor waits for the earlier commits. It overtakes only those whose Join has not reported
// in time, and never one that is itself waiting, so the others keep their order.
func (s *Store) waitFor(earlier []*commit) {
	deadline := time.Now().Add(joinedPatience)
	for _, c := range earlier {
		if c.joined && !notify.Wait(context.Background(), c.reported, max(time.Until(deadline), 0)) {
			s.log.Warn("a transaction's events overtake those of an earlier one, whose Join has run for a second since its work ended; its commit is slow, or it should return right after the commit")
			continue
		}
		<-c.finished
	}
}
