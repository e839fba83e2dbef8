package sqlstore

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/notify"
	"github.com/plugbus/plugbus/bus/internal/perprocess"
	"github.com/plugbus/plugbus/bus/internal/sqldb"
)

// maxRewind is the most events that a feed goes back after a failover or a restore.
const maxRewind = 1_000_000

// unknownSeq is feed.counted until the first event, if neither the table nor its sequence shows where the numbers stand.
const unknownSeq = math.MaxInt64

// feed implements perprocess.Feed. It reads plugbus_events in order, and writes nothing of its own.
type feed struct {
	store   *store
	sink    perprocess.Sink
	readNow notify.Signal
	start   sync.Once
	topics  map[string]bool // guarded by store.mu

	reading    notify.Mutex // guards the rest
	last       feedCursor
	counted    int64     // only a missing event above this seq is a new loss
	instance   string    // of the database, at the latest read
	startedAt  time.Time // zero before the first topic
	caughtUpAt time.Time
	lagged     bool // it has been behind for so long that events after last may have been pruned
}

// feedCursor is the latest event that the feed has passed, or zero.
type feedCursor struct {
	seq int64
	id  []byte
}

// NewFeed implements perprocess.Durable.
func (s *store) NewFeed(sink perprocess.Sink) perprocess.Feed {
	s.feed = &feed{store: s, sink: sink, readNow: notify.NewSignal(), topics: map[string]bool{}, reading: notify.NewMutex()}
	return s.feed
}

// follows needs store.mu.
func (f *feed) follows(topic string) bool { return f.topics[topic] || f.topics[driver.AllTopics] }

func (f *feed) Follow(ctx context.Context, topics []string) error {
	s := f.store
	// Due timers stay, as for any new subscription: modules that are yet to subscribe must get them too.
	if err := f.catchUp(ctx, false); err != nil {
		return err
	}
	s.mu.Lock()
	for _, topic := range topics {
		f.topics[topic] = true
	}
	s.mu.Unlock()
	// A read that began without these topics must not pass over their later events.
	if err := f.reading.Do(ctx, func() error { return nil }); err != nil {
		return err
	}
	f.start.Do(func() { s.Go(f.keepReading) })
	return nil
}

func (f *feed) CatchUp(ctx context.Context) error { return f.catchUp(ctx, true) }

func (f *feed) catchUp(ctx context.Context, withTimers bool) error {
	if f.store.closed() {
		return driver.ErrStopped
	}
	if err := f.store.releaseAllDue(ctx, withTimers); err != nil {
		return err
	}
	_, err := f.readToEnd(ctx)
	return err
}

func (f *feed) keepReading(life context.Context) {
	for life.Err() == nil {
		var read int
		err := f.store.step("reading events", func(ctx context.Context) (err error) {
			read, err = f.readToEnd(ctx)
			return err
		})
		if err != nil {
			notify.Sleep(life, errorPause)
			continue
		}
		notify.Sleep(life, batchPause(read))
		f.readNow.Wait(life, min(feedEvery, f.safeLag()/4))
	}
}

// readToEnd reads pages until one is not full, and returns how many events that one had.
func (f *feed) readToEnd(ctx context.Context) (read int, err error) {
	for read = maxRead; read == maxRead && err == nil && !f.store.closed(); {
		err = f.reading.Do(ctx, func() error {
			return f.store.DB.Read(ctx, func(tx sqldb.Session) (err error) {
				read, err = f.readPage(tx)
				return err
			})
		})
	}
	return read, err
}

func (f *feed) readPage(tx sqldb.Session) (read int, err error) {
	s, began := f.store, time.Now()
	if f.startedAt.IsZero() {
		if err := f.moveToEnd(tx); err != nil {
			return 0, err
		}
		f.startedAt, f.caughtUpAt = began, began
	}
	if err := f.rewindIfGoneBack(tx); err != nil {
		return 0, err
	}
	s.mu.Lock()
	topics := slices.Collect(maps.Keys(f.topics))
	s.mu.Unlock()

	err = tx.Each(func(rows driver.Rows) error {
		var seq int64
		var row sqldb.EventRow
		if err := rows.Scan(&seq, &row.ID, &row.Topic, &row.Envelope); err != nil {
			return err
		}
		read++
		f.pass(seq, row)
		return nil
	}, "ReadFeed", f.last.seq, sqldb.Names(topics), maxRead)
	if err == nil && read < maxRead {
		f.lagged = read == 0 && f.hasLagged() // only a later event can show the gap
		f.caughtUpAt = began
	}
	return read, err
}

// safeLag is how long a released event is kept at least; see notePrunable.
func (f *feed) safeLag() time.Duration { return max(f.store.retention, minPruneEvery) }

func (f *feed) hasLagged() bool { return f.lagged || time.Since(f.caughtUpAt) > f.safeLag() }

// pass offers the row's event, if it is of the feed's topics, and moves the cursor to it.
func (f *feed) pass(seq int64, row sqldb.EventRow) {
	// PostgreSQL also skips numbers, so a gap alone is no loss.
	if gap := seq - 1 - f.counted; gap > 0 && f.hasLagged() {
		f.sink.Miss(driver.AllTopics, int(gap))
	}
	if seq > f.counted || f.counted == unknownSeq {
		f.counted = seq
	}
	f.last = feedCursor{seq, row.ID}
	if row.Envelope == nil {
		return
	}
	e, err := row.Decode()
	if err != nil {
		f.store.Warn("PerProcess clients miss an event", err, "topic", row.Topic)
		f.sink.Miss(row.Topic, 1)
		return
	}
	f.sink.Offer(e)
}

// rewindIfGoneBack follows a failover or a restore, after which new events may have
// numbers that the cursor has passed. Only their times tell them, so some old ones come again.
func (f *feed) rewindIfGoneBack(tx sqldb.Session) error {
	var id []byte
	var instance string
	var seqIsUsed bool
	if err := tx.Row("CheckFeed", f.last.seq).Scan(&id, &instance, &seqIsUsed); err != nil {
		return err
	}
	replaced := f.instance != "" && f.instance != instance
	pruned := id == nil && seqIsUsed && !replaced
	intact := id != nil && bytes.Equal(id, f.last.id)
	if !intact && !pruned {
		if err := f.rewind(tx); err != nil {
			return err
		}
	}
	f.instance = instance
	return nil
}

func (f *feed) rewind(tx sqldb.Session) error {
	var used sql.NullInt64
	if err := tx.Row("LastSeqUsed").Scan(&used); err != nil {
		return err
	}
	if used.Valid {
		f.counted = min(f.counted, used.Int64)
	}
	since := max(f.startedAt.UnixMicro(), f.caughtUpAt.Add(-timestampMargin).UnixMicro())
	return f.moveTo(tx.Row("FeedRewind", since, maxRewind))
}

// moveToEnd begins after the newest event. Later ones may have been pruned already, and those are no loss.
func (f *feed) moveToEnd(tx sqldb.Session) error {
	var used sql.NullInt64
	if err := tx.Row("LastSeqUsed").Scan(&used); err != nil {
		return err
	}
	if err := f.moveTo(tx.Row("FeedStart")); err != nil {
		return err
	}
	f.counted = unknownSeq
	if used.Valid || f.last.seq > 0 {
		f.counted = max(f.last.seq, used.Int64)
	}
	return nil
}

// moveTo puts the cursor on the event that the query returns, or before all if it returns none.
func (f *feed) moveTo(event sqldb.Row) error {
	var to feedCursor
	if err := event.Scan(&to.seq, &to.id); err != nil && !errors.Is(err, sql.ErrNoRows) {
		return err
	}
	f.last = to
	return nil
}
