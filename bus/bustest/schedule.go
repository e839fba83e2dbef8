package bustest

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

const (
	maxRepeats = 2    // of one message, so that every run ends
	lookAhead  = 1000 // keys of a queue to choose among, which bounds the cost of a choice
	traceLines = 40
	traceText  = 120 // characters of a key or an error in the trace
)

var errChaos = errors.New("bustest: chaos failed this attempt after its work")

// fault is what chaos does to an attempt whose handler succeeds.
type fault int

const (
	noFault       fault = iota
	duplicate           // its events are released, and yet it comes again
	failAfterWork       // its commits stand, its staged events are aborted, and it comes again
)

// chaos makes one fake's random choices. It is guarded by store.mu.
//
// Each run draws its own odds and speeds, as even ones would almost never let
// one module fall far behind, or leave a long run free of faults.
type chaos struct {
	random    *rand.Rand
	faultOdds float64
	pauseOdds float64 // that a partial run returns to the test before the next delivery
	holdOdds  float64 // that a message is held back
	speeds    map[*queue]float64
	held      map[*message]bool // for each message seen so far, whether it is held back
	repeats   map[*message]int  // how often a fault has made each come again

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
		holdOdds:  []float64{0, 0.02, 0.2}[random.IntN(3)],
		speeds:    map[*queue]float64{},
		held:      map[*message]bool{},
		repeats:   map[*message]int{},
		numbers:   map[*driver.Event]int{},
	}
}

// choose picks any message that a dispatcher would let run.
func (c *chaos) choose(queues []*queue, partial bool) (*queue, *message) {
	if partial && c.random.Float64() < c.pauseOdds {
		return nil, nil
	}
	var fresh, backingOff lottery
	for _, q := range queues {
		for _, m := range q.Dispatcher().Ready(lookAhead) {
			if c.speeds[q] == 0 {
				c.speeds[q] = []float64{1, 5, 25}[c.random.IntN(3)]
			}
			// The first retry may come at any time. Later ones stand for longer
			// waits, during which all else gets done.
			if m.Attempts > 1 || c.holdsBack(m) {
				backingOff.enter(c.random, q, m, 1/float64(m.Attempts+1))
			} else {
				fresh.enter(c.random, q, m, c.speeds[q])
			}
		}
	}
	if fresh.winner != nil || partial {
		return fresh.queue, fresh.winner
	}
	return backingOff.queue, backingOff.winner
}

// holdsBack decides, once for each message, whether it waits until all else is done, as
// it would after a failure with a long wait. Mere chance would seldom let so many pass it.
func (c *chaos) holdsBack(m *message) bool {
	if _, decided := c.held[m]; !decided {
		c.held[m] = c.random.Float64() < c.holdOdds
	}
	return c.held[m]
}

// lottery picks one of its entrants, with odds in proportion to their weights.
type lottery struct {
	winner *message
	queue  *queue
	total  float64
}

func (l *lottery) enter(random *rand.Rand, q *queue, m *message, weight float64) {
	l.total += weight
	if random.Float64()*l.total < weight {
		l.queue, l.winner = q, m
	}
}

func (c *chaos) faultFor(q *queue, m *message) fault {
	if q.client.AtMostOnce || c.repeats[m] >= maxRepeats || c.random.Float64() >= c.faultOdds {
		return noFault
	}
	c.repeats[m]++
	return []fault{duplicate, failAfterWork}[c.random.IntN(2)]
}

// groupSize returns the most events for the next batch or shared transaction, so that their bounds fall anywhere.
func (c *chaos) groupSize(limit int) int { return min(limit, []int{1, 2, 5, limit}[c.random.IntN(4)]) }

// failsCommit decides whether a shared transaction rolls back, as it would if one of its events failed.
func (c *chaos) failsCommit(t *turn) bool {
	if t.rolledBack || c.random.Float64() >= c.faultOdds {
		return false
	}
	t.rolledBack = true
	return true
}

func (c *chaos) released(e *driver.Event) { c.numbers[e] = len(c.numbers) + 1 }

func (c *chaos) record(t *turn) {
	e := t.delivery.Event
	outcome := "handled"
	switch {
	case t.snoozed:
		outcome = fmt.Sprintf("asked for a later attempt: %.*q", traceText, fmt.Sprint(t.err))
	case t.err != nil:
		outcome = fmt.Sprintf("attempt %d failed: %.*q", t.delivery.Attempt, traceText, fmt.Sprint(t.err))
	case t.fault == duplicate:
		outcome = "handled, and will come again as a duplicate"
	case t.fault == failAfterWork:
		outcome = "failed after its work was done, and will come again"
	}
	if t.rolledBack {
		outcome = "rolled back once; " + outcome
	}
	if t.others > 0 {
		outcome = fmt.Sprintf("in a group of %d: %s", 1+t.others, outcome)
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
