package sqlstore

import (
	"context"
	"encoding/binary"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/notify"
	"github.com/plugbus/plugbus/bus/internal/sqldb"
)

// Keys come in any order, so a B-tree of them would write a page for nearly every event. The index
// is instead a list of hashes, the tags, for each block of seqs. It is written in the background
// once a block is complete, and a lookup has the database search all the lists.

// These are part of the stored format.
const (
	blockSize = 2_000 // a list then fills one page of PostgreSQL
	tagSize   = 4
)

// taggedKinds leaves out ByID, which has an index of the usual kind.
func taggedKinds() []driver.TermKind {
	return []driver.TermKind{driver.ByFlow, driver.ByKey, driver.ByLastWord}
}

func (s *store) PrepareLookups() { s.wantsTags.Store(true) }

func (s *store) keepTagging(life context.Context) {
	for pause := tagEvery; notify.Sleep(life, pause); {
		pause = tagEvery
		if !s.wantsTags.Load() {
			continue
		}
		began, more := time.Now(), false
		err := s.step("indexing events", func(ctx context.Context) (err error) {
			more, err = s.tagBlock(ctx)
			return err
		})
		if err == nil && more {
			pause = time.Since(began) // it never takes more than half of a connection's time
		}
	}
}

// tagBlock adds the next block to the index, if that is complete. It reports whether another one is.
func (s *store) tagBlock(ctx context.Context) (more bool, err error) {
	var first int64
	var events []driver.Retained
	err = s.DB.Read(ctx, func(tx sqldb.Session) (err error) {
		var untagged, newest int64
		if err := tx.Row("FindUntagged", blockSize).Scan(&untagged, &newest); err != nil {
			return err
		}
		first = untagged - untagged%blockSize
		if untagged == 0 || newest < first+blockSize {
			return nil
		}
		more = newest >= first+2*blockSize
		events, err = readHeads(tx, "HeadsFrom", first, blockSize+1)
		return err
	})
	if err != nil || len(events) == 0 {
		return false, err
	}

	// Events are committed in order, so the block is complete and unchanged in any database that has this one.
	later := events[len(events)-1]
	if later.Position < first+blockSize {
		return false, nil
	}
	return more, s.DB.Write(ctx, func(tx sqldb.Session) error {
		for _, kind := range taggedKinds() {
			tx.Do("InsertTags", int(kind), first, listTags(kind, first, events), later.Position, later.ID[:])
		}
		return nil
	})
}

// listTags returns the list of the block that begins at first. It has zeros where no event is.
func listTags(kind driver.TermKind, first int64, events []driver.Retained) []byte {
	list := make([]byte, blockSize*tagSize)
	for _, e := range events {
		if place := e.Position - first; place < blockSize {
			binary.BigEndian.PutUint32(list[place*tagSize:], kind.Of(e.Event).Tag())
		}
	}
	return list
}

// findTagged returns, in order, the seqs before the given one that have the term's tag. A few may have another term, or no event any more.
func findTagged(tx sqldb.Session, term driver.Term, before int64) (seqs []int64, err error) {
	tag := term.Tag()
	err = tx.Each(func(rows driver.Rows) error {
		var first int64
		var list []byte
		err := rows.Scan(&first, &list)
		for place := range len(list) / tagSize {
			if binary.BigEndian.Uint32(list[place*tagSize:]) == tag {
				seqs = append(seqs, first+int64(place))
			}
		}
		return err
	}, "FindTags", int(term.Kind), before, binary.BigEndian.AppendUint32(nil, tag))
	return seqs, err
}
