package natsstore_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/natsstore"
	"github.com/plugbus/plugbus/internal/testenv/natstest"
)

// publishSized sends events of about that size, each with a key of its own.
func (p *process) publishSized(name string, events, size int) {
	p.Helper()
	text := strings.Repeat("x", size)
	for key := range events {
		require.NoError(p, p.publisher(name).Publish(p.ctx, note{strconv.Itoa(key), text}))
	}
}

// This test is not parallel, as it moves much data.
func TestStuckModulesShareOneReadAheadLimitAndStarveNoOther(t *testing.T) {
	const modules, limit = 30, 32 << 20
	for _, c := range []struct {
		events, size int
		startFirst   bool
	}{{600, 8 << 10, false}, {24, 500 << 10, false}, {600, 8 << 10, true}} {
		t.Run(fmt.Sprintf("%+v", c), func(t *testing.T) {
			p := newProcess(t, natstest.New(t).URL(), natsstore.Options{})
			if c.startFirst {
				p.start()
			}
			stuck := p.gate()
			for i := range modules {
				p.handleAs(fmt.Sprint("stuck-", i), bus.ClientOptions{}, func(context.Context, event) error {
					stuck.wait()
					return nil
				}, "a")
			}
			var handled atomic.Int64
			p.handle(bus.ClientOptions{}, func(context.Context, event) error {
				handled.Add(1)
				return nil
			}, "a")
			p.publishSized("a", c.events, c.size)
			p.start()
			p.until("each has an event, and the healthy one has had all", func() bool {
				return stuck.entered.Load() == modules && handled.Load() == int64(c.events)
			})

			received := p.conn.Stats()
			require.Zero(t, received.Reconnects)
			require.Less(t, int(received.InBytes), limit+(c.events+2*modules)*c.size)
		})
	}
}

func TestLargeEventsThatWaitForARetryHoldUpNoOtherPartition(t *testing.T) {
	t.Parallel()
	const events, size = 4, 500 << 10
	url, options := natstest.New(t).URL(), bus.ClientOptions{Retry: bus.Retry{Attempts: 2, Min: time.Hour, Max: time.Hour}}
	for _, run := range []string{"the attempt fails", "the retry is stored"} {
		p := newProcess(t, url, natsstore.Options{})
		var handled atomic.Int64
		p.handle(options, func(_ context.Context, e event) error {
			if e.Key == "k" {
				return errBroken
			}
			handled.Add(1)
			return nil
		}, "a")
		large := strings.Repeat("x", size)
		p.publish("a", large, large, large)
		p.start()
		p.until(run, func() bool { return p.conn.Stats().InBytes > size })
		p.publishSized("a", events, size) // none of these keys shares a partition with "k"
		p.until("the other keys are handled", func() bool { return handled.Load() == events })
		p.stop()
	}
}

// Before it reads, a partition checks the stream by fetching the event at which its client subscribed.
func TestAStartDoesNotFetchALargeEventForEachPartition(t *testing.T) {
	const modules, partitions, size = 4, 64, 500 << 10
	p := newProcess(t, natstest.New(t).URL(), natsstore.Options{Partitions: partitions})
	p.publishSized("earlier", 1, size)
	p.addIdle(modules, bus.ClientOptions{})
	p.publish("earlier", "x")
	pulls := p.cable.count("CONSUMER.MSG.NEXT")
	p.start()
	p.until("all partitions are read", func() bool { return pulls.Load() >= modules*partitions })

	received := p.conn.Stats()
	require.Zero(t, received.Reconnects)
	require.Less(t, int(received.InBytes), modules*partitions*size/2)
}

func TestALargeWaitingEventHoldsUpNothingOnceItsClientIsAtMostOnce(t *testing.T) {
	t.Parallel()
	url := natstest.New(t).URL()
	first := newProcess(t, url, natsstore.Options{Partitions: 1})
	first.handle(bus.ClientOptions{Retry: bus.Retry{Min: time.Hour, Max: time.Hour}}, func(context.Context, event) error { return errBroken }, "a")
	first.start()
	first.publish("a", strings.Repeat("x", 500<<10), "behind")
	first.until("it waits", func() bool { return len(first.waiting()) == 1 })
	first.stop()

	p := newProcess(t, url, natsstore.Options{})
	_, err := p.RetryNow(p.ctx, "c", p.waiting()[0].ID)
	require.NoError(t, err)
	var r recorder
	p.handle(bus.ClientOptions{AtMostOnce: true}, r.record, "a")
	p.start()
	p.flush()
	require.Equal(t, []string{"behind"}, r.texts())
}

func TestALargeEventIsRetriedAtOnceWhileItsClientProbes(t *testing.T) {
	t.Parallel()
	const failing = 16 + 1 // and the first probe, which keeps the next back for 15 s
	p := newProcess(t, natstest.New(t).URL(), natsstore.Options{Partitions: 32})
	var r recorder
	p.handle(bus.ClientOptions{Retry: bus.Retry{Min: time.Hour, Max: time.Hour}}, func(ctx context.Context, e event) error {
		return errors.Join(r.record(ctx, e), errBroken)
	}, "a")
	p.publishSized("a", 40, 260<<10)
	p.start()
	p.until("the first probe has run", func() bool { return len(r.events()) >= failing })

	first := r.events()[0].ID
	_, err := p.RetryNow(p.ctx, "c", first)
	require.NoError(t, err)
	p.until("two more attempts are made, or the retry", func() bool {
		later := r.events()[failing:]
		return len(later) >= 2 || len(later) == 1 && later[0].ID == first
	})
	later := r.events()[failing:]
	require.True(t, later[0].ID == first || later[1].ID == first, "only the extra probe may go before it")
}

func TestALargeCrashSuspectThatCannotRunYetHoldsUpNoOtherPartition(t *testing.T) {
	t.Parallel()
	const size = 500 << 10
	p := newProcess(t, natstest.New(t).URL(), natsstore.Options{})
	hanging := p.gate()
	p.handleAs("other", bus.ClientOptions{}, func(context.Context, event) error {
		hanging.wait()
		return nil
	}, "b")
	var r recorder
	p.handle(bus.ClientOptions{}, r.record, "a")
	require.NoError(t, p.Pause(p.ctx, "c"))
	p.publish("b", "hangs")
	p.markLatestAsSuspect("other")
	p.publish("a", strings.Repeat("x", size))
	suspect := p.markLatestAsSuspect("c")
	p.start()
	p.until("the other module's suspect runs", hanging.reached)

	require.NoError(t, p.Resume(p.ctx, "c"))
	p.until("the large suspect is read", func() bool { return p.hasRead(suspect) })
	p.publishSized("a", 1, size)
	p.until("the large event of another partition is read", func() bool { return p.hasRead(suspect + 1) })
	require.Empty(t, r.events())
	hanging.open()
	p.flush()
	require.Len(t, r.events(), 2)
}

// markLatestAsSuspect stores what a second crash leaves of the latest event, and returns that event's number.
func (p *process) markLatestAsSuspect(client string) uint64 {
	seq := p.stream().CachedInfo().State.LastSeq
	stream, err := p.js.Stream(p.ctx, "plugbus_clients")
	require.NoError(p, err)
	m, err := stream.GetLastMsgForSubject(p.ctx, "plugbus.client."+client)
	require.NoError(p, err)
	var record map[string]any
	require.NoError(p, json.Unmarshal(m.Data, &record))
	for _, partition := range record["partitions"].([]any) {
		partition.(map[string]any)["mark"] = map[string]uint64{"seq": seq, "crashes": 2}
	}
	data, err := json.Marshal(record)
	require.NoError(p, err)
	_, err = p.js.Publish(p.ctx, m.Subject, data)
	require.NoError(p, err)
	return seq
}

// hasRead reports whether the message is the latest that the server has sent to some reader.
func (p *process) hasRead(seq uint64) (read bool) {
	for consumer := range p.stream().ListConsumers(p.ctx).Info() {
		read = read || consumer.Delivered.Consumer > 0 && consumer.Delivered.Stream == seq
	}
	return read
}

func TestAReaderThatStopsReturnsItsLoan(t *testing.T) {
	t.Parallel()
	const loans, share = 32, 256 << 10 // a pull for more than the share shows a loan
	p := newProcess(t, natstest.New(t).URL(), natsstore.Options{Partitions: 1})
	var borrowed atomic.Bool
	maxBytes := regexp.MustCompile(`"batch":\d+,"max_bytes":(\d+)`)
	p.cable.onWrite(func(sent []byte) {
		for _, pull := range maxBytes.FindAllSubmatch(sent, -1) {
			if n, _ := strconv.Atoi(string(pull[1])); n > share {
				borrowed.Store(true)
			}
		}
	})
	p.listen("a")
	p.publishSized("a", 1, share)
	for range loans + 1 {
		p.until("the reader has a loan", borrowed.Load)
		borrowed.Store(false)
		require.NoError(t, p.Replay(p.ctx, "c", time.Time{})) // which starts another reader
	}
}
