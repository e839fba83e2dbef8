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
func (s *store) Once(ctx context.Context, work *driver.UnitOfWork, deliveries []*driver.Delivery) (first []*driver.Delivery, err error) {
	if err := s.DB.PrepareMarks(ctx, work); err != nil {
		return nil, err
	}
	db := s.DB.On(ctx, work.Tx)
	all := make([][]marks, len(deliveries))
	var rows []markRow
	for i, d := range deliveries {
		all[i] = s.marksOf(db, refOf(d))
		for _, each := range all[i] {
			rows = append(rows, each.rows()...)
		}
	}
	added, err := addMarks(db, rows)
	if err != nil {
		return nil, err
	}
	for i, d := range deliveries {
		isFirst, own := true, []markRow(nil)
		for _, each := range all[i] {
			isNew, err := each.isNew(added)
			if err != nil {
				return nil, err
			}
			isFirst, own = isFirst && isNew, append(own, each.rows()...)
		}
		if isFirst {
			first = append(first, d)
			refOf(d).addedMarks = slices.DeleteFunc(own, func(row markRow) bool { return !added[row] })
		}
	}
	return first, nil
}

func (s *store) UndoOnce(ctx context.Context, work *driver.UnitOfWork, deliveries []*driver.Delivery) error {
	byOwner := map[string][]driver.ID{}
	for _, d := range deliveries {
		for _, row := range refOf(d).addedMarks {
			byOwner[row.owner] = append(byOwner[row.owner], row.id)
		}
	}
	for owner, ids := range byOwner {
		if err := s.DB.On(ctx, work.Tx).DeleteMarks(owner, ids); err != nil {
			return err
		}
	}
	return nil
}

func refOf(d *driver.Delivery) *messageRef { return &d.Claim.(*message).Ref }

// marksOf returns the marks for each ID that the event is known by.
func (s *store) marksOf(db sqldb.Session, ref *messageRef) (all []marks) {
	e, client := ref.event, s.backup.localID(ref.claim.queue.recordID())
	for _, id := range slices.Compact([]driver.ID{e.legacyID, e.ID}) {
		all = append(all, marks{db, client, id, sourceOf(e)})
	}
	return all
}

// markRow is the key of a row of plugbus_inbox.
type markRow struct {
	id    driver.ID
	owner string
}

// rowsPerMarkInsert keeps a statement far below the databases' limits on parameters.
const rowsPerMarkInsert = 256

// addMarks inserts the rows, and returns those that are new.
func addMarks(db sqldb.Session, rows []markRow) (map[markRow]bool, error) {
	added, now := map[markRow]bool{}, time.Now().UnixMicro()
	scan := func(result driver.Rows) error {
		var id []byte
		var owner string
		if err := result.Scan(&id, &owner); err != nil {
			return err
		}
		added[markRow{driver.ID(id), owner}] = true
		return nil
	}
	for chunk := range slices.Chunk(rows, rowsPerMarkInsert) {
		var values sqldb.Values
		for _, row := range chunk {
			values = append(values, []any{row.id[:], row.owner, now})
		}
		if err := db.Each(scan, "InsertMarks", values); err != nil {
			return nil, err
		}
	}
	return added, nil
}

// keepMarks exempts the event's marks from pruning.
func (s *store) keepMarks(ctx context.Context, client string, id driver.ID) error {
	return marks{db: s.DB.OnPool(ctx), client: s.backup.localID(client), id: id}.renew(never)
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
	source string // of the event at hand
}

// rows returns the mark and the event's source row.
func (m marks) rows() []markRow {
	return []markRow{{m.id, m.client}, {m.id, m.sourcePrefix() + m.source}}
}

// sourcePrefix is how the column client begins in a source row. No client's ID has a space.
func (m marks) sourcePrefix() string { return m.client + " " }

// isNew reports whether the source's event was not done before, given the rows that were just added.
func (m marks) isNew(added map[markRow]bool) (first bool, err error) {
	now, row := time.Now().UnixMicro(), m.sourcePrefix()+m.source
	addedMark, addedSource := added[markRow{m.id, m.client}], added[markRow{m.id, row}]
	if addedMark == addedSource {
		return addedMark, nil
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
	if len(others) == 0 || slices.ContainsFunc(others, func(other string) bool { return samePublisher(m.source, other) }) {
		return false, m.db.Exec("DeleteMark", m.id[:], row)
	}
	return true, nil
}

// renew moves the rows' time, which pruning goes by, forward to doneAt.
func (m marks) renew(doneAt int64) error {
	return m.db.Exec("KeepMarks", doneAt, m.id[:], len(m.sourcePrefix()), m.sourcePrefix())
}
