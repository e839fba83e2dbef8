package console

import (
	"context"
	"net/http"
	"time"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/internal/backlog"
	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/manifest"
	"github.com/plugbus/plugbus/internal/library/consoleapi"
)

// A client is behind once an event has waited this long for it.
const behindAfter = time.Minute

func (c *console) status(r *http.Request) (consoleapi.Status, error) {
	ctx := r.Context()
	all, err := c.bus.Stats(ctx)
	if err != nil {
		return consoleapi.Status{}, err
	}
	now := time.Now()
	modules, traffic := c.observed.Clients(), c.history.readTraffic(now)
	_, durable := c.observed.Store.(driver.Archive)
	status := consoleapi.Status{
		Time: now, Durable: durable, AllowChanges: c.options.AllowChanges,
		Clients: []consoleapi.Client{}, Published: map[string]uint64{}, Publications: traffic.publicationsOf(modules),
	}
	manifests, hasPublisher := map[string]manifest.Module{}, map[string]bool{}
	for _, m := range modules {
		manifests[m.Name] = m
		for _, p := range m.Publishes {
			hasPublisher[p.Name] = true
		}
	}
	for _, p := range traffic.publications {
		status.Published[p.Topic] += p.Count
	}

	deadErrors := c.newestLetters.errors(ctx, all)
	for _, s := range all {
		m, declared := manifests[s.Client]
		client := describeClient(s, m, hasPublisher)
		client.Elsewhere = !declared || m.Absent
		client.DeadError = deadErrors[s.Client]
		traffic.fillIn(&client)

		text, failing := traffic.dropErrors[s.Client]
		if s.Waiting > 0 && !s.Off {
			text, failing = c.waitingError(ctx, s.Client)
		}
		client.Error, client.Problems = text, problems(s, failing)
		status.Clients = append(status.Clients, client)
	}
	return status, nil
}

// waitingError returns the last error of the client's first waiting event, and whether one still waits.
func (c *console) waitingError(ctx context.Context, client string) (text string, failing bool) {
	events, err := c.observed.Store.Waiting(ctx, client, 0, 1)
	if len(events) == 0 {
		return "", err != nil // the count stands, if the store cannot list them
	}
	return events[0].Error, true
}

func describeClient(s bus.Stats, m manifest.Module, hasPublisher map[string]bool) consoleapi.Client {
	client := consoleapi.Client{
		Name: s.Client, Publishes: []string{}, Subscribes: []string{}, Orphaned: append([]string{}, s.Orphaned...),
		Backlog: s.Backlog, OldestSeconds: s.OldestAge.Seconds(), Waiting: &s.Waiting, Dead: s.Dead, MaxBacklog: s.MaxBacklog,
		Off: s.Off, Running: s.Running, Handled: s.Handled, Retried: s.Retried, Dropped: s.Dropped, Timers: s.Timers,
	}
	for _, p := range m.Publishes {
		client.Publishes = append(client.Publishes, p.Name)
	}
	for _, s := range m.Subscribes {
		client.Subscribes = append(client.Subscribes, s.Name)
		// Without these, the graph would not join the client to a module that still publishes an older version.
		for _, old := range s.Versions()[1:] {
			if hasPublisher[old.Name] {
				client.Subscribes = append(client.Subscribes, old.Name)
			}
		}
	}
	return client
}

func problems(s bus.Stats, failing bool) []consoleapi.Problem {
	found := []consoleapi.Problem{}
	note := func(p consoleapi.Problem, present bool) {
		if present && !s.Off {
			found = append(found, p)
		}
	}
	note(consoleapi.Stuck, s.Stuck)
	note(consoleapi.Probing, s.Probing)
	note(consoleapi.Failing, failing)
	note(consoleapi.DeadLetters, s.Dead > 0)
	note(consoleapi.Crowded, s.MaxBacklog > 0 && s.Backlog+s.Dead >= backlog.HighWaterMark(s.MaxBacklog))
	note(consoleapi.Paused, s.Paused)
	note(consoleapi.Behind, s.OldestAge >= behindAfter)
	note(consoleapi.Orphaned, len(s.Orphaned) > 0)
	return found
}
