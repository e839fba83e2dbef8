package natsstore_test

import (
	"context"
	"runtime"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/natsstore"
	"github.com/plugbus/plugbus/internal/testenv/natstest"
)

// This test is not parallel, and its server is another process, as it measures the heap.
func TestAWorkerKeepsNoLargeEventsThatItHasHandled(t *testing.T) {
	const events, size = 50, 500 << 10
	heap := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	p := newProcess(t, natstest.Oldest(t, 1), natsstore.Options{Partitions: 1})
	p.handle(bus.ClientOptions{}, func(context.Context, event) error { return nil }, "a")
	p.publishSized("a", events, size)
	before := heap()
	p.start()
	p.flush()
	require.Less(t, heap()-before, events*size/2)
}
