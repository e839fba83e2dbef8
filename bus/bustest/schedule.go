package bustest

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

const (
	maxRepeats = 2    // of one entry, so that every run ends
	lookAhead  = 1000 // entries of a queue that may overtake, which bounds the cost of a choice
	traceLines = 40
	traceText  = 120 // characters of a key or an error in the trace
)

var errChaos = errors.New("bustest: chaos failed this attempt after its work")

// fault is what chaos does to an attempt whose handler succeeds.
type fault int

const (
	noFault       fault = iota
	duplicate           // its events are released, and yet it comes again
	failAfterWork       // its commits stand, what it still holds is aborted, and it comes again
)

// chaos makes one fake's random choices. It is guarded by store.mu.
//
// Each run draws its own odds and speeds, as even ones would almost never let
// one module fall far behind, or leave a long run free of faults.
type chaos struct {
	random    *rand.Rand
	faultOdds float64
	pauseOdds float64 // that a partial run returns to the test before the next delivery
	speeds    map[*queue]float64

	numbers map[*driver.Event]int // IDs are random, so the trace gives the order of release
	trace   []string              // the latest traceLines
	turns   int
}

func newChaos(seed, stream uint64) *chaos {
	random := rand.New(rand.NewPCG(seed, stream))
	return &chaos{
		random:    random,
		faultOdds: []float64{0, 0.1, 0.3, 0.5}[random.IntN(4)],
		pauseOdds: []float64{0.1, 0.5, 1}[random.IntN(3)],
		speeds:    map[*queue]float64{},
		numbers:   map[*driver.Event]int{},
	}
}

// choose picks any entry that no earlier one with its key, in its queue, holds up.
func (c *chaos) choose(queues []*queue, partial bool) *entry {
	if partial && c.random.Float64() < c.pauseOdds {
		return nil
	}
	var fresh, resting lottery
	for _, q := range queues {
		if !q.ready() {
			continue
		}
		if c.speeds[q] == 0 {
			c.speeds[q] = []float64{1, 5, 25}[c.random.IntN(3)]
		}
		busy := map[string]bool{}
		for _, e := range q.entries[:min(len(q.entries), lookAhead)] {
			if !e.unordered {
				if busy[e.event.Key] {
					continue
				}
				busy[e.event.Key] = true
			}
			// The first retry may come at any time. Later ones stand for longer
			// waits, during which all else gets done.
			if e.attempt > 2 {
				resting.enter(c.random, e, 1/float64(e.attempt))
			} else {
				fresh.enter(c.random, e, c.speeds[q])
			}
		}
	}
	if fresh.winner != nil || partial {
		return fresh.winner
	}
	return resting.winner
}

// lottery picks one of its entrants, with odds in proportion to their weights.
type lottery struct {
	winner *entry
	total  float64
}

func (l *lottery) enter(random *rand.Rand, e *entry, weight float64) {
	if l.total += weight; random.Float64()*l.total < weight {
		l.winner = e
	}
}

func (c *chaos) faultFor(e *entry) fault {
	if e.queue.AtMostOnce || e.repeats >= maxRepeats || c.random.Float64() >= c.faultOdds {
		return noFault
	}
	e.repeats++
	return []fault{duplicate, failAfterWork}[c.random.IntN(2)]
}

func (c *chaos) released(e *driver.Event) { c.numbers[e] = len(c.numbers) + 1 }

func (c *chaos) record(t *turn) {
	e := t.delivery.Event
	outcome := "handled"
	switch {
	case t.err != nil:
		outcome = fmt.Sprintf("attempt %d failed: %.*q", t.delivery.Attempt, traceText, fmt.Sprint(t.err))
	case t.fault == duplicate:
		outcome = "handled, and will come again as a duplicate"
	case t.fault == failAfterWork:
		outcome = "failed after its work was done, and will come again"
	}
	c.turns++
	c.trace = append(c.trace, fmt.Sprintf("%4d. %s <- %s #%d, key %.*q: %s", c.turns, t.delivery.Client, e.Topic, c.numbers[e], traceText, e.Key, outcome))
	c.trace = c.trace[max(0, len(c.trace)-traceLines):]
}

func (c *chaos) report() string {
	if c.turns > len(c.trace) {
		return fmt.Sprintf("the last %d of %d deliveries:\n%s", len(c.trace), c.turns, strings.Join(c.trace, "\n"))
	}
	return fmt.Sprintf("%d deliveries:\n%s", c.turns, strings.Join(c.trace, "\n"))
}
