package natsstore

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/plugbus/plugbus/bus/internal/notify"
)

// directory caches every client's record, to find the one with a name or those with a topic.
// Without it each such search would read them all. Read a record again before relying on it.
//
// Heartbeats rewrite the records all the time, so the stream does not show which have really
// changed. The directory learns that from notifyMembers. As such a message can be lost,
// it reads all records again after a reconnect, and one in turn with each listing.
type directory struct {
	store *store

	refreshing notify.Mutex // locked for a whole refresh; it guards the next four
	records    map[string]*record
	listedAt   time.Time
	reconnects uint64
	turn       int

	mu      sync.Mutex
	changed map[string]bool // the IDs of records to read again
}

func newDirectory(s *store) *directory {
	return &directory{store: s, refreshing: notify.NewMutex(), records: map[string]*record{}, changed: map[string]bool{}}
}

func (d *directory) markChanged(ids ...string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, id := range ids {
		d.changed[id] = true
	}
}

func (d *directory) takeChanged() []string {
	d.mu.Lock()
	defer d.mu.Unlock()
	ids := slices.Collect(maps.Keys(d.changed))
	clear(d.changed)
	return ids
}

// list returns the records, which the caller must not change. It includes every client that existed at the given time.
func (d *directory) list(ctx context.Context, asOf time.Time) (all []*record, err error) {
	err = d.refreshing.Do(ctx, func() error {
		if !d.listedAt.After(asOf) {
			if err := d.findNew(ctx); err != nil {
				return err
			}
		}
		if err := d.readChanged(ctx); err != nil {
			return err
		}
		for _, id := range slices.Sorted(maps.Keys(d.records)) {
			all = append(all, d.records[id])
		}
		return nil
	})
	return all, err
}

// findNew marks the records that are not cached, or may have changed unnoticed.
func (d *directory) findNew(ctx context.Context) error {
	began, reconnects := time.Now(), d.store.server.conn.Stats().Reconnects
	ids, err := d.store.listClientIDs(ctx)
	if err != nil {
		return err
	}
	d.turn++
	for i, id := range ids {
		if d.records[id] == nil || reconnects != d.reconnects || i == d.turn%len(ids) {
			d.markChanged(id)
		}
	}
	maps.DeleteFunc(d.records, func(id string, _ *record) bool {
		_, listed := slices.BinarySearch(ids, id)
		return !listed
	})
	d.listedAt, d.reconnects = began, reconnects
	return nil
}

// readChanged keeps what it has read even after an error, so that a slow server lets it finish in the end.
func (d *directory) readChanged(ctx context.Context) error {
	ids := d.takeChanged()
	records, err := inParallel(ctx, ids, d.store.readRecord)
	for i, r := range records {
		if r == nil {
			d.markChanged(ids[i])
			continue
		}
		d.records[r.id] = r
	}
	return err
}
