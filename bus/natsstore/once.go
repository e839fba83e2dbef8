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

// Once stores two rows in plugbus_inbox for an event. The mark, under the
// client's local ID, says that an event with this ID is done, and is all that
// format 1 reads or writes. The source row says which publisher's event that was.
func (s *store) Once(ctx context.Context, work *driver.UnitOfWork) (first bool, err error) {
	if err := s.DB.Check(ctx, work); err != nil {
		return false, err
	}
	from := &work.Delivery.Claim.(*message).Ref
	e := from.event
	client := s.backup.localID(from.claim.queue.recordID())
	first = true
	for _, id := range slices.Compact([]driver.ID{e.formerID, e.ID}) {
		added, err := marks{s.DB.On(ctx, work.Tx), client, id}.add(sourceOf(e))
		if err != nil {
			return false, err
		}
		first = first && added
	}
	return first, nil
}

// ownSource begins the source of an event that this bus published.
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
// event looks like the bus's own once a process of format 1 has redriven it.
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

// sourcePrefix begins the column client of a source row. No client's ID has a space.
func (m marks) sourcePrefix() string { return m.client + " " }

// add marks the source's event as done, and reports whether it was not done before.
func (m marks) add(source string) (first bool, err error) {
	now, row := time.Now().UnixMicro(), m.sourcePrefix()+source
	added, err := m.db.Count("MarkOnceWithSource", m.id[:], m.client, row, now)
	if err != nil || added != 1 {
		return added == 2, err
	}

	// The ID is done, but not for this source. Renewing its rows makes them expire
	// together, and makes other attempts with the ID wait for this transaction.
	if err := m.keep(now); err != nil {
		return false, err
	}
	others, err := m.sourcesBeside(row)
	if err != nil {
		return false, err
	}
	// A mark with no source row is from format 1 or from sqlstore, and stands for every source.
	if len(others) == 0 || slices.ContainsFunc(others, func(other string) bool { return samePublisher(source, other) }) {
		return false, m.db.Exec("DeleteMark", m.id[:], row)
	}
	return true, nil
}

func (m marks) sourcesBeside(row string) (sources []string, err error) {
	err = m.db.Each(func(rows driver.Rows) error {
		var client string
		err := rows.Scan(&client)
		if source, ours := strings.CutPrefix(client, m.sourcePrefix()); ours {
			sources = append(sources, source)
		}
		return err
	}, "OtherMarks", m.id[:], row)
	return sources, err
}

// keep dates the rows no earlier than doneAt, which is what pruning goes by.
func (m marks) keep(doneAt int64) error {
	return m.db.Exec("KeepMarks", doneAt, m.id[:], len(m.sourcePrefix()), m.sourcePrefix())
}
