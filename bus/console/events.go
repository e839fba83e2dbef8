package console

import (
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/observe"
	"github.com/plugbus/plugbus/internal/library/consoleapi"
)

const maxListedEvents, maxFlowEvents = 100, 500

// releaseLag allows for the time between Publish and the queue, as in a transaction.
const releaseLag = time.Second

// events lists the latest events, or the best matches of the search q.
func (c *console) events(r *http.Request) (consoleapi.Traces, error) {
	words, err := parseSearch(r.URL.Query().Get("q"))
	if err != nil {
		return consoleapi.Traces{}, err
	}
	retained := maxRetained
	if len(words) == 0 {
		retained = maxListedEvents + 1
	}
	g := &gathering{limit: maxListedEvents, rank: words.rank}
	traces, err := c.gather(r.Context(), g, retained)
	if err != nil {
		return consoleapi.Traces{}, err
	}
	return c.describeTraces(g, traces), nil
}

// flow lists the events of the flow id, with their attempts. The one named by
// event, or else the flow's first, leads the list and has its content.
func (c *console) flow(r *http.Request) (consoleapi.Traces, error) {
	flow, err := parseID(r.URL.Query().Get("id"))
	chosen := flow
	if text := r.URL.Query().Get("event"); err == nil && text != "" {
		chosen, err = parseID(text)
	}
	if err != nil {
		return consoleapi.Traces{}, err
	}
	g := &gathering{limit: maxFlowEvents, oldestFirst: true, rank: func(e *driver.Event) (rank int, ok bool) {
		if e.ID == driver.ID(chosen) {
			rank = 1
		}
		return rank, e.Ancestry().Flow == driver.ID(flow)
	}}
	traces, err := c.gather(r.Context(), g, maxRetained)
	if err != nil {
		return consoleapi.Traces{}, err
	}
	answer := c.describeTraces(g, traces)
	for i, t := range traces {
		described := &answer.Events[i]
		if i == 0 {
			described.Content = c.describeContent(&t.event)
		}
		for j := range described.Deliveries {
			d := &described.Deliveries[j]
			for _, a := range t.attempts[d.Client] {
				d.Attempts = append(d.Attempts, describeAttempt(a))
			}
		}
	}
	return answer, nil
}

func (c *console) describeTraces(g *gathering, traces []*trace) consoleapi.Traces {
	subscribers := map[string][]string{}
	for _, m := range c.observed.Clients() {
		for _, s := range m.Subscribes {
			for _, topic := range s.AllNames() {
				subscribers[topic] = append(subscribers[topic], m.Name)
			}
		}
	}
	for client, queue := range g.queues {
		for _, topic := range queue.Orphaned {
			subscribers[topic] = append(subscribers[topic], client)
		}
	}
	answer := consoleapi.Traces{Events: []consoleapi.Trace{}, More: g.cutoff != nil, Partial: g.partial}
	for _, t := range traces {
		clients := slices.Concat(subscribers[t.event.Topic], subscribers[driver.AllTopics], slices.Collect(maps.Keys(t.attempts)))
		slices.Sort(clients)
		described := consoleapi.Trace{Event: describeEvent(&t.event), Deliveries: []consoleapi.Delivery{}}
		for _, client := range slices.Compact(clients) {
			described.Deliveries = append(described.Deliveries, consoleapi.Delivery{Client: client, State: g.state(t, client)})
		}
		answer.Events = append(answer.Events, described)
	}
	return answer
}

func (g *gathering) state(t *trace, client string) consoleapi.State {
	var last attempt
	if attempts := t.attempts[client]; len(attempts) > 0 {
		last = attempts[len(attempts)-1]
	}
	// Stores do not list their queues. An event that is older than the oldest one queued has left.
	queue := g.queues[client]
	oldest := queue.Oldest.Add(-releaseLag)
	queued := queue.Backlog > 0 && (oldest.Before(t.event.PublishedAt()) || oldest.Before(t.due))
	switch {
	case slices.Contains(t.dead, client), last.outcome == observe.Dead && slices.Contains(g.unread, client):
		return consoleapi.Dead
	case last.outcome == observe.Handled:
		return consoleapi.Handled
	case last.outcome == observe.Dropped:
		return consoleapi.Dropped
	case last.outcome == observe.Dead:
		return consoleapi.Cleared
	case last.outcome == observe.Retried && queue.Waiting > 0 && oldest.Before(last.end): // or an operator has given it up
		return consoleapi.Retrying
	case t.due.After(time.Now()):
		return consoleapi.Delayed
	case queued:
		return consoleapi.Waiting
	}
	return consoleapi.Unseen
}
