package console_test

import (
	"net/http"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/console"
	"github.com/plugbus/plugbus/internal/library/consoleapi"
)

// setTimers makes the client, and sets a timer for each number of hours, named after it.
func (r *rig) setTimers(client string, formerNames []string, hours ...int) {
	c, err := r.bus.Register(bus.NewManifest(client, bus.FormerlyNamed(formerNames...), bus.Publishes(placedTopic)))
	require.NoError(r, err)
	p, err := bus.NewPublisher(c, placedTopic)
	require.NoError(r, err)
	for _, h := range hours {
		require.NoError(r, p.Publish(r.Context(), order{ID: "93"}, bus.Timer(strconv.Itoa(h)), bus.After(time.Duration(h)*time.Hour)))
	}
}

func (r *rig) timerLines(client string) (lines []string) {
	for _, t := range get[consoleapi.Timers](r, "timers?client="+client).Timers {
		lines = append(lines, t.Source+" "+t.Name)
	}
	return lines
}

func TestTimersOfARenamedClientShowUnderItsPresentName(t *testing.T) {
	onDurableStores(t, func(t *testing.T, open func() bus.Store) {
		r := emptyRig(t, open(), console.Options{})
		r.setTimers("cart", nil, 1, 4)
		r.setTimers("gone", nil, 2)
		require.NoError(t, r.bus.Stop(t.Context()))

		r = emptyRig(t, open(), console.Options{})
		r.setTimers("basket", []string{"cart"}, 3)
		r.setTimers("idle", nil)
		assert.Equal(t, []string{"basket 1", "gone 2", "basket 3", "basket 4"}, r.timerLines(""))
		assert.Equal(t, []string{"basket 1", "basket 3", "basket 4"}, r.timerLines("basket"))
		assert.Equal(t, 3, r.status("basket").Timers)
		assert.Equal(t, []string{"gone 2"}, r.timerLines("gone"))
		assert.Empty(t, r.timerLines("idle"))
		assert.Contains(t, r.failure(http.StatusNotFound, http.MethodGet, "timers?client=Basket", "").Error, `did you mean "basket"`)

		assert.Empty(t, r.causes("client=idle").Causes)
	})
}

func TestOnlyTheFirstTimersToFallDueAreListed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := emptyRig(t, bus.Store{}, console.Options{})
		require.NoError(t, r.bus.Start(t.Context()))
		var hours []int
		for h := 101; h > 0; h-- {
			hours = append(hours, h)
		}
		r.setTimers("cart", nil, hours...)
		page := get[consoleapi.Timers](r, "timers")
		require.Len(t, page.Timers, 100)
		assert.True(t, page.More)
		assert.Equal(t, "mugshop/93", page.Timers[0].Key)
		assert.WithinDuration(t, time.Now().Add(time.Hour), page.Timers[0].Due, 0)

		time.Sleep(102 * time.Hour)
		assert.Empty(t, r.timerLines("cart"))
	})
}
