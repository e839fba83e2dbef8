// Package backlog enforces MaxBacklog, for every store.
//
// A publisher reserves capacity with each subscriber of its topic. The store
// ends the reservation when the event is queued or given up, and keeps each
// client's Queued and Dead up to date. So the limit is checked at Publish, and
// a commit cannot fail for lack of capacity.
//
// Nothing here has a lock of its own. The store's lock guards it all, so that
// in memory an event is counted and queued in one step.
package backlog

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/notify"
)

const (
	fullWait  = 2 * time.Second       // how long Publish waits at a full backlog
	pollEvery = 50 * time.Millisecond // during that wait, on a store that cannot say when capacity is freed
	warnEvery = time.Minute           // at most, for one client
)

// HighWaterMark returns the backlog from which a client counts as near its limit.
func HighWaterMark(limit int) int { return limit - limit/5 }

// Account is one client's backlog.
type Account struct {
	Name          string
	Limit         int
	DropsWhenFull bool     // and refuses no publisher, as the client is AtMostOnce or PerProcess
	Orphaned      []string // the topics that count against it, and that no running process declares

	Queued, Dead int
	Freed        notify.Notifier // see Shrunk

	reserved int
	warned   bool // of the high-water mark, since the backlog was last at half the limit
	warnedAt time.Time
}

// Size is what counts against the limit.
func (a *Account) Size() int { return a.Queued + a.Dead + a.reserved }

// Reserved returns how many events are admitted and not yet queued.
func (a *Account) Reserved() int { return a.reserved }

// Overflows reports whether a client that drops when full must miss the next event.
func (a *Account) Overflows() bool { return a.DropsWhenFull && a.Queued+a.Dead >= a.Limit }

// Refuses reports whether one more event would pass the limit. A handler may go
// on to twice the limit, so that follow-on events pass through a busy system.
func (a *Account) Refuses(fromHandler bool) bool {
	size := a.Size()
	if fromHandler {
		size /= 2
	}
	return size >= a.Limit && !a.DropsWhenFull
}

// Shrunk wakes the publishers that wait for this client. Call it when Queued or Dead has fallen.
func (a *Account) Shrunk() {
	a.Freed.Notify()
	if a.warned && a.Size() <= a.Limit/2 {
		a.warned = false
	}
}

// NextThreshold returns the size at which the next warning or refusal is due.
func (a *Account) NextThreshold() int {
	if a.warned {
		return a.Limit
	}
	return HighWaterMark(a.Limit)
}

// NeedsWarning reports whether the backlog has reached the high-water mark, and no warning has been taken for that.
func (a *Account) NeedsWarning() bool { return !a.warned && a.Size() >= HighWaterMark(a.Limit) }

// Warnings are gathered under the store's lock, and logged after it is given up.
type Warnings []Account

// Take adds the account's warning, if one is due.
func (w *Warnings) Take(a *Account) {
	if !a.NeedsWarning() {
		return
	}
	a.warned = true
	if now := time.Now(); now.Sub(a.warnedAt) >= warnEvery {
		a.warnedAt = now
		*w = append(*w, *a)
	}
}

// Log logs the warnings.
func (w *Warnings) Log(log *slog.Logger) {
	for _, a := range *w {
		log.Warn("client is near its backlog limit", "client", a.Name, "backlog", a.Size(), "limit", a.Limit)
	}
}

// Topic is the accounts that one topic's events count against.
type Topic struct {
	accounts []*Account
	reserved int
}

// Accounts returns the subscribers' accounts.
func (t *Topic) Accounts() []*Account { return t.accounts }

// AddAccount adds a subscriber. Events that are reserved now count against it too.
func (t *Topic) AddAccount(a *Account) {
	t.accounts = append(t.accounts, a)
	a.reserved += t.reserved
}

// SetAccounts changes the subscribers. Events that are reserved now count against the new ones.
func (t *Topic) SetAccounts(accounts []*Account) {
	reserved := t.reserved
	t.Unreserve(reserved)
	t.accounts = accounts
	t.Reserve(reserved)
}

// Check returns an ErrFull, and the account that it is about, unless every subscriber can take one more event.
func (t *Topic) Check(fromHandler bool) (*Account, error) {
	for _, a := range t.accounts {
		if !a.Refuses(fromHandler) {
			continue
		}
		return a, fmt.Errorf("%w: client %q is at its limit of %d events; %s", driver.ErrFull, a.Name, a.Limit, a.remedy())
	}
	return nil, nil
}

// remedy says what to do about a full backlog.
func (a *Account) remedy() string {
	switch {
	case len(a.Orphaned) > 0:
		return fmt.Sprintf("it is an orphan: no running process declares its stored subscriptions to %q; "+
			"start its module or, if they are gone for good, drop their events with Bus.Forget", a.Orphaned)
	case a.Dead > 0:
		return fmt.Sprintf("%d are dead letters, which you can redrive or discard", a.Dead)
	}
	return "speed up its handlers or raise its MaxBacklog"
}

// Reserve counts n events that are not queued yet. It checks no limit.
func (t *Topic) Reserve(n int) {
	t.reserved += n
	for _, a := range t.accounts {
		a.reserved += n
	}
}

// Unreserve ends n reservations. If their events were queued, add them to Queued first.
func (t *Topic) Unreserve(n int) {
	t.Reserve(-n)
	for _, a := range t.accounts {
		a.Shrunk()
	}
}

// Topics caches each topic's accounts, for a store where other processes change the subscribers.
type Topics struct {
	// Subscribers returns the accounts that a topic's events count against.
	Subscribers func(topic string) []*Account

	byName map[string]*Topic
}

// Get returns the topic, which is valid until the next Refresh.
func (ts *Topics) Get(name string) *Topic {
	t := ts.byName[name]
	if t == nil {
		if ts.byName == nil {
			ts.byName = map[string]*Topic{}
		}
		t = &Topic{accounts: ts.Subscribers(name)}
		ts.byName[name] = t
	}
	return t
}

// Refresh follows a change of the subscribers.
func (ts *Topics) Refresh() {
	for name, t := range ts.byName {
		if t.reserved == 0 {
			delete(ts.byName, name)
		} else {
			t.SetAccounts(ts.Subscribers(name))
		}
	}
}

// WaitForCapacity calls publish until its error is not ErrFull, for two seconds
// at most. With that error, publish returns a channel that is closed when
// another try may succeed, or nil if it has none.
func WaitForCapacity(ctx context.Context, publish func() (freed <-chan struct{}, err error)) error {
	var deadline time.Time
	for {
		freed, err := publish()
		if !errors.Is(err, driver.ErrFull) {
			return err
		}
		if deadline.IsZero() {
			deadline = time.Now().Add(fullWait)
		}
		wait := time.Until(deadline)
		switch {
		case ctx.Err() != nil:
			return fmt.Errorf("%w (%w)", err, ctx.Err())
		case wait <= 0:
			return err
		case freed == nil:
			wait = min(wait, pollEvery)
		}
		notify.Wait(ctx, freed, wait)
	}
}
