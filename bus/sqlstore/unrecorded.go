package sqlstore

import (
	"context"
	"math"

	"github.com/plugbus/plugbus/bus/internal/sqldb"
)

// A process of format 1 subscribes, discards and drops without a record. None can start on
// this format, but those that were running go on, and are known by the ids of their leases.

// This format takes its leases from a range that a random one of format 1 hits once in 500,000 times.
const (
	firstLease = 0x706c7 << 44
	lastLease  = firstLease + 1<<44 - 1
)

// unrecorded is the events that a process of format 1 may have settled.
type unrecorded struct {
	lastSeq int64 // as stored
	running bool  // there is such a process now
}

func readUnrecorded(tx sqldb.Session) (u unrecorded, err error) {
	err = tx.Row("ReadUnrecorded", int64(firstLease), int64(lastLease)).Scan(&u.lastSeq, &u.running)
	return u, err
}

// isOpen reports whether no span or redrive that is stored can be trusted.
func (u unrecorded) isOpen() bool { return u.running || u.lastSeq == math.MaxInt64 }

func (u unrecorded) isOutdated() bool { return u.running != (u.lastSeq == math.MaxInt64) }

// updateUnrecorded begins the record afresh once the last process of format 1 has ended. The transaction must hold LockOutbox.
func updateUnrecorded(tx sqldb.Session) error {
	u, err := readUnrecorded(tx)
	switch {
	case err != nil || !u.isOutdated():
		return err
	case u.running: // it was cut off, and is back
		return tx.Exec("BeginUnrecorded")
	}
	tx.Do("DeleteAllSpans")
	tx.Do("DeleteSettledRedrives")
	tx.Do("OpenAllSpans")
	return tx.Exec("EndUnrecorded")
}

// watchUnrecorded takes the lock only if there is something to change.
func (s *store) watchUnrecorded(ctx context.Context) error {
	u, err := readUnrecorded(s.DB.OnPool(ctx))
	if err != nil || !u.isOutdated() {
		return err
	}
	return s.writeLocked(ctx, updateUnrecorded)
}
