package sqlstore

import (
	"fmt"
	"slices"
	"strings"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/sqldb"
)

// register stores the client with its present policy, takes over what its former
// names have, and returns its id. A renamed client keeps its id, and so its
// queue and its Once marks. Replicas that still use a former name share them.
func (q *queue) register(tx sqldb.Session) (id int64, err error) {
	named, formerlyNamed, err := readNames(tx)
	if err != nil {
		return 0, err
	}
	var ids []int64
	for _, name := range append([]string{q.Name}, q.FormerNames...) {
		if id := named[name]; id != 0 && !slices.Contains(ids, id) {
			ids = append(ids, id)
		}
	}
	columns := []any{q.Name, strings.Join(q.FormerNames, ","), q.MaxBacklog, q.AtMostOnce}
	switch {
	case len(ids) > 0:
		id = ids[0]
		err = tx.Exec("UpdateClient", append(columns, id)...)
	case formerlyNamed[q.Name] != 0:
		id = formerlyNamed[q.Name]
	default:
		err = tx.Row("InsertClient", columns...).Scan(&id)
	}
	if err == nil {
		err = raiseRevision(tx, id)
	}
	for _, former := range ids {
		if err == nil && former != id {
			err = merge(tx, former, id)
		}
	}
	return id, err
}

// readNames returns the ids of the stored clients, by their names and by their former ones.
func readNames(tx sqldb.Session) (named, formerlyNamed map[string]int64, err error) {
	named, formerlyNamed = map[string]int64{}, map[string]int64{}
	return named, formerlyNamed, tx.Each(func(rows driver.Rows) error {
		var id int64
		var name, formerNames string
		err := rows.Scan(&id, &name, &formerNames)
		named[name] = id
		for former := range strings.SplitSeq(formerNames, ",") {
			formerlyNamed[former] = id
		}
		return err
	}, "ReadClientNames")
}

// registerNew is register for a client that is new to this process, and must not share another's queue.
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

// merge moves all that one client has to another, for a rename that was declared late.
func merge(tx sqldb.Session, from, into int64) error {
	err := tx.ExecAll([]any{from, into}, "MergeSubscriptions", "MergeQueue", "MergeLetters")
	if err == nil {
		err = moveMarks(tx, from, into)
	}
	if err != nil {
		return err
	}
	return tx.ExecAll([]any{from}, "DeleteClientSubscriptions", "DeleteClientQueue", "DeleteClientLetters", "DeleteClient")
}
