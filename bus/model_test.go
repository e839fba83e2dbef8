package bus_test

import (
	"context"
	"flag"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/plugbus/plugbus/bus"
)

func TestTheBusAgreesWithASimpleModel(t *testing.T) {
	if seed := flag.Lookup("rapid.seed"); seed.Value.String() == "0" {
		require.NoError(t, seed.Value.Set("1"))
	}
	rapid.Check(t, func(t *rapid.T) {
		rapid.SyncTest(t, func(t *rapid.T) {
			m := newMachine(t)
			defer m.stop(t)
			t.Repeat(map[string]func(*rapid.T){
				"publish": m.publish, "publish again": m.publish, "publish more": m.publish,
				"subscribe or unsubscribe": m.toggleSubscription, "break or mend": m.toggleFailure,
				"pause or resume": m.togglePause, "redrive": m.redrive, "discard": m.discard,
				"stop": m.maybeStop, "": m.check,
			})
		})
	})
}

const modelBacklog, modelAttempts = 6, 2

type message struct {
	Topic, Key string
	Number     int
}

// modelClient is a real client beside what the model expects of it.
type modelClient struct {
	name          string
	client        *bus.Client
	workers       int
	subscriptions map[string]*bus.Subscription

	mu      sync.Mutex
	failing bool
	got     []message

	paused                bool
	queued, handled, dead []message
	retried, dropped      uint64
}

type machine struct {
	ctx     context.Context
	bus     *bus.Bus
	clients []*modelClient
	number  int
	stopped bool
}

func modelTopic(name string) bus.Topic[message] {
	return bus.NewTopic[message](name).KeyedBy(func(m message) string { return m.Key })
}

func drawTopic(t *rapid.T) string { return rapid.SampledFrom([]string{"a", "b"}).Draw(t, "topic") }

func newMachine(t *rapid.T) *machine {
	b, err := bus.New(bus.Options{Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	m := &machine{ctx: context.Background(), bus: b}
	for _, workers := range []int{1, 3} {
		c := &modelClient{name: fmt.Sprint("workers-", workers), workers: workers, subscriptions: map[string]*bus.Subscription{}}
		c.client, err = b.NewClient(c.name, bus.ClientOptions{Workers: workers, MaxBacklog: modelBacklog, Retry: bus.Retry{Attempts: modelAttempts}})
		require.NoError(t, err)
		m.clients = append(m.clients, c)
	}
	require.NoError(t, b.Start(m.ctx))
	return m
}

// drawClient picks a client of a bus that still runs.
func (m *machine) drawClient(t *rapid.T) *modelClient {
	if m.stopped {
		t.Skip("stopped")
	}
	return m.clients[rapid.IntRange(0, len(m.clients)-1).Draw(t, "client")]
}

func (c *modelClient) handle(_ context.Context, e bus.Event[message]) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.failing {
		return errBroken
	}
	c.got = append(c.got, e.Payload)
	return nil
}

func (m *machine) publish(t *rapid.T) {
	m.number++
	sent := message{drawTopic(t), rapid.SampledFrom([]string{"x", "y", "z"}).Draw(t, "key"), m.number}
	var want error
	for _, c := range m.clients {
		if c.subscriptions[sent.Topic] != nil && len(c.queued)+len(c.dead) >= modelBacklog {
			want = bus.ErrFull
		}
	}
	if m.stopped {
		want = bus.ErrStopped
	}
	p, err := bus.NewPublisher(m.clients[0].client, modelTopic(sent.Topic))
	require.NoError(t, err)
	require.ErrorIs(t, p.Publish(m.ctx, sent), want)
	for _, c := range m.clients {
		if want == nil && c.subscriptions[sent.Topic] != nil {
			c.queued = append(c.queued, sent)
		}
	}
}

func (m *machine) toggleSubscription(t *rapid.T) {
	c, topic := m.drawClient(t), drawTopic(t)
	if c.subscriptions[topic] == nil {
		var err error
		c.subscriptions[topic], err = bus.Subscribe(m.ctx, c.client, modelTopic(topic), c.handle)
		require.NoError(t, err)
		return
	}
	require.NoError(t, c.subscriptions[topic].Unsubscribe(m.ctx))
	delete(c.subscriptions, topic)
	before := len(c.queued)
	c.queued = slices.DeleteFunc(c.queued, func(queued message) bool { return queued.Topic == topic })
	c.dropped += uint64(before - len(c.queued))
}

func (m *machine) toggleFailure(t *rapid.T) {
	c := m.drawClient(t)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.failing = !c.failing
}

func (m *machine) togglePause(t *rapid.T) {
	c, call := m.drawClient(t), m.bus.Resume
	if c.paused = !c.paused; c.paused {
		call = m.bus.Pause
	}
	require.NoError(t, call(m.ctx, c.name))
}

func (m *machine) redrive(t *rapid.T) {
	c := m.drawClient(t)
	var stay []message
	for _, dead := range c.dead {
		if c.subscriptions[dead.Topic] == nil {
			stay = append(stay, dead)
		} else {
			c.queued = append(c.queued, dead)
		}
	}
	n, err := m.bus.RedriveAll(m.ctx, c.name)
	require.Equal(t, len(c.dead)-len(stay), n)
	require.Equal(t, len(stay) > 0, err != nil, "error: %v", err)
	c.dead = stay
}

func (m *machine) discard(t *rapid.T) {
	c := m.drawClient(t)
	n, err := m.bus.DiscardAll(m.ctx, c.name)
	require.NoError(t, err)
	require.Len(t, c.dead, n)
	c.dead, c.dropped = nil, c.dropped+uint64(n)
}

func (m *machine) maybeStop(t *rapid.T) {
	if rapid.IntRange(0, 20).Draw(t, "stop") == 13 {
		m.stop(t)
	}
}

func (m *machine) stop(t *rapid.T) {
	require.NoError(t, m.bus.Stop(m.ctx))
	m.stopped = true
	for _, c := range m.clients {
		c.paused = false
	}
}

// check lets the bus and the model run until they rest, and compares them.
func (m *machine) check(t *rapid.T) {
	time.Sleep(10 * time.Second)
	synctest.Wait()
	all, err := m.bus.Stats(m.ctx)
	require.NoError(t, err)
	for i, c := range m.clients {
		switch {
		case c.paused:
		case c.failing:
			c.retried += uint64((modelAttempts - 1) * len(c.queued))
			c.dead, c.queued = append(c.dead, c.queued...), nil
		default:
			c.handled, c.queued = append(c.handled, c.queued...), nil
		}
		all[i].OldestAge = 0
		require.Equal(t, bus.Stats{
			Client: c.name, Backlog: len(c.queued), Dead: len(c.dead), MaxBacklog: modelBacklog, Paused: c.paused,
			Handled: uint64(len(c.handled)), Retried: c.retried, Dropped: c.dropped,
		}, all[i])
		require.Equal(t, c.promisedOrder(c.handled), c.promisedOrder(c.got))
	}
}

// promisedOrder splits messages into the sequences whose order the client can rely on.
func (c *modelClient) promisedOrder(messages []message) map[string][]message {
	sequences := map[string][]message{}
	for _, m := range messages {
		key := m.Key
		if c.workers == 1 {
			key = "all"
		}
		sequences[key] = append(sequences[key], m)
	}
	return sequences
}
