package natsstore_test

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/natsstore"
	"github.com/plugbus/plugbus/internal/testenv/natstest"
)

// TestMeasureLookups prints the figures in docs/nats.md.
func TestMeasureLookups(t *testing.T) {
	events, err := strconv.Atoi(os.Getenv("PLUGBUS_LOOKUP_EVENTS"))
	if err != nil {
		t.Skip("set PLUGBUS_LOOKUP_EVENTS to a number of events")
	}
	p := newProcess(t, natstest.Spawn(t, 1).URL(), natsstore.Options{Partitions: 2})
	p.ctx = t.Context()
	p.fill(events)
	for i := range 25 {
		p.handleAs(fmt.Sprint("c", i), bus.ClientOptions{}, func(_ context.Context, e event) error {
			if i == 0 {
				return bus.Permanent(errBroken)
			}
			return nil
		}, "a")
	}
	p.start()
	p.publishKeys(numbers(100)...)
	p.flush()

	measure := func(what string, times int, call func() error) {
		began := time.Now()
		for range times {
			require.NoError(t, call())
		}
		t.Log(what, time.Since(began)/time.Duration(times))
	}
	heap := func() uint64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return stats.HeapAlloc
	}
	found, before := driver.Found{Unsearched: true}, heap()
	lookUp := func() (err error) {
		found, err = p.tracer().Lookup(p.ctx, driver.KeyTerm("shop/93"), 100)
		return err
	}
	for found.Unsearched {
		measure("a lookup that builds the index", 1, lookUp)
	}
	t.Log("MiB for the index", (heap()-before)>>20)
	measure("a later lookup", 10, lookUp)
	measure("Recent for 100 events", 10, func() (err error) {
		found, err = p.tracer().Recent(p.ctx, 100)
		return err
	})
	measure("Fates for those, with 25 clients, of which one has their dead letters", 10, func() error {
		_, err := p.tracer().Fates(p.ctx, found.Events)
		return err
	})
}
