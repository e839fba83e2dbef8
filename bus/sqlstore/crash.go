package sqlstore

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/plugbus/plugbus/bus/internal/sqldb"
)

// Whoever deletes an expired lease notes its partitions in plugbus_crashed. Their next owner
// passes that on to its dispatcher, which then marks attempts (see package dispatch).
//
// A mark is a negative retry_at in the queue's row. An event that is marked is due, so it needs
// no time there, and any outcome overwrites the mark or deletes it with the row.

// decodeRetryAt splits a row's retry_at into the time, which may be zero, and the mark.
func decodeRetryAt(stored int64) (at time.Time, crashes int) {
	if stored > 0 {
		return time.UnixMicro(stored), 0
	}
	return time.Time{}, int(-stored)
}

// recoverCrashed tells the dispatcher which of the partitions had an owner that crashed.
func (q *queue) recoverCrashed(ctx context.Context, client int64, owned partitions) error {
	db := q.store.DB.OnPool(ctx)
	var crashed, lastSeq int64
	err := db.Row("ReadCrashed", client, int64(owned)).Scan(&crashed, &lastSeq)
	if errors.Is(err, sql.ErrNoRows) {
		return nil
	}
	if err != nil {
		return err
	}
	q.dispatcher.Recover(lastSeq, partitions(crashed).numbers()...)
	// If this process crashes too, its own lease brings them back.
	return q.store.DB.Write(ctx, func(tx sqldb.Session) error { return tx.Exec("ClearCrashed", client, crashed) })
}

func (p partitions) numbers() (numbers []int) {
	for n := range partitionCount {
		if p&(1<<n) != 0 {
			numbers = append(numbers, n)
		}
	}
	return numbers
}
