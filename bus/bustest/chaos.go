package bustest

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
)

const defaultRuns = 100

// ChaosOptions says which runs [Chaos] makes. The zero value is seeds 1 to 100.
type ChaosOptions struct {
	// Runs is the number of runs, whose seeds count from 1. The default is 100.
	Runs int
	// Seed, unless zero, replays that run alone.
	Seed int
}

// Chaos runs a scenario once for each seed, until a run fails the test. It then
// logs the seed and the last 40 deliveries.
//
// The scenario makes its fake from the t that it is given, with [Start] or [New],
// sets events going, and returns its assertions as a function. Chaos calls that
// once all queues are empty, for which it moves the clock past any [bus.RetryAfter].
// Dead letters that are left after it fail the run.
// The Cleanup, TempDir and Context of that t last for one run.
//
// The fake delivers in any order that keeps each client's events of one key in
// sequence. It repeats events, fails attempts after their work is done, and holds
// an event back, as a long wait for a retry would, while all other keys pass it.
// [Deliver] and [Fake.Advance] run only a random part of what is queued, so that
// events can overtake; the bus's Flush runs it all. A handler's error is not
// returned, but retried by its client's policy.
func Chaos(t testing.TB, options ChaosOptions, scenario func(t testing.TB) (check func())) {
	t.Helper()
	if options.Runs < 0 || options.Seed < 0 {
		t.Fatalf("bustest: ChaosOptions has Runs %d and Seed %d; use positive numbers, or zero for the defaults", options.Runs, options.Seed)
	}
	if t.Failed() {
		t.Fatalf("bustest: the test failed before Chaos, which so could not tell a failing run")
	}
	first, last := 1, cmp.Or(options.Runs, defaultRuns)
	if options.Seed != 0 {
		first, last = options.Seed, options.Seed
	}
	for i := 0; i <= last-first && !t.Failed(); i++ {
		(&chaosRun{TB: t, seed: first + i}).play(scenario)
	}
}

// chaosRun is the test as one run of a scenario sees it.
type chaosRun struct {
	testing.TB
	seed int
	ctx  context.Context

	mu       sync.Mutex
	fakes    []*Fake
	cleanups []func()
}

func (r *chaosRun) play(scenario func(testing.TB) func()) {
	r.Helper()
	// Deferred calls also run after a FailNow or a panic.
	returned := false
	defer func() {
		r.Helper()
		if r.Failed() || !returned && !r.Skipped() {
			r.Log(r.report())
		}
	}()
	defer r.cleanUp()
	var cancel context.CancelFunc
	r.ctx, cancel = context.WithCancel(r.TB.Context())
	defer cancel()

	check := scenario(r)
	if len(r.adopted()) == 0 {
		r.Fatalf("bustest: the scenario made no fake for Chaos to disturb; pass the scenario's own t to bustest.Start or bustest.New")
	}
	for _, f := range r.adopted() {
		if err := f.finish(r.ctx); err != nil {
			r.Fatalf("%v", err)
		}
	}
	if check != nil {
		check()
	}
	for _, f := range r.adopted() {
		if letter := f.store.firstDeadLetter(); letter != "" {
			r.Errorf("bustest: %s; if that is expected, discard it in the check", letter)
		}
	}
	returned = true
}

func (r *chaosRun) adopt(f *Fake) *chaos {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.fakes = append(r.fakes, f)
	return newChaos(uint64(r.seed), uint64(len(r.fakes)))
}

func (r *chaosRun) adopted() []*Fake {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.fakes
}

func (r *chaosRun) report() string {
	lines := []string{fmt.Sprintf("bustest: chaos failed with seed %d; replay it with bustest.ChaosOptions{Seed: %[1]d}", r.seed)}
	for _, f := range r.adopted() {
		f.store.mu.Lock()
		lines = append(lines, f.store.chaos.report())
		f.store.mu.Unlock()
	}
	return strings.Join(lines, "\n")
}

func (r *chaosRun) Context() context.Context { return r.ctx }

func (r *chaosRun) TempDir() string {
	dir := r.TB.TempDir()
	r.Cleanup(func() { _ = os.RemoveAll(dir) }) // the test's own cleanup tries again, and reports
	return dir
}

func (r *chaosRun) Cleanup(fn func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.cleanups = append(r.cleanups, fn)
}

// cleanUp runs the cleanups, the last first, even if one of them calls FailNow.
func (r *chaosRun) cleanUp() {
	r.mu.Lock()
	if len(r.cleanups) == 0 {
		r.mu.Unlock()
		return
	}
	last := len(r.cleanups) - 1
	fn := r.cleanups[last]
	r.cleanups = r.cleanups[:last]
	r.mu.Unlock()
	defer r.cleanUp()
	fn()
}

// firstDeadLetter describes one dead letter, or returns "" if there is none.
func (s *store) firstDeadLetter() string {
	for _, q := range s.status() {
		letters, _ := s.DeadLetters(context.Background(), q.Client, 0, 1) // fails only for an unknown client
		if len(letters) > 0 {
			return fmt.Sprintf("%q gave up on an event of %q: %s", q.Client, letters[0].Event.Topic, letters[0].Error)
		}
	}
	return ""
}
