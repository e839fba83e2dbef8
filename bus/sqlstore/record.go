package sqlstore

import (
	"slices"
	"time"

	"github.com/plugbus/plugbus/bus/internal/sqldb"
)

// A handled event leaves no row, so that it costs no write. Instead a span says which events
// were queued for a client, and every other way out of the queue or the dead letters adds a row
// to plugbus_fates, in the same transaction. So an event in a span was handled if it has no row anywhere.

// The kinds of row that ReadFates returns. The last four are stored in plugbus_fates.
const (
	kindRetained  = "retained"
	kindQueued    = "queued"
	kindDead      = "dead"
	kindDiscarded = "discarded"
	kindDropped   = "dropped"
	kindRedriven  = "redriven"
	kindUnknown   = "unknown"
)

// updateSpans follows a change of the client's subscriptions or of its off switch. The transaction must hold LockOutbox.
func updateSpans(tx sqldb.Session, client int64) {
	tx.Do("CloseSpans", client)
	tx.Do("OpenSpans", client)
}

// recordFates records what becomes of queue rows that are about to be deleted.
func recordFates(tx sqldb.Session, rows []rowID, kind, reason string) {
	for group, seqs := range groupRows(rows) {
		tx.Do("RecordQueued", group.client, sqldb.List(seqs), group.revision, kind, time.Now().UnixMicro(), []byte(reason))
	}
}

// undoDrops is for attempts that have outlasted their subscription, whose end recorded the events as dropped or unknown.
func undoDrops(tx sqldb.Session, rows []rowID) {
	for group, seqs := range groupRows(rows) {
		tx.Do("DeleteDrops", group.client, slices.Min(seqs), slices.Max(seqs), sqldb.List(seqs))
	}
}

// dropUnsubscribed drops the queued events of the topics that the client has left, and returns their number.
func dropUnsubscribed(tx sqldb.Session, client int64) int {
	dropped := tx.Do("RecordUnsubscribedQueue", client, time.Now().UnixMicro())
	tx.Do("DeleteUnsubscribedQueue", client)
	return dropped
}
