package sqlstore

import (
	"fmt"
	"slices"
	"strings"

	"github.com/plugbus/plugbus/bus/internal/sqldb"
)

// register stores the client with its present options, merges the clients that have its
// former names into it, and returns its id. A renamed client keeps its id, and so its
// queue and its Once marks. Replicas that still use a former name share them.
func (q *queue) register(tx sqldb.Session) (id int64, err error) {
	var ids []int64
	for _, name := range append([]string{q.Name}, q.FormerNames...) {
		var named int64
		if err := tx.Row("FindNamed", name).Scan(&named); err != nil {
			return 0, err
		}
		if named != 0 && !slices.Contains(ids, named) {
			ids = append(ids, named)
		}
	}
	var renamed int64
	if len(ids) == 0 {
		if err := tx.Row("FindRenamed", ","+q.Name+",").Scan(&renamed); err != nil {
			return 0, err
		}
	}
	columns := []any{q.Name, strings.Join(q.FormerNames, ","), q.MaxBacklog, q.AtMostOnce}
	switch {
	case len(ids) > 0:
		id = ids[0]
		tx.Do("UpdateClient", append(columns, id)...)
	case renamed != 0:
		id = renamed
	default:
		if err := tx.Row("InsertClient", columns...).Scan(&id); err != nil {
			return 0, err
		}
	}
	tx.Do("RaiseRevision", id)
	for _, former := range ids {
		if former != id {
			merge(tx, former, id)
		}
	}
	return id, nil
}

// findByName returns the id of the client that has the name, and of the newest one that had it before a rename.
func findByName(records map[int64]*record, name string) (named, renamed int64) {
	for id, r := range records {
		if r.name == name {
			named = id
		}
		if slices.Contains(strings.Split(r.formerNames, ","), name) {
			renamed = max(renamed, id)
		}
	}
	return named, renamed
}

// registerNew is register, but refuses to share a queue with another client of this process.
func (q *queue) registerNew(tx sqldb.Session) (int64, error) {
	id, err := q.register(tx)
	if err != nil {
		return 0, err
	}
	q.store.mu.Lock()
	defer q.store.mu.Unlock()
	if other := q.store.queueOf(id); other != nil && other != q {
		return 0, fmt.Errorf("sqlstore: clients %q and %q would share a queue, as one was renamed from the other; "+
			"take the name out of FormerlyNamed in one deploy, and use it again in a later one", other.Name, q.Name)
	}
	return id, nil
}

// merge moves all that one client has to another. Both exist if the rename was declared after the new name was first used.
func merge(tx sqldb.Session, from, into int64) {
	for _, query := range []sqldb.Query{"MergeSubscriptions", "MergeQueue", "MergeLetters", "MergeFates", "MergeSpans"} {
		tx.Do(query, from, into)
	}
	tx.Do("DeleteRequeuedFates", into) // one may have queued what the other has discarded
	tx.Do("MoveMarks", sqldb.MarkOwner(from), sqldb.MarkOwner(into))
	tx.DeleteClient(from)
	updateSpans(tx, into)
}
