package console

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/internal/driver"
)

// slowStore has one client's dead letters, and takes a millisecond to list each.
// No real store can be made to be slow, or to commit letters out of order, on cue.
type slowStore struct {
	driver.Admin
	positions []int64 // in order
	listed    int
}

func newSlowStore(letters int64) *slowStore {
	s := &slowStore{}
	for position := range letters {
		s.positions = append(s.positions, position+1)
	}
	return s
}

func (s *slowStore) Status(context.Context) ([]driver.Status, error) {
	return []driver.Status{{Client: "mail", Dead: len(s.positions)}}, nil
}

func (s *slowStore) DeadLetters(_ context.Context, _ string, after int64, limit int) (letters []driver.DeadLetter, _ error) {
	from, _ := slices.BinarySearch(s.positions, after+1)
	for _, position := range s.positions[from:min(from+limit, len(s.positions))] {
		e := &driver.Event{Origin: &driver.Origin{Topic: "order"}, ID: driver.ID(idAt(position))}
		letters = append(letters, driver.DeadLetter{Event: e, Position: position})
	}
	s.listed += len(letters)
	time.Sleep(time.Duration(len(letters)) * time.Millisecond)
	return letters, nil
}

func idAt(position int64) bus.ID { return bus.ID{byte(position), byte(position >> 8)} }

func (s *slowStore) remove(positions ...int64) {
	s.positions = slices.DeleteFunc(s.positions, func(p int64) bool { return slices.Contains(positions, p) })
}

// refresh returns the positions that the summaries have, and how many letters it took to read them.
func (s *slowStore) refresh(t *testing.T, kept *summaries) (positions []int64, listed int) {
	s.listed = 0
	lists, err := kept.refresh(t.Context(), "")
	require.NoError(t, err)
	for _, letter := range lists[0].letters {
		positions = append(positions, letter.position)
	}
	return positions, s.listed
}

func TestSummariesReadASecondsWorthAtATimeAndLittleTwice(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newSlowStore(3_000)
		kept := newSummaries(store)
		catchesUp := func(wantListed int, why string) {
			t.Helper()
			positions, listed := store.refresh(t, kept)
			assert.True(t, slices.Equal(store.positions, positions), why)
			assert.Equal(t, wantListed, listed, why)
		}
		for range 2 {
			_, listed := store.refresh(t, kept)
			assert.Equal(t, 1_100, listed)
		}
		catchesUp(800, "the rest")
		catchesUp(0, "nothing has changed")

		store.positions = append(store.positions, 3_001)
		catchesUp(1, "one has died")

		store.remove(7, 150)
		catchesUp(200, "another process has removed two of the oldest")

		store.remove(2_900)
		kept.removed(t.Context(), "mail", []bus.ID{idAt(2_900)})
		catchesUp(0, "this process has removed one")

		store.remove(2_000)
		positions, _ := store.refresh(t, kept)
		assert.NotContains(t, positions, int64(2_000), "it is not found yet")
		catchesUp(900, "now it is")
	})
}

func TestSummariesFindALetterThatWasCommittedLate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := &slowStore{positions: []int64{1, 3}}
		kept := newSummaries(store)
		store.refresh(t, kept)
		store.positions = []int64{1, 2, 3}
		store.refresh(t, kept)
		positions, _ := store.refresh(t, kept)
		assert.Equal(t, store.positions, positions)
	})
}

func TestUnfinishedSummariesLoseARemovedLetter(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newSlowStore(3_000)
		kept := newSummaries(store)
		store.refresh(t, kept)
		store.remove(7)
		positions, _ := store.refresh(t, kept)
		assert.NotContains(t, positions, int64(7))
	})
}

func TestTheNewestLetterIsFoundInFewReads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newSlowStore(100_000)
		newest, clients := &newestLetters{store: store}, []bus.Stats{{Client: "mail", Dead: 100_000}}
		newest.errors(t.Context(), clients)
		assert.EqualValues(t, 100_000, newest.positions["mail"])
		assert.Less(t, store.listed, 40)

		store.listed = 0
		newest.errors(t.Context(), clients)
		assert.Equal(t, 1, store.listed)
	})
}
