package sqlstore

import (
	"strconv"
	"strings"

	"github.com/plugbus/plugbus/bus/internal/backlog"
	"github.com/plugbus/plugbus/bus/internal/driver"
)

// A client's account is exact for this process's own publishes and
// acknowledgements. count.go adds what other processes have done.

// accountsOf returns the accounts that the topic's events count against. It needs s.mu.
func (s *store) accountsOf(topic string) (accounts []*backlog.Account) {
	for _, c := range s.subscribersOf(topic) {
		if c.takesCapacity(topic) {
			accounts = append(accounts, &c.account)
		}
	}
	return accounts
}

// reserve counts the event against each subscriber's limit. With ErrFull it returns
// a channel that is closed when the full backlog may have shrunk.
func (s *store) reserve(e *driver.Event, fromHandler bool, isRepeat func(*driver.Event) bool) (freed <-chan struct{}, err error) {
	s.background.Do(s.runBackground)
	var warnings backlog.Warnings
	defer warnings.Log(s.Log)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed() {
		return nil, driver.ErrStopped
	}
	if !e.NeedsRoom() {
		return nil, nil
	}
	if full, err := s.topics.Get(e.Topic).Check(fromHandler); err != nil {
		freed := full.Freed.Next()
		s.mu.Unlock()
		repeat := isRepeat != nil && isRepeat(e) // it will not be stored, so it may pass the limit
		s.mu.Lock()
		if !repeat {
			return freed, err
		}
	}
	if e.ChangesTimer() {
		return nil, nil
	}
	topic := s.topics.Get(e.Topic)
	topic.Reserve(1)
	for _, account := range topic.Accounts() {
		warnings.Take(account)
	}
	return nil, nil
}

// storeEvents calls commit to write reserved events, and then counts them as
// queued. After an error they are still reserved.
func (s *store) storeEvents(events []*driver.Event, commit func([]newRow) error) error {
	rows := s.planRows(events)
	err := s.trackError(commit(rows))
	s.countRows(rows, err)
	return err
}

// planRows returns the rows for reserved events. Call countRows when their write has ended.
func (s *store) planRows(events []*driver.Event) []newRow {
	s.mu.Lock()
	defer s.mu.Unlock()
	rows := make([]newRow, len(events))
	for i, e := range events {
		rows[i] = s.planRow(e)
	}
	return rows
}

// countRows counts the rows' events as queued, unless their write has failed.
func (s *store) countRows(rows []newRow, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, row := range rows {
		for _, c := range row.admittedBy {
			c.account.Queued--
		}
		if err != nil {
			continue
		}
		if !row.Repeat && !row.ChangesTimer() {
			s.countStored(row)
		}
		s.unreserve(row.Event)
	}
}

// unreserve undoes reserve. It needs s.mu.
func (s *store) unreserve(e *driver.Event) {
	if !e.ChangesTimer() {
		s.topics.Get(e.Topic).Unreserve(1)
	}
}

// planRow decides which AtMostOnce clients are full, and so miss the event. The others count it
// as queued until the write ends, so that concurrent writes cannot overfill them. It needs s.mu.
func (s *store) planRow(e *driver.Event) newRow {
	row := newRow{Event: e}
	if e.ChangesTimer() {
		return row
	}
	for _, c := range s.subscribersOf(e.Topic) {
		switch {
		case !c.atMostOnce || !c.takesCapacity(e.Topic):
		case c.account.Overflows():
			row.missedBy = strings.TrimSuffix(row.missedBy, ",") + c.listEntry()
		default:
			c.account.Queued++
			row.admittedBy = append(row.admittedBy, c)
		}
	}
	return row
}

// countStored counts a stored event as queued or dropped, and wakes the goroutine that takes it next. It needs s.mu.
func (s *store) countStored(row newRow) {
	for _, c := range s.subscribersOf(row.Topic) {
		switch {
		case !c.takesCapacity(row.Topic):
		case !c.isIn(row.missedBy):
			c.account.Queued++
			c.changesBegun++
			c.changesEnded++
		case c.queue != nil:
			c.queue.Dropped(1)
		default:
			s.Dropped(c.name, 1)
		}
	}
	if s.DB.OneWriter {
		s.wakeSubscribers(row.Topic)
	} else {
		s.unreleased[row.Topic]++
		s.releaseNow.Send()
	}
}

// listEntry is how the client appears in the column missed_by, which looks like ",3,5,".
func (c *client) listEntry() string { return "," + strconv.FormatInt(c.id, 10) + "," }

func (c *client) isIn(missedBy string) bool {
	return missedBy != "" && strings.Contains(missedBy, c.listEntry())
}
