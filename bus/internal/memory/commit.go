package memory

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/notify"
)

// How long a committed transaction waits for an earlier commit. On its own pool there is no other limit.
const (
	// joinedPatience is for one that the app commits. The app may be running this very transaction before it reports that.
	joinedPatience = time.Second
	// otherPoolPatience is for one on another pool, which may lead to the same database. If the two
	// conflicted, the database finished the earlier commit first, so its answer is about to come.
	otherPoolPatience = 100 * time.Millisecond
)

// commit is a transaction's place in the order of release.
type commit struct {
	pool     uintptr // see driver.UnitOfWork.PoolID
	joined   bool
	reported chan struct{} // closed when its outcome is known
	finished chan struct{} // closed when its events are released or dropped
	overdue  atomic.Bool   // a transaction of another pool has given up waiting for it
	previous *commit       // guarded by Store.mu

	// The rest is for its own Finish.
	earlier    []*commit // those that it has yet to wait for, the latest first
	reportedAt time.Time
	pending    bool // it counts in Store.pending
}

// PrepareCommit implements driver.Store.
//
// Once the database has committed, a transaction that was waiting for this
// one's locks can commit too, and might release its events first. So transactions
// release in the order in which their commits began.
func (s *Store) PrepareCommit(_ context.Context, work *driver.UnitOfWork) (driver.Finish, error) {
	if len(work.Events) == 0 {
		return func(_ context.Context, outcome error) bool {
			s.warnIfUndone(work, outcome)
			return true
		}, nil
	}
	mine := &commit{pool: work.PoolID(), joined: work.Joined, reported: make(chan struct{}), finished: make(chan struct{})}
	s.lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil, driver.ErrStopped
	}
	mine.earlier = s.unfinishedCommits()
	mine.previous, s.lastCommit = s.lastCommit, mine
	return func(ctx context.Context, outcome error) bool { return s.finishCommit(ctx, mine, work, outcome) }, nil
}

// finishCommit is a driver.Finish.
func (s *Store) finishCommit(ctx context.Context, mine *commit, work *driver.UnitOfWork, outcome error) (done bool) {
	if mine.reportedAt.IsZero() {
		mine.reportedAt = time.Now()
		close(mine.reported)
	}
	if outcome != nil {
		close(mine.finished)
		s.warnIfUndone(work, outcome)
		return true
	}
	done = s.waitForEarlier(ctx, mine)

	s.lock()
	defer s.mu.Unlock()
	if !done {
		mine.pending = true // its caller returns now, and may call Flush
		s.pending++
		return false
	}
	s.releaseStaged(work.Events)
	close(mine.finished)
	if mine.pending {
		s.finished(1)
	}
	return true
}

// warnIfUndone is needed as memory cannot tell a failed commit of the app's from an error that came after a good one.
func (s *Store) warnIfUndone(work *driver.UnitOfWork, outcome error) {
	if outcome != nil && work.Joined && (len(work.Events) > 0 || len(work.Marks) > 0) {
		s.log.Warn("a joined transaction is reported as failed after its work succeeded, so its events are dropped, and any mark of MarkOnce; if it did commit, do what can fail after the commit outside Join",
			"events", len(work.Events), "error", outcome)
	}
}

// unfinishedCommits takes the finished commits off the list, and returns the rest, the latest first. It needs s.mu.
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

// waitForEarlier reports whether the commit's turn came before the context ended.
func (s *Store) waitForEarlier(ctx context.Context, mine *commit) bool {
	var stuck []uintptr // pools with an overdue commit, for which their later ones wait too
	for i, c := range slices.Backward(mine.earlier) {
		var passed bool
		if c.pool == mine.pool && c.pool != 0 {
			passed = s.waitOnSamePool(ctx, mine, c)
		} else {
			passed = s.waitOnOtherPool(ctx, mine, c, c.overdue.Load() || slices.Contains(stuck, c.pool))
		}
		if !passed {
			return false
		}
		if c.overdue.Load() && !slices.Contains(stuck, c.pool) {
			stuck = append(stuck, c.pool)
		}
		mine.earlier = mine.earlier[:i]
	}
	mine.earlier = nil
	return true
}

// waitOnSamePool overtakes only a Join that has not reported in time, and never a
// commit that is itself waiting, so the others keep their order.
func (s *Store) waitOnSamePool(ctx context.Context, mine, c *commit) bool {
	if !c.joined || mine.wait(ctx, c.reported, joinedPatience) {
		return notify.Wait(ctx, c.finished, notify.Forever)
	}
	if ctx.Err() != nil {
		return false
	}
	s.log.Warn("a transaction's events overtake those of an earlier one, whose Join has run for a second since its work ended; its commit is slow, or it should return right after the commit")
	return true
}

// waitOnOtherPool overtakes a commit that is late, as that may be on another database, and hang there.
func (s *Store) waitOnOtherPool(ctx context.Context, mine, c *commit, stuck bool) bool {
	patience, ifStuck := otherPoolPatience, time.Duration(0)
	if c.pool == 0 || mine.pool == 0 { // it may well be the same pool
		patience, ifStuck = joinedPatience, otherPoolPatience
	}
	if stuck {
		patience = ifStuck
	}
	// One that has reported may be using up its own patience, so it gets that much more.
	if mine.wait(ctx, c.reported, patience) && mine.wait(ctx, c.finished, 2*patience) {
		return true
	}
	if ctx.Err() != nil {
		return false
	}
	wasOverdue := c.overdue.Swap(true)
	if !wasOverdue && !stuck {
		s.log.Warn("a commit is slow, so the events of transactions on other pools overtake its own; if those lead to the same database, use one pool")
	}
	return true
}

// wait reports whether the channel closed in time. All the waits of a commit count from its report, so they do not add up.
func (c *commit) wait(ctx context.Context, closed <-chan struct{}, patience time.Duration) bool {
	return notify.Wait(ctx, closed, max(time.Until(c.reportedAt.Add(patience)), 0))
}
