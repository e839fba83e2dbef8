package conformance

import (
	"context"
	"database/sql"
	"strconv"
	"strings"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/internal/driver"
)

// lookUp waits until the store has searched all its events.
func (w *world) lookUp(term driver.Term, limit int) (found driver.Found) {
	w.Helper()
	w.until("a lookup reaches every event", func() bool {
		var err error
		found, err = w.tracer().Lookup(w.ctx, term, limit)
		require.NoError(w, err)
		return !found.Unsearched
	})
	return found
}

// listed returns the topic and the key of each event.
func listed(found driver.Found) (lines []string) {
	for _, e := range found.Events {
		lines = append(lines, e.Topic+" "+e.Key)
	}
	return lines
}

// lookups has the cases about finding a durable store's events.
func lookups() map[string]func(*world) {
	return map[string]func(*world){
		"KeyWordIDAndFlowReachAnOldEvent": func(w *world) {
			w.tracer().PrepareLookups()
			c := w.client("c", bus.ClientOptions{})
			effects, err := bus.NewPublisher(c, topic("b"))
			require.NoError(w, err)
			w.subscribe(c, "a", func(ctx context.Context, e event) error {
				return effects.Publish(ctx, note{Key: "parcel of " + e.Key + "!"})
			})
			w.start()
			w.publishKeyed("Shop/93", "first")
			w.flush()
			noise := w.publisher("noise")
			require.NoError(w, bus.Transact(w.ctx, w.DB, func(ctx context.Context, _ *sql.Tx) error {
				for i := range 300 {
					require.NoError(w, noise.Publish(ctx, note{Key: "shop/" + strconv.Itoa(100+i)}))
				}
				return nil
			}))
			w.flush()

			w.reopen()
			require.Equal(w, []string{"b parcel of Shop/93!", "a Shop/93"}, listed(w.lookUp(driver.KeyTerm("93"), 10)))
			require.Empty(w, listed(w.lookUp(driver.KeyTerm("shop"), 10)))
			byKey := w.lookUp(driver.KeyTerm("SHOP/93"), 10)
			require.Equal(w, []string{"a Shop/93"}, listed(byKey))
			require.False(w, byKey.More)

			id := byKey.Events[0].ID
			byID := w.lookUp(driver.IDTerm(driver.ByID, id), 10)
			require.JSONEq(w, `{"key":"Shop/93","text":"first"}`, string(byID.Events[0].JSON()))
			require.Equal(w, []string{"a Shop/93", "b parcel of Shop/93!"}, listed(w.lookUp(driver.IDTerm(driver.ByFlow, id), 10)))
			cut := w.lookUp(driver.IDTerm(driver.ByFlow, id), 1)
			require.Equal(w, []string{"a Shop/93"}, listed(cut))
			require.True(w, cut.More)
		},

		"TheLongestKeyIsFound": func(w *world) {
			w.start()
			name, key := strings.Repeat("n", driver.MaxName), strings.Repeat("k", driver.MaxKey)
			p, err := bus.NewPublisher(w.client(name, bus.ClientOptions{}), topic(name))
			require.NoError(w, err)
			require.NoError(w, p.Publish(w.ctx, note{Key: key, Text: strings.Repeat("x", 2000)}))
			w.until("it is found", func() bool { return len(w.lookUp(driver.KeyTerm(key), 1).Events) == 1 })
		},

		"RecentAndUnreleasedEventsComeInOrder": func(w *world) {
			w.listen("c", "a")
			w.start()
			w.publishEach("1", "2", "3")
			for key, delay := range map[string]time.Duration{"third": 3 * time.Hour, "first": time.Hour, "second": 2 * time.Hour} {
				require.NoError(w, w.publisher("a").Publish(w.ctx, note{Key: key}, bus.After(delay)))
			}
			w.flush()

			w.reopen()
			for limit, more := range map[int]bool{2: true, 4: false} {
				recent, err := w.tracer().Recent(w.ctx, limit)
				require.NoError(w, err)
				require.Equal(w, []string{"a 3", "a 2", "a 1"}[:min(limit, 3)], listed(recent))
				require.Equal(w, more, recent.More)
				unreleased, err := w.tracer().Unreleased(w.ctx, limit)
				require.NoError(w, err)
				require.Equal(w, []string{"a first", "a second", "a third"}[:min(limit, 3)], listed(unreleased))
				require.Equal(w, more, unreleased.More)
			}
		},
	}
}
