package console

import (
	"context"
	"net/http"
	"slices"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/internal/library/consoleapi"
)

const (
	maxListedEvents, maxFlowEvents = 100, 500
	// maxCandidates events of one key or word are read, as the search's other words may rule most of them out.
	maxCandidates = 1_000
)

// events lists the latest events, or the best matches of the search q.
func (c *console) events(r *http.Request) (consoleapi.Traces, error) {
	ctx, text := r.Context(), r.URL.Query().Get("q")
	words, err := parseSearch(text)
	if err != nil {
		return consoleapi.Traces{}, err
	}
	q, err := c.inquire(ctx, gathering{limit: maxListedEvents, rank: words.rank})
	switch {
	case err != nil:
	case q.tracer == nil:
		err = q.readLetters(ctx)
	case len(words) == 0:
		err = q.readRecent(ctx, maxListedEvents+1)
	default:
		err = q.searchStore(ctx, text, words)
	}
	if err != nil {
		return consoleapi.Traces{}, err
	}
	traces, err := q.finish(ctx)
	if err != nil {
		return consoleapi.Traces{}, err
	}
	answer := q.describeTraces(traces)
	if len(words) == 0 { // it is no search, so More alone tells of the older events
		answer.More = answer.More || q.coverage.recent > 0
		answer.Partial, answer.Covered = false, ""
	}
	for _, t := range answer.Events {
		for i := range t.Deliveries {
			d := &t.Deliveries[i]
			d.Error, d.Stack = driver.Failure{Text: d.Error}.Brief(), "" // its flow has the rest
		}
	}
	return answer, nil
}

// searchStore looks the words up among all retained events, and reads the latest ones for the words that are only parts.
func (q *inquiry) searchStore(ctx context.Context, text string, words search) error {
	foundWhole := false
	for _, alternatives := range words.terms(text) {
		for _, term := range alternatives {
			limit := maxCandidates
			if term.Kind == driver.ByID {
				limit = maxSameID // they come with their payloads, and show as one
			}
			wanted, found, err := q.lookUp(ctx, term, limit)
			if err != nil {
				return err
			}
			q.coverage.crowded = q.coverage.crowded || found.More && term.Kind != driver.ByID
			if wanted {
				foundWhole = true
				break
			}
		}
	}
	if err := q.readRecent(ctx, maxRecent); err != nil {
		return err
	}
	if foundWhole && q.coverage.recent > 0 {
		return nil // reading every dead letter would make a lookup slow
	}
	return q.readLetters(ctx)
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
	q, traces, err := c.readFlow(r.Context(), driver.ID(flow), driver.ID(chosen))
	if err != nil {
		return consoleapi.Traces{}, err
	}

	answer := q.describeTraces(traces)
	for i, t := range traces {
		described := &answer.Events[i]
		if i == 0 {
			described.Content = c.describeContent(&t.event)
		}
		for j := range described.Deliveries {
			d := &described.Deliveries[j]
			t.addDeath(d.Client)
			for _, a := range t.attempts[d.Client] {
				d.Attempts = append(d.Attempts, describeAttempt(a))
			}
		}
	}
	return answer, nil
}

func (c *console) readFlow(ctx context.Context, flow, chosen driver.ID) (*inquiry, []*trace, error) {
	q, err := c.inquire(ctx, gathering{limit: maxFlowEvents, oldestFirst: true, rank: func(e *driver.Event) (rank int, ok bool) {
		if e.ID == chosen {
			rank = 1
		}
		return rank, e.Ancestry().Flow == flow
	}})
	switch {
	case err != nil:
	case q.tracer == nil:
		err = q.readLetters(ctx)
	default:
		err = q.lookUpFlow(ctx, flow, chosen)
	}
	if err != nil {
		return nil, nil, err
	}
	traces, err := q.finish(ctx)
	return q, traces, err
}

// lookUpFlow also reads the payload of the event that will lead the list.
func (q *inquiry) lookUpFlow(ctx context.Context, flow, chosen driver.ID) error {
	_, found, err := q.lookUp(ctx, driver.IDTerm(driver.ByFlow, flow), maxFlowEvents+1)
	if err != nil {
		return err
	}
	wanted, _, err := q.lookUp(ctx, driver.IDTerm(driver.ByID, chosen), 1)
	if err != nil || wanted || len(found.Events) == 0 {
		return err
	}
	_, _, err = q.lookUp(ctx, driver.IDTerm(driver.ByID, found.Events[0].ID), 1)
	return err
}

func (q *inquiry) describeTraces(traces []*trace) consoleapi.Traces {
	covered, subscribers := q.coverage.String(), q.subscribers()
	answer := consoleapi.Traces{Events: []consoleapi.Trace{}, More: q.cutoff != nil, Partial: covered != "", Covered: covered}
	for _, t := range traces {
		clients := slices.Concat(subscribers[t.event.Topic], subscribers[driver.AllTopics])
		answer.Events = append(answer.Events, consoleapi.Trace{Event: describeEvent(&t.event), Due: t.due, Deliveries: q.deliveries(t, clients)})
	}
	return answer
}
