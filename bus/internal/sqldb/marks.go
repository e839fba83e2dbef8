package sqldb

import (
	"context"
	"strconv"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

// MarkOwner returns the owner under which sqlstore stores a client's Once marks.
// It cannot clash with a client's name, which natsstore uses, as no name has a '#'.
func MarkOwner(client int64) string { return "#" + strconv.FormatInt(client, 10) }

// PrepareMarks is [DB.Check] for a transaction that is about to store marks. It has the server end a
// group's if the connection goes silent, as all its events would otherwise wait for those marks for hours.
func (db *DB) PrepareMarks(ctx context.Context, work *driver.UnitOfWork) error {
	if err := db.Check(ctx, work); err != nil || !work.Shared {
		return err
	}
	return db.On(ctx, work.Tx).Exec("LimitIdling")
}

// AddMarks stores the owner's marks for the IDs in one statement, and returns those that are new.
// Whoever deletes the lease can find the transaction by it.
func (s Session) AddMarks(owner string, ids []driver.ID, lease int64) (added map[driver.ID]bool, err error) {
	added = make(map[driver.ID]bool, len(ids))
	var id []byte
	packed, offsets := packIDs(ids)
	err = s.Each(func(rows driver.Rows) error {
		if err := rows.Scan(&id); err != nil {
			return err
		}
		added[driver.ID(id)] = true
		return nil
	}, "AddMarks", packed, offsets, owner, time.Now().UnixMicro(), lease)
	return added, err
}

// DeleteMarks removes the owner's marks for the IDs. Call it after the app's last statement, as it changes how the transaction plans.
func (s Session) DeleteMarks(owner string, ids []driver.ID) error {
	if err := s.Exec("PreferIndexes"); err != nil {
		return err
	}
	packed, offsets := packIDs(ids)
	return s.Exec("DeleteMarks", packed, offsets, owner)
}

// packIDs makes two arguments of many IDs: their bytes, and a [List] of where each begins.
// A statement's text then does not depend on their number, and every driver can send them.
func packIDs(ids []driver.ID) (packed []byte, offsets string) {
	starts := make([]int64, len(ids))
	for i, id := range ids {
		starts[i] = int64(len(packed) + 1)
		packed = append(packed, id[:]...)
	}
	return packed, List(starts)
}
