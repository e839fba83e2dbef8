package buscron

import (
	"context"
	"time"

	"go.uber.org/fx"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/busfx"
	"github.com/plugbus/plugbus/bus/internal/manifest"
)

// Tick is the payload of a schedule's topic.
type Tick struct {
	// At is the time that the tick stands for, with the offset of the schedule's zone.
	// The tick may arrive much later, so a handler goes by this, and not by the clock.
	At time.Time `json:"at"`
}

// Schedule says when to publish a topic. Several may share one, which then gets one tick for each time.
type Schedule struct {
	Topic bus.Topic[Tick]
	// Cron has five fields, as in "30 2 * * MON-FRI", or is a name such as "@daily".
	Cron string
	// Seconds makes Cron begin with a sixth field, for the second. Without it, a stray field is an error.
	Seconds bool
	// Zone is the time zone whose clock Cron is read by, such as "Europe/Berlin" or "UTC". It is required.
	Zone string
}

// Module returns a module of that name for [busfx.Register]. A mistake in a schedule fails the app's start.
//
// All processes on one store that use the name are replicas, and a schedule that no running
// one has counts as removed. So apps with different schedules need different names.
func Module(name string, schedules ...Schedule) busfx.Module {
	declared := newManifest(name, schedules)
	parsed, err := parseAll(schedules)
	if err != nil {
		return busfx.NewModule(declared, fx.Error(err))
	}
	return busfx.NewModule(declared,
		fx.Provide(fx.Private, func(b *bus.Bus) (*scheduler, error) { return newScheduler(b, name, parsed) }),
		fx.Invoke(func(lifecycle fx.Lifecycle, s *scheduler) { lifecycle.Append(fx.StartHook(s.start)) }),
	)
}

// Register is [Module] for an app without fx. The context covers only this call.
func Register(ctx context.Context, b *bus.Bus, name string, schedules ...Schedule) error {
	parsed, err := parseAll(schedules)
	if err != nil {
		return err
	}
	client, err := b.Register(newManifest(name, schedules))
	if err != nil {
		return err
	}
	s, err := newScheduler(b, name, parsed)
	if err != nil {
		return err
	}
	if err := client.Bind(s); err != nil {
		return err
	}
	return s.start(ctx)
}

// workers lets other schedules go on while one's subscriber is full.
const workers = 4

// untilPublished is the retry policy. A dead letter would end its schedule until the next start.
func untilPublished() bus.Retry { return bus.Retry{Attempts: bus.Forever} }

func newManifest(name string, schedules []Schedule) *bus.Manifest {
	declarations := []bus.Declaration{
		bus.Configure(bus.ClientOptions{Workers: workers, Retry: untilPublished()}),
		bus.Publishes(dueTopic(name)),
		bus.Subscribes(dueTopic(name), (*scheduler).onDue),
	}
	declared := map[string]bool{}
	for _, s := range schedules {
		if !declared[s.Topic.Name()] {
			declarations = append(declarations, bus.Publishes(s.Topic))
		}
		declared[s.Topic.Name()] = true
	}
	m := bus.NewManifest(name, declarations...)
	manifest.Of(m).MakesPublishers = true
	return m
}
