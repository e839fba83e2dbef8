package dispatch_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/plugbus/plugbus/bus/internal/dispatch"
	"github.com/plugbus/plugbus/bus/internal/driver"
)

const (
	partitions, keys = 3, 6
	batchSize        = 3
	longestWait      = 3 * time.Second
)

var errStore = errors.New("the store failed on purpose")

// row is an event in the model's queue.
type row struct {
	seq, version int64
	key          int
	attempts     int
	retryAt      time.Time
	removed      bool // handled, dead, dropped or deleted
	deliveries   int
	subscription *driver.Subscription
}

func (r *row) partition() int { return r.key % partitions }

// subscriptions has one of each kind.
var subscriptions = []*driver.Subscription{
	{Topic: "plain"},
	{Topic: "tx", Handler: driver.Handler{Grouping: &driver.Grouping{Size: 4, Database: driver.Source{Pool: new(int)}}}},
	{Topic: "batch", Handler: driver.Handler{Grouping: &driver.Grouping{Size: 4, HandleBatch: handleNothing}}},
	{Topic: "batch that waits", Handler: driver.Handler{Grouping: &driver.Grouping{Size: 4, Wait: time.Second, HandleBatch: handleNothing}}},
}

func handleNothing(context.Context, []*driver.Delivery) error { return nil }

type message = dispatch.Message[*row]

func (r *row) message() *message {
	return &message{
		Event: &driver.Event{ID: driver.ID{byte(r.seq), byte(r.seq >> 8)}}, Subscription: r.subscription,
		Partition: r.partition(), Seq: r.seq, Version: [2]int64{r.version}, OrderKey: fmt.Sprint(r.key),
		Size: int(r.seq % 3), Attempts: r.attempts, RetryAt: r.retryAt, Ref: r,
	}
}

// fault is what the store does to its next call.
type fault int

const (
	none        fault = iota
	failsBefore       // it has no effect
	failsAfter        // it has its effect, and still returns an error
)

// store is the model: a plain list of rows. It is also the dispatcher's driver,
// which fails, is slow, and loses partitions when the test says so.
type store struct {
	mu                      sync.Mutex
	dispatcher              *dispatch.Dispatcher[*row]
	rows                    []*row
	owned                   [partitions]bool
	cursors                 [partitions]int64
	fetchFault, settleFault fault
	slowFetch               bool
	rewindsAll              bool // as SQL does, it reads every partition again
}

func (s *store) Fetch(_ context.Context, request dispatch.Request) (batch dispatch.Batch[*row], err error) {
	defer s.beSlow()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.fetchFault != none {
		s.fetchFault = none
		return batch, errStore
	}
	for p := range partitions {
		if slices.Contains(request.Rewind, p) || s.rewindsAll && len(request.Rewind) > 0 {
			s.cursors[p] = 0
		}
	}
	for _, r := range s.rows {
		p := r.partition()
		if r.removed || !s.owned[p] || r.seq <= s.cursors[p] {
			continue
		}
		if batch.More = len(batch.Messages) == batchSize; batch.More {
			break
		}
		s.cursors[p] = r.seq
		batch.Messages = append(batch.Messages, r.message())
	}
	return batch, nil
}

func (s *store) refetch(_ context.Context, seqs []int64) (messages []*message, err error) {
	defer s.beSlow()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.fetchFault != none {
		s.fetchFault = none
		return nil, errStore
	}
	for _, seq := range seqs {
		if r := s.rows[seq-1]; !r.removed && s.owned[r.partition()] {
			messages = append(messages, r.message())
		}
	}
	return messages, nil
}

// beSlow delays an answer if the test has said so. It may then be out of date when it arrives.
func (s *store) beSlow() {
	s.mu.Lock()
	slow := s.slowFetch
	s.slowFetch = false
	s.mu.Unlock()
	if slow {
		time.Sleep(time.Second)
	}
}

func (s *store) Settle(_ context.Context, settlements []dispatch.Settlement[*row]) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	fault := s.settleFault
	s.settleFault = none
	switch {
	case fault == failsBefore:
		return errStore
	case slices.ContainsFunc(settlements, func(one dispatch.Settlement[*row]) bool { return !s.owned[one.Partition] }):
		return dispatch.ErrClaimLost
	}
	for _, one := range settlements {
		s.record(one)
	}
	if fault == failsAfter {
		return errStore
	}
	return nil
}

func (s *store) record(one dispatch.Settlement[*row]) {
	switch r := one.Ref; {
	case r.version != one.Version[0]: // it has been replayed, and this outcome is for the earlier delivery
	case one.Action == driver.Retry, one.Action == driver.Begin:
		r.attempts, r.retryAt = r.attempts+1, one.RetryAt
	case one.Action == driver.Snooze:
		r.retryAt = one.RetryAt
	case one.Action == driver.Drop:
		r.removed = true
		s.dispatcher.Deleted(one.Message)
	case one.Action != driver.Postpone:
		r.removed = true
	}
}

// first returns the oldest row of the key that is still queued, or nil.
func (s *store) first(key int) *row {
	for _, r := range s.rows {
		if r.key == key && !r.removed {
			return r
		}
	}
	return nil
}

// machine drives a dispatcher, and checks each delivery against the store.
type machine struct {
	*store
	options       dispatch.Options[*row]
	subscriptions []*driver.Subscription
	running       []*attempt
	extending     map[int]bool // the keys of the messages whose workers are in Extend
	paused        bool
	leaseUntil    time.Time
	broken        []string
}

// actions each run under m.mu, while all other goroutines are blocked.
func (m *machine) actions() map[string]func(*rapid.T) {
	d := m.dispatcher
	wait := func(t *rapid.T) time.Duration {
		return rapid.SampledFrom([]time.Duration{0, time.Second / 10, time.Second, longestWait}).Draw(t, "wait")
	}
	publish := func(t *rapid.T) {
		subscription := m.subscriptions[rapid.IntRange(0, len(m.subscriptions)-1).Draw(t, "subscription")]
		for _, key := range rapid.SliceOfN(rapid.IntRange(0, keys-1), 1, 5).Draw(t, "keys") {
			m.rows = append(m.rows, &row{seq: int64(len(m.rows) + 1), key: key, subscription: subscription})
		}
		d.Wake()
	}
	finish := func(t *rapid.T) {
		if len(m.running) == 0 {
			return
		}
		outcome := driver.Outcome{Action: driver.Ack}
		if !m.options.AtMostOnce {
			outcome.Action = rapid.SampledFrom([]driver.Action{driver.Ack, driver.Retry, driver.Retry, driver.Snooze, driver.Postpone, driver.GiveUp}).Draw(t, "action")
			outcome.Wait = wait(t)
		}
		a := m.running[rapid.IntRange(0, len(m.running)-1).Draw(t, "attempt")]
		if outcome.Action == driver.Ack || outcome.Action == driver.Snooze {
			outcome.More = len(a.group) - 1 - rapid.IntRange(0, len(a.group)-1).Draw(t, "left")
		}
		a.steps <- step{outcome: &outcome, goesOn: rapid.Bool().Draw(t, "goes on")}
	}
	giveWay := func(t *rapid.T) {
		if len(m.running) == 0 || m.options.AtMostOnce {
			return
		}
		a := m.running[rapid.IntRange(0, len(m.running)-1).Draw(t, "attempt")]
		switch slow := rapid.IntRange(-1, len(a.group)-1).Draw(t, "slow"); {
		case a.group[0].Subscription.Grouping == nil:
		case slow < 0 || a.overdue:
			a.steps <- step{}
		default:
			a.yield(slow)
		}
	}
	return map[string]func(*rapid.T){
		"publish": publish, "publish more": publish, "finish": finish, "finish another": finish, "finish a third": finish,
		"give way": giveWay,
		"sleep": func(t *rapid.T) {
			m.mu.Unlock()
			defer m.mu.Lock()
			time.Sleep(wait(t))
		},
		"fail a fetch":  func(*rapid.T) { m.fetchFault = failsBefore },
		"slow a fetch":  func(*rapid.T) { m.slowFetch = true },
		"fail a settle": func(t *rapid.T) { m.settleFault = fault(rapid.IntRange(1, 2).Draw(t, "fault")) },
		"pause or resume": func(t *rapid.T) {
			m.paused = rapid.IntRange(0, 3).Draw(t, "paused") == 3
			d.SetPaused(m.paused)
		},
		"set the lease": func(t *rapid.T) {
			m.leaseUntil = time.Now().Add(10 * wait(t))
			d.SetLease(m.leaseUntil)
		},
		"lose or regain a partition": func(t *rapid.T) {
			p := rapid.IntRange(0, partitions-1).Draw(t, "partition")
			m.owned[p] = !m.owned[p]
			d.Reload(p)
			if r := m.first(p); r != nil && !m.owned[p] && rapid.Bool().Draw(t, "handled elsewhere") {
				r.removed = true
			}
		},
		"replay": func(t *rapid.T) {
			for _, r := range m.rows[rapid.IntRange(0, len(m.rows)).Draw(t, "from"):] {
				*r = row{seq: r.seq, key: r.key, version: r.version + 1, subscription: r.subscription}
			}
			d.Reload()
		},
	}
}

// checkNoWorkerIsWasted lets all waits and faults pass. Then, as long as a worker is free, every key with an event must be running.
func (m *machine) checkNoWorkerIsWasted(t *rapid.T) {
	time.Sleep(4 * longestWait)
	synctest.Wait()
	m.mu.Lock()
	defer m.mu.Unlock()
	require.Empty(t, m.broken)
	for key := range keys {
		if r := m.first(key); r != nil && len(m.running) < m.options.Workers {
			require.True(t, m.isRunning(key), "%+v is left waiting", *r)
		}
	}
}

func TestDispatcherFollowsTheModelWhileItsDriverFailsAndLosesPartitions(t *testing.T) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "2000", "rapid.steps": "60"} {
		if f := flag.Lookup(name); f.Value.String() == f.DefValue {
			require.NoError(t, f.Value.Set(value))
		}
	}
	rapid.Check(t, func(t *rapid.T) { rapid.SyncTest(t, checkAgainstModel) })
}

func checkAgainstModel(t *rapid.T) {
	unlimited := dispatch.ReadAhead{Messages: math.MaxInt, Bytes: math.MaxInt} // as on JetStream, which parks nothing
	m := &machine{store: &store{owned: [partitions]bool{true, true, true}, rewindsAll: rapid.Bool().Draw(t, "rewinds all")}}
	m.extending = map[int]bool{}
	m.subscriptions = rapid.SampledFrom([][]*driver.Subscription{
		subscriptions[:1], subscriptions[1:2], subscriptions[2:3], subscriptions[3:], subscriptions,
	}).Draw(t, "subscriptions")
	m.options = dispatch.Options[*row]{
		Client: driver.Client{
			Workers: rapid.IntRange(1, 4).Draw(t, "workers"), AtMostOnce: rapid.IntRange(0, 4).Draw(t, "at most once") == 4,
			Dropped: func(int) {}, Probing: func(bool) {},
		},
		Partitions: partitions,
		ReadAhead: rapid.SampledFrom([]dispatch.ReadAhead{
			{Messages: 4, Bytes: 100}, {Messages: 1, Bytes: 1}, {OnDemand: true}, unlimited,
		}).Draw(t, "read-ahead"),
	}
	if limit := m.options.ReadAhead; !limit.OnDemand && limit != unlimited {
		m.options.Refetch = m.refetch
	}
	d := dispatch.New(m.store, m.options)
	m.dispatcher, m.leaseUntil = d, time.Now().Add(time.Hour)

	ctx, cancel := context.WithCancel(context.Background())
	var goroutines sync.WaitGroup
	defer goroutines.Wait()
	defer cancel()
	defer d.Stop()
	if !m.options.ReadAhead.OnDemand {
		goroutines.Go(func() { d.Run(ctx) })
	}
	for range m.options.Workers {
		goroutines.Go(func() { m.work(ctx, d.NewWorker()) })
	}

	locked := func(action func(*rapid.T)) func(*rapid.T) {
		return func(t *rapid.T) {
			defer synctest.Wait()
			m.mu.Lock()
			defer m.mu.Unlock()
			require.Empty(t, m.broken)
			action(t)
		}
	}
	actions := m.actions()
	for name, action := range actions {
		actions[name] = locked(action)
	}
	synctest.Wait()
	t.Repeat(actions)

	// With the store well again, all that is left must be delivered.
	locked(func(*rapid.T) {
		m.paused, m.leaseUntil, m.settleFault = false, time.Now().Add(1000*time.Hour), none
		d.SetLease(m.leaseUntil)
		d.SetPaused(false)
		for p, owned := range m.owned {
			if !owned {
				m.owned[p] = true
				d.Reload(p)
			}
		}
	})(t)
	for m.checkNoWorkerIsWasted(t); len(m.running) > 0; m.checkNoWorkerIsWasted(t) {
		locked(func(*rapid.T) {
			a := m.running[0]
			if len(a.group) > 1 && !m.options.AtMostOnce {
				a.yield(0) // the free workers must then take its other keys
				return
			}
			a.steps <- step{outcome: &driver.Outcome{Action: driver.Ack}}
		})(t)
	}
}
