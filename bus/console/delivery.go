package console

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/observe"
	"github.com/plugbus/plugbus/internal/library/consoleapi"
)

// releaseLag allows for the time between Publish and the queue, as in a transaction.
const releaseLag = time.Second

// subscribers returns the names of the clients that subscribe to each topic.
func (q *inquiry) subscribers() map[string][]string {
	byTopic := map[string][]string{}
	for _, m := range q.console.observed.Clients() {
		for _, s := range m.Subscribes {
			for _, topic := range s.AllNames() {
				byTopic[topic] = append(byTopic[topic], m.Name)
			}
		}
	}
	for client, queue := range q.queues {
		for _, topic := range queue.Orphaned {
			byTopic[topic] = append(byTopic[topic], client)
		}
	}
	return byTopic
}

// deliveries tells what became of the event at the given clients, and at all others that have had it.
func (q *inquiry) deliveries(t *trace, subscribers []string) []consoleapi.Delivery {
	clients := slices.Concat(subscribers, slices.Collect(maps.Keys(t.attempts)), slices.Collect(maps.Keys(t.fates)))
	slices.Sort(clients)
	deliveries := []consoleapi.Delivery{}
	for _, client := range slices.Compact(clients) {
		deliveries = append(deliveries, q.delivery(t, client))
	}
	return deliveries
}

// delivery goes by the store wherever that knows, as another process may have acted since this one's last attempt.
func (q *inquiry) delivery(t *trace, client string) consoleapi.Delivery {
	last := t.lastAttempt(client)
	fate, known := t.fates[client]
	if known && (fate.State != driver.Unknown || last.outcome != observe.Handled) {
		return consoleapi.Delivery{
			Client: client, State: describeState(fate.State),
			Error: fate.Error, Stack: fate.Stack, Spent: fate.Attempts, At: fate.At, RedrivenAt: fate.RedrivenAt,
		}
	}
	d := consoleapi.Delivery{Client: client, State: q.stateByHistory(t, client)}
	switch d.State {
	case consoleapi.Retrying:
		d.Error, d.Stack, d.Spent = last.text, last.stack, last.number
	case consoleapi.Dead, consoleapi.Dropped:
		d.Error, d.Stack, d.Spent, d.At = last.text, last.stack, last.number, last.end
	}
	return d
}

func describeState(state driver.State) consoleapi.State {
	switch state {
	case driver.Dead:
		return consoleapi.Dead
	case driver.Retrying:
		return consoleapi.Retrying
	case driver.Waiting:
		return consoleapi.Waiting
	case driver.Discarded:
		return consoleapi.Discarded
	case driver.Lost:
		return consoleapi.Dropped
	case driver.Handled:
		return consoleapi.Handled
	case driver.NotSubscribed:
		return consoleapi.NotSubscribed
	}
	return consoleapi.Unknown
}

// stateByHistory is for a queue in memory, as a PerProcess client has on any store, and for an event that the store does not retain.
func (q *inquiry) stateByHistory(t *trace, client string) consoleapi.State {
	last, notDue := t.lastAttempt(client), t.due.After(q.console.observed.Now())
	if t.unreleased() {
		last = attempt{} // it was at another event with the ID
	}
	switch {
	case last.outcome == observe.Handled:
		return consoleapi.Handled
	case last.outcome == observe.Dropped:
		return consoleapi.Dropped
	case notDue && (t.pending || !t.timer):
		return consoleapi.Delayed
	case notDue && (q.lastTimer.IsZero() || t.due.Before(q.lastTimer)):
		return consoleapi.Cancelled
	case notDue: // it may be among the timers that were not read
		return consoleapi.Unknown
	case t.pending:
		return consoleapi.Waiting
	case q.tracer != nil && !t.retained:
		return consoleapi.Unknown
	}
	return q.stateInMemory(t, client)
}

// stateInMemory cannot list the queue. An event that is older than the oldest one queued has left it.
func (q *inquiry) stateInMemory(t *trace, client string) consoleapi.State {
	last, queue := t.lastAttempt(client), q.queues[client]
	oldest := queue.Oldest.Add(-releaseLag)
	switch {
	case last.outcome == observe.Dead && slices.Contains(q.coverage.unread, client):
		return consoleapi.Dead
	case last.outcome == observe.Dead:
		return consoleapi.Cleared
	case last.outcome == observe.Retried && queue.Waiting > 0 && oldest.Before(last.end): // or an operator has given it up
		return consoleapi.Retrying
	case queue.Backlog > 0 && (oldest.Before(t.event.PublishedAt()) || oldest.Before(t.due)):
		return consoleapi.Waiting
	}
	return consoleapi.Unseen
}

// givenUp stands in a flow where an operator made a dead letter, which takes no attempt.
const givenUp observe.Outcome = "given-up"

// addDeath adds how a dead letter came about, unless that is the history's last attempt.
func (t *trace) addDeath(client string) {
	fate, last := t.fates[client], t.lastAttempt(client)
	if fate.State != driver.Dead || last.outcome == observe.Dead && last.text == fate.Error {
		return
	}
	outcome := observe.Dead
	if strings.HasPrefix(fate.Error, driver.GivenUp) {
		outcome = givenUp
	}
	t.addAttempt(attempt{client: client, number: fate.Attempts, end: fate.At, outcome: outcome, text: fate.Error, stack: fate.Stack})
}
