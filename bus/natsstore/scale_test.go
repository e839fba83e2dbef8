package natsstore_test

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/natsstore"
	"github.com/plugbus/plugbus/internal/testenv/natstest"
)

const recordRead = "MSG.GET.plugbus_clients"

// addIdle adds clients that each have a topic of their own, which nobody publishes.
func (p *process) addIdle(n int, options bus.ClientOptions) {
	p.Helper()
	for i := range n {
		p.handleAs(fmt.Sprint("idle-", i), options, new(recorder).record, fmt.Sprint("quiet-", i))
	}
}

// refuses reports whether the topic is full. It publishes nothing.
func (p *process) refuses(name string) bool {
	err := bus.Transact(p.ctx, p.db, func(ctx context.Context, _ *sql.Tx) error {
		return errors.Join(p.publisher(name).Publish(ctx, note{}), errBroken)
	})
	return errors.Is(err, bus.ErrFull)
}

func TestADrainedBacklogTakesEventsAgainHoweverSlowTheCount(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		idle  int
		delay time.Duration
	}{
		"ManyModules":   {40, 5 * time.Millisecond},
		"DistantServer": {0, 150 * time.Millisecond},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			url, options := natstest.New(t).URL(), bus.ClientOptions{MaxBacklog: 20}
			newProcess(t, url, natsstore.Options{}).addIdle(c.idle, options)
			listener := newProcess(t, url, natsstore.Options{})
			listener.handle(options, new(recorder).record, "a")
			p := newProcess(t, url, natsstore.Options{})
			p.publish("a", numbers(20)...)
			require.True(t, p.refuses("a"))

			p.cable.onWrite(func([]byte) { time.Sleep(c.delay) })
			listener.start()
			listener.flush()
			require.Eventually(t, func() bool { return !p.refuses("a") }, 10*time.Second, 10*time.Millisecond)
		})
	}
}

func TestARefusalWaitsForASlowCount(t *testing.T) {
	t.Parallel()
	url := natstest.New(t).URL()
	listener := newProcess(t, url, natsstore.Options{Partitions: 1})
	listener.handle(bus.ClientOptions{MaxBacklog: 4}, new(recorder).record, "a")
	p := newProcess(t, url, natsstore.Options{})
	p.publish("a", numbers(4)...)
	require.True(t, p.refuses("a"))
	listener.start()
	listener.flush()
	time.Sleep(100 * time.Millisecond) // the count that refused is out of date

	delayOnce := sync.OnceFunc(func() { time.Sleep(600 * time.Millisecond) })
	p.cable.onWrite(func([]byte) { delayOnce() })
	require.False(t, p.refuses("a"))
}

func TestAStartReadsEachRecordOnlyAFewTimes(t *testing.T) {
	t.Parallel()
	const modules = 60
	url := natstest.New(t).URL()
	for _, run := range []string{"first start", "restart"} {
		p := newProcess(t, url, natsstore.Options{Partitions: 1})
		reads := p.cable.count(recordRead)
		p.addIdle(modules, bus.ClientOptions{})
		p.start()
		require.Less(t, reads.Load(), int64(20*modules), run)
		p.stop()
	}
}

func TestIdleModulesAddNothingToAnEventsCost(t *testing.T) {
	// Not parallel: each of its many round trips would wait for the tests that keep the CPU busy.
	requests := func(idle int) uint64 {
		url, options := natstest.New(t).URL(), bus.ClientOptions{MaxBacklog: 100}
		others := newProcess(t, url, natsstore.Options{Partitions: 2})
		others.addIdle(idle, options)
		others.handle(options, new(recorder).record, "a")
		others.publish("unheard", numbers(100)...) // so the stream's size alone rules out no full backlog

		p := newProcess(t, url, natsstore.Options{})
		before := p.conn.Stats().OutMsgs
		for range 10 {
			p.publish("a", "x")
			p.flush() // the next Publish counts again
		}
		return p.conn.Stats().OutMsgs - before
	}
	require.Less(t, requests(30), 2*requests(1))
}

func TestAnIdleModuleReadsNothingForItsHeartbeats(t *testing.T) {
	t.Parallel()
	p := newProcess(t, natstest.New(t).URL(), natsstore.Options{Partitions: 1})
	const modules = 10
	p.addIdle(modules, bus.ClientOptions{})
	p.start()
	var reads, writes atomic.Int64
	p.cable.onWrite(func(sent []byte) {
		reads.Add(int64(bytes.Count(sent, []byte(recordRead))))
		writes.Add(int64(bytes.Count(sent, []byte("PUB plugbus.client."))))
	})
	// The process reads one record a second for itself, and on a busy machine a late heartbeat reads too.
	p.until("two rounds of heartbeats pass with few reads", func() bool {
		if writes.Load() < 2*modules {
			return false
		}
		writes.Store(0)
		return reads.Swap(0) < modules/2
	})
}

func TestAPublisherLearnsOfANewSubscriptionOfAClientThatItKnows(t *testing.T) {
	t.Parallel()
	for _, missed := range []bool{false, true} {
		t.Run(fmt.Sprint("disconnected=", missed), func(t *testing.T) {
			t.Parallel()
			url := natstest.New(t).URL()
			other := newProcess(t, url, natsstore.Options{Partitions: 1})
			other.addIdle(30, bus.ClientOptions{}) // reading one record a second in turn would take too long
			c := other.client("last", bus.ClientOptions{MaxBacklog: 1})
			_, err := bus.Subscribe(other.ctx, c, topic("a"), new(recorder).record)
			require.NoError(t, err)
			p := newProcess(t, url, natsstore.Options{})
			if missed {
				p.disconnect()
			}
			_, err = bus.Subscribe(other.ctx, c, topic("b"), new(recorder).record)
			require.NoError(t, err)
			other.publish("b", "x")
			if missed {
				p.mend()
			}
			require.Eventually(t, func() bool { return p.refuses("b") }, 20*time.Second, 10*time.Millisecond)
		})
	}
}
