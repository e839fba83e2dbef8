package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/plugbus/plugbus/bus/console"
	"github.com/plugbus/plugbus/internal/library/consoleapi"
)

// The goals for SQL.
const (
	lookupMilliseconds = 100
	indexCost          = 1.05
)

// indexPause lets the index take in the end of the burst, which a lookup would otherwise read event by event.
const indexPause = 2 * time.Second

// lookups measures what the console costs a durable bus, and how fast it finds one event among a million.
func lookups(ctx context.Context, r *run) (*table, error) {
	retained := r.count(1_000_000)
	t := newTable(humanize.Comma(int64(retained))+" retained", "Events a second, without and with", "Their cost",
		"Milliseconds by key", "By its last word", "By ID", "By flow")
	for _, store := range smallStores()[1:] { // memory retains nothing
		if !r.wantsPeer(store.name) {
			continue
		}
		var speeds, took map[string]sample
		err := store.use(ctx, func(bare *smallApp) error {
			return store.use(ctx, func(watched *smallApp) (err error) {
				speeds, err = measureIndexing(ctx, r, bare, watched)
				return err
			})
		})
		if err == nil {
			err = store.use(ctx, func(app *smallApp) (err error) {
				took, err = measureLookups(ctx, r, app, retained)
				return err
			})
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", store.name, err)
		}
		onSQL := store.name == "SQLite" || store.name == "PostgreSQL"
		judge := func(x, goal float64, unit string) string {
			if onSQL {
				return atMost(x, goal, unit)
			}
			return number(x) + unit
		}
		bare, watched := speeds["bare"], speeds["watched"]
		row := []string{store.name, fmt.Sprintf("%v and %v", bare.perSecond(), watched.perSecond()), judge(watched.over(bare), indexCost, "×")}
		for _, by := range []string{"key", "word", "ID", "flow"} {
			row = append(row, judge(took[by].median(), lookupMilliseconds, ""))
		}
		t.add(row...)
	}
	return t, nil
}

// measureIndexing returns the nanoseconds for each event, without the console and with it.
func measureIndexing(ctx context.Context, r *run, bare, watched *smallApp) (map[string]sample, error) {
	console.New(watched.bus, console.Options{})
	publishing := func(name string, a *smallApp) trial {
		publish := func(n int) error { return a.publisher.Publish(ctx, nthOrder(n)) }
		return trial{name, func() (float64, error) { return a.repeat(ctx, r.duration(2*durableTurn), publish, 1) }}
	}
	return r.inTurns(publishing("bare", bare), publishing("watched", watched))
}

// measureLookups returns the milliseconds for each kind of lookup.
func measureLookups(ctx context.Context, r *run, app *smallApp, retained int) (map[string]sample, error) {
	const firstNumber = 10_000_000 // so that no key is part of another
	api := console.New(app.bus, console.Options{})
	err := app.fill(ctx, retained, func(ctx context.Context, n int) error {
		return app.publisher.Publish(ctx, order{Shop: "shop/" + strconv.Itoa(firstNumber+n)})
	})
	if err == nil {
		err = app.bus.Flush(ctx)
	}
	if err != nil {
		return nil, err
	}
	word := strconv.Itoa(firstNumber)
	first, err := awaitIndexed(ctx, api, "events?q="+word)
	if err != nil {
		return nil, err
	}

	time.Sleep(r.duration(indexPause))

	lookUp := func(name, route string) trial {
		return trial{name, func() (float64, error) {
			began := time.Now()
			found, err := findHandled(ctx, api, route)
			if err == nil && found.ID != first.ID {
				err = fmt.Errorf("%s does not find the handled event %s", route, first.ID)
			}
			return milliseconds(time.Since(began)), err
		}}
	}
	return r.inTurns(lookUp("key", "events?q=shop/"+word), lookUp("word", "events?q=%23"+word),
		lookUp("ID", "events?q="+first.ID), lookUp("flow", "flow?id="+first.Flow))
}

// awaitIndexed asks until the event is found and the whole store is searched.
func awaitIndexed(ctx context.Context, api http.Handler, route string) (consoleapi.Trace, error) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	for {
		found, err := findHandled(ctx, api, route)
		if err != nil {
			return found, err
		}
		flow, err := ask(ctx, api, "flow?id="+found.Flow)
		if found.ID != "" && (err != nil || !flow.Partial) {
			return found, err
		}
	}
}

// findHandled returns the first event of the answer, or a zero one unless that was handled.
func findHandled(ctx context.Context, api http.Handler, route string) (consoleapi.Trace, error) {
	answer, err := ask(ctx, api, route)
	if err != nil || len(answer.Events) == 0 || answer.Events[0].Deliveries[0].State != consoleapi.Handled {
		return consoleapi.Trace{}, err
	}
	return answer.Events[0], nil
}

func ask(ctx context.Context, api http.Handler, route string) (answer consoleapi.Traces, err error) {
	response := httptest.NewRecorder()
	api.ServeHTTP(response, httptest.NewRequestWithContext(ctx, http.MethodGet, "/api/"+route, nil))
	if response.Code != http.StatusOK {
		return answer, fmt.Errorf("%s: %s", route, response.Body)
	}
	err = json.Unmarshal(response.Body.Bytes(), &answer)
	return answer, err
}
