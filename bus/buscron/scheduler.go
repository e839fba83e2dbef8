package buscron

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/observe"
)

// Each schedule has a timer for its next time, on a topic that only the module handles:
//
//	start ──▶ timer ──▶ due ──▶ publish the latest tick, and set the next timer
//
// The tick is not the timer itself, as only running code can tell whether its schedule still
// exists. Every step may be repeated: a timer's name has its time, and so has a tick's idempotency key.

// scheduleID is what a timer knows of its schedule. A schedule that differs in any of it is another.
type scheduleID struct {
	Topic string `json:"topic"`
	Cron  string `json:"cron"`
	Zone  string `json:"zone"`
}

// due is the payload of a timer. It is stored, so later versions must read it.
type due struct {
	Schedule scheduleID `json:"schedule"`
	At       time.Time  `json:"at"`
	// Forwarded is set by a replica that lacks the schedule. During a deploy, another may have it.
	Forwarded bool `json:"forwarded,omitzero"`
}

func dueTopic(module string) bus.Topic[due] {
	return bus.NewTopic[due](module + ".due").KeyedBy(func(d due) string { return d.Schedule.Topic })
}

// schedule is a Schedule without mistakes.
type schedule struct {
	calendar
	topic bus.Topic[Tick]
}

func parseAll(schedules []Schedule) (map[scheduleID]schedule, error) {
	parsed := map[scheduleID]schedule{}
	var mistakes []error
	for _, s := range schedules {
		id := scheduleID{Topic: s.Topic.Name(), Cron: strings.Join(strings.Fields(strings.ToLower(s.Cron)), " "), Zone: strings.TrimSpace(s.Zone)}
		times, err := parseCalendar(id.Cron, s.Seconds, id.Zone)
		if err != nil {
			mistakes = append(mistakes, fmt.Errorf("buscron: the schedule %.80q of topic %q: %w", s.Cron, id.Topic, err))
		}
		parsed[id] = schedule{calendar: times, topic: s.Topic}
	}
	return parsed, errors.Join(mistakes...)
}

// scheduler is the module's service.
type scheduler struct {
	bus       *bus.Bus
	name      string
	log       *slog.Logger
	now       func() time.Time
	durable   bool
	schedules map[scheduleID]schedule
	timers    *bus.Publisher[due]
	ticks     map[scheduleID]*bus.Publisher[Tick]

	mu        sync.Mutex
	published map[scheduleID]time.Time // the latest tick from this process
}

// newScheduler needs the module to be registered.
func newScheduler(b *bus.Bus, name string, schedules map[scheduleID]schedule) (*scheduler, error) {
	observed := observe.Of(b)
	client := observed.Client(name).(*bus.Client)
	timers, err := bus.NewPublisher(client, dueTopic(name))
	if err != nil {
		return nil, err
	}
	_, durable := observed.Store.(driver.Archive)
	s := &scheduler{
		bus: b, name: name, log: observed.Log, now: observed.Now, durable: durable,
		schedules: schedules, timers: timers, ticks: map[scheduleID]*bus.Publisher[Tick]{}, published: map[scheduleID]time.Time{},
	}
	for id, each := range schedules {
		s.ticks[id], err = bus.NewPublisher(client, each.topic)
		if err != nil {
			return nil, err
		}
	}
	return s, nil
}

// start sets each schedule's next timer. One that has fallen due during a downtime has another name, and stays.
func (s *scheduler) start(ctx context.Context) error {
	if s.durable { // otherwise there are no replicas
		if err := s.listenForForwarded(ctx); err != nil {
			return err
		}
	}
	now := s.now()
	for _, id := range s.sortedIDs() {
		if err := s.setTimer(ctx, id, s.schedules[id].next(now)); err != nil {
			return fmt.Errorf("buscron: setting the timer of topic %q: %w", id.Topic, err)
		}
	}
	return nil
}

// sortedIDs makes a test on the fake bus run the same way each time.
func (s *scheduler) sortedIDs() []scheduleID {
	return slices.SortedFunc(maps.Keys(s.schedules), func(x, y scheduleID) int { return strings.Compare(x.String(), y.String()) })
}

func (id scheduleID) String() string { return id.Topic + " " + id.Cron + " " + id.Zone }

// listenForForwarded has this process hear of every timer that the one which handled it could not serve.
func (s *scheduler) listenForForwarded(ctx context.Context) error {
	client, err := s.bus.NewClient(s.name+".all", bus.ClientOptions{PerProcess: true, Retry: untilPublished()})
	if err != nil {
		return err
	}
	_, err = bus.Subscribe(ctx, client, dueTopic(s.name), s.onForwarded)
	return err
}

// onDue runs in one replica.
func (s *scheduler) onDue(ctx context.Context, e bus.Event[due]) error {
	d := e.Payload
	_, known := s.schedules[d.Schedule]
	switch {
	case d.Forwarded:
		return nil
	case known:
		return s.tick(ctx, d)
	}
	s.log.Info("a timer is due for a schedule that this process lacks; it ends here unless a running replica has it",
		"client", s.name, "topic", d.Schedule.Topic, "cron", d.Schedule.Cron, "zone", d.Schedule.Zone)
	d.Forwarded = true
	return s.timers.Publish(ctx, d)
}

// onForwarded runs in every replica. If none has the schedule, it has been changed or removed, and ends here.
func (s *scheduler) onForwarded(ctx context.Context, e bus.Event[due]) error {
	if _, known := s.schedules[e.Payload.Schedule]; !known || !e.Payload.Forwarded {
		return nil
	}
	return s.tick(ctx, e.Payload)
}

// tick publishes the schedule's latest tick, and sets the timer for the next.
func (s *scheduler) tick(ctx context.Context, d due) (err error) {
	ctx = withoutValues{ctx}
	times := s.schedules[d.Schedule]
	at := times.latest(d.At, s.now())
	next := times.next(at)
	if times.has(at) { // the zone's rules may have changed since the timer was set
		err = s.publishOnce(ctx, d.Schedule, at, next)
	}
	if err == nil {
		err = s.setTimer(ctx, d.Schedule, next)
	}
	if errors.Is(err, bus.ErrStopped) && !s.durable {
		return nil // the schedule ends with the process, and Stop would wait for its retries
	}
	return err
}

// publishOnce may be called again for a tick until the next one, which can be later than an idempotency
// key's usual window. A durable store keeps the key for that long. In memory, the scheduler remembers.
func (s *scheduler) publishOnce(ctx context.Context, id scheduleID, at, next time.Time) error {
	s.mu.Lock()
	latest := s.published[id]
	s.mu.Unlock()
	if !s.durable && !at.After(latest) {
		return nil
	}
	key := bus.IdempotencyKey("tick " + at.UTC().Format(time.RFC3339))
	driver.SetAdjustment(&key, func(extra *driver.Extra) { extra.KeepKeyTo = next })
	if err := s.ticks[id].Publish(ctx, Tick{At: at}, key); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.published[id] = at
	return nil
}

func (s *scheduler) setTimer(ctx context.Context, id scheduleID, at time.Time) error {
	timer := bus.Timer(id.String() + " " + at.UTC().Format(time.RFC3339))
	driver.SetAdjustment(&timer, func(extra *driver.Extra) { extra.Timer.Renewed = true })
	return s.timers.Publish(ctx, due{Schedule: id, At: at}, timer, bus.After(at.Sub(s.now())))
}

// withoutValues hides the handler's event and span, so that each tick
// begins a flow and a trace of its own, and not one that never ends.
type withoutValues struct{ context.Context }

func (withoutValues) Value(any) any { return nil }
