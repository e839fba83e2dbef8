package console_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/console"
	"github.com/plugbus/plugbus/internal/library/consoleapi"
)

func TestDeadLetterOutlivesTheHistory(t *testing.T) {
	r := rigWithALetter(t, console.Options{})
	r.flood()

	found := r.search("mugshop/93")
	require.Equal(t, []string{"order-shipped mugshop/93 mail:dead"}, summary(found))
	flow := r.flowOf(found[0].Event)
	require.Len(t, flow, 1)
	assert.Contains(t, flow[0].Payload, `"93"`)
	assert.Equal(t, "smtp is down: mugshop/93", flow[0].Deliveries[0].Attempts[0].Error)
}

func TestTailCountsWhatItMissed(t *testing.T) {
	r := newRig(t, console.Options{})
	cursor := get[consoleapi.Tail](r, "tail").Next
	r.place(order{ID: "1"}) // two publications and two attempts
	r.flood()
	assert.EqualValues(t, 4, get[consoleapi.Tail](r, "tail?after="+cursor).Missed)
}

func TestAnAttemptShowsWhenItBeganAndEnded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := emptyRig(t, bus.Store{}, console.Options{})
		subscribe(r, r.client("mail", bus.ClientOptions{}), placedTopic, func(context.Context, bus.Event[order]) error {
			time.Sleep(3 * time.Second)
			return nil
		})
		require.NoError(t, publisher(r, placedTopic).Publish(t.Context(), order{ID: "93"}))
		time.Sleep(time.Second)
		began := time.Now()
		require.NoError(t, r.bus.Start(t.Context()))
		r.flush()

		attempt := r.flowOf(r.search("93")[0].Event)[0].Deliveries[0].Attempts[0]
		assert.WithinDuration(t, began, attempt.Start, 0)
		assert.WithinDuration(t, began.Add(3*time.Second), attempt.End, 0)
	})
}

func TestRecordsThatLeaveByAgeFreeTheirBytes(t *testing.T) {
	r := newRig(t, console.Options{})
	p, cursor := publisher(r, bus.NewTopic[string]("text")), get[consoleapi.Tail](r, "tail").Next
	text := strings.Repeat("x", 500) // 50,000 of these fit in 32 MiB, and 80,000 do not
	for range 80_000 {
		require.NoError(t, p.Publish(t.Context(), text))
	}
	assert.EqualValues(t, 30_000, get[consoleapi.Tail](r, "tail?after="+cursor).Missed)
}

type parcel struct {
	Text   string
	Bytes  []byte
	Parts  []*parcel
	Labels map[string]any
}

func liveHeap() int {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestLargePayloadsDoNotGrowTheHistoryPastItsBytes(t *testing.T) {
	const size = 512 << 10
	for name, build := range map[string]func() parcel{
		"text":      func() parcel { return parcel{Text: strings.Repeat("x", size)} },
		"capacity":  func() parcel { return parcel{Bytes: make([]byte, 1, size)} },
		"nested":    func() parcel { return parcel{Parts: []*parcel{{Labels: map[string]any{"a": make([]byte, size)}}}} },
		"oversized": func() parcel { return parcel{Bytes: make([]byte, 3*size)} },
	} {
		t.Run(name, func(t *testing.T) {
			r, topic := newRig(t, console.Options{}), bus.NewTopic[parcel]("parcel")
			subscribe(r, r.client("reader", bus.ClientOptions{}), topic, func(context.Context, bus.Event[parcel]) error { return nil })
			p, before := publisher(r, topic), liveHeap()
			for range 160 {
				require.NoError(t, p.Publish(t.Context(), build()))
			}
			for range 64 { // the worker itself keeps its last few events alive
				require.NoError(t, p.Publish(t.Context(), parcel{}))
			}
			r.flush()
			assert.Less(t, liveHeap()-before, 40<<20)
			assert.NotEmpty(t, r.search("parcel"))
		})
	}
}

func TestPayloadThatRefersToItselfIsListedWithoutContent(t *testing.T) {
	r := newRig(t, console.Options{})
	loop := &parcel{}
	loop.Parts = []*parcel{loop, loop}
	require.NoError(t, publisher(r, bus.NewTopic[parcel]("parcel")).Publish(t.Context(), *loop))
	assert.Contains(t, r.flowOf(r.search("parcel")[0].Event)[0].PayloadNote, "does not hold")
}

func TestPayloadThatPanicsWhenEncodedIsListedWithoutContent(t *testing.T) {
	type stamped struct{ *time.Time }
	r := newRig(t, console.Options{})
	require.NoError(t, publisher(r, bus.NewTopic[stamped]("stamped")).Publish(t.Context(), stamped{}))
	assert.Contains(t, r.flowOf(r.search("stamped")[0].Event)[0].PayloadNote, "panics")
}

// stalledWriter is a browser that has stopped reading.
type stalledWriter struct {
	http.ResponseWriter
	stall func()
}

func (w stalledWriter) Write([]byte) (int, error) {
	w.stall()
	return 0, http.ErrAbortHandler
}

func TestStalledAndBusyReadersHoldUpNoEvent(t *testing.T) {
	r := rigWithALetter(t, console.Options{})
	r.broken.Store(false)
	var readers, stalled sync.WaitGroup
	done, finish := context.WithCancel(t.Context())
	for _, route := range []string{"status", "events", "tail", "dead?client=mail", "flow?id=" + r.letters()[0].Flow} {
		stalled.Add(1)
		w := stalledWriter{httptest.NewRecorder(), func() { stalled.Done(); <-done.Done() }}
		readers.Go(func() { r.console.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/api/"+route, nil)) })
	}
	readers.Go(func() {
		for done.Err() == nil {
			r.request(http.MethodGet, "/api/events?q=1", "")
		}
	})
	stalled.Wait()
	r.place(numbered(100, 1000)...)
	assert.EqualValues(t, 1000, r.mailed.Load())
	finish()
	readers.Wait()
}
