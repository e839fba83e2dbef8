package natsstore

import (
	"context"
	"encoding/base64"
	"slices"
	"strings"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/sqldb"
)

// Once stores two rows in plugbus_inbox for an event. The mark, under the client's
// local ID, says that an event with this ID is done. The source row says which
// publisher's event that was, as foreign publishers may use the same ID. Processes of
// the first release read and write only the mark.
func (s *store) Once(ctx context.Context, work *driver.UnitOfWork) (first bool, err error) {
	if err := s.DB.Check(ctx, work); err != nil {
		return false, err
	}
	ref := &work.Delivery.Claim.(*message).Ref
	e := ref.event
	client := s.backup.localID(ref.claim.queue.recordID())
	first = true
	for _, id := range slices.Compact([]driver.ID{e.legacyID, e.ID}) {
		added, err := marks{s.DB.On(ctx, work.Tx), client, id}.add(sourceOf(e))
		if err != nil {
			return false, err
		}
		first = first && added
	}
	return first, nil
}

// keepMarks exempts the event's marks from pruning.
func (s *store) keepMarks(ctx context.Context, client string, id driver.ID) error {
	return marks{s.DB.OnPool(ctx), s.backup.localID(client), id}.renew(never)
}

// ownSource is the prefix for the source of an event that this bus published.
const ownSource = "="

// sourceOf returns a short text for the event's publisher, as a source may be long and hold any bytes.
func sourceOf(e incoming) string {
	hash := derivedID(e.Source)
	source := base64.RawStdEncoding.EncodeToString(hash[:9])
	if e.foreign {
		return source
	}
	return ownSource + source
}

// samePublisher reports whether two events with one ID are the same for Once.
// The bus's modules count as one publisher. So do equal names, as a foreign
// event looks like the bus's own once a process of the first release has redriven it.
func samePublisher(x, y string) bool {
	x, xOwn := strings.CutPrefix(x, ownSource)
	y, yOwn := strings.CutPrefix(y, ownSource)
	return x == y || xOwn && yOwn
}

// marks is the rows of plugbus_inbox for one client and one event ID.
type marks struct {
	db     sqldb.Session
	client string
	id     driver.ID
}

// sourcePrefix is how the column client begins in a source row. No client's ID has a space.
func (m marks) sourcePrefix() string { return m.client + " " }

// add marks the source's event as done, and reports whether it was not done before.
func (m marks) add(source string) (first bool, err error) {
	now, row := time.Now().UnixMicro(), m.sourcePrefix()+source
	added, err := m.db.Count("MarkOnceWithSource", m.id[:], m.client, row, now)
	if err != nil || added != 1 {
		return added == 2, err
	}

	// Only one of the two rows was new, so the ID is done, but perhaps for another source. Updating
	// its rows makes them expire together, and makes other attempts with the ID wait for this transaction.
	if err := m.renew(now); err != nil {
		return false, err
	}
	var others []string // the sources of the ID's other rows
	err = m.db.Each(func(rows driver.Rows) error {
		var client string
		err := rows.Scan(&client)
		if other, ok := strings.CutPrefix(client, m.sourcePrefix()); ok {
			others = append(others, other)
		}
		return err
	}, "OtherMarks", m.id[:], row)
	if err != nil {
		return false, err
	}
	// A mark with no source row is from the first release or from sqlstore, and stands for every source.
	if len(others) == 0 || slices.ContainsFunc(others, func(other string) bool { return samePublisher(source, other) }) {
		return false, m.db.Exec("DeleteMark", m.id[:], row)
	}
	return true, nil
}

// renew moves the rows' time, which pruning goes by, forward to doneAt.
func (m marks) renew(doneAt int64) error {
	return m.db.Exec("KeepMarks", doneAt, m.id[:], len(m.sourcePrefix()), m.sourcePrefix())
}
