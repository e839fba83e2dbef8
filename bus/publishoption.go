package bus

import (
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

// PublishOption changes one event.
type PublishOption struct {
	publishHandle //nolint:unused // read through driver.AdjustmentOf
	apply         func(*publishSettings)
}

type publishSettings struct {
	driver.Extra
	id    ID
	delay time.Duration
}

// WithHeader adds a header, which handlers read with [Event.Header]. Its name
// follows the rule for topics, and its value is UTF-8. An event has at most 64
// headers, of 16 KiB together. Follow-on events do not inherit them.
func WithHeader(name, value string) PublishOption {
	return PublishOption{apply: func(s *publishSettings) { setHeader(&s.Extra, name, value) }}
}

// WithID sets the event's ID, unless id is zero. Events with one ID are all
// delivered, but count as one for [Once], if the first of them had this option
// too. To have a repeat left out, use [IdempotencyKey].
func WithID(id ID) PublishOption {
	return PublishOption{apply: func(s *publishSettings) { s.id, s.ChosenID = id, !id.IsZero() }}
}

// IdempotencyKey makes Publish safe to repeat: for 24 hours, further events on
// the topic with this key are accepted and not delivered. Memory remembers the
// newest 1<<20 keys at most. A key has up to 1,024 bytes; an empty one has no effect.
func IdempotencyKey(key string) PublishOption {
	return PublishOption{apply: func(s *publishSettings) { s.IdempotencyKey = key }}
}

// After holds the event back until the delay has passed, counted from Publish.
// It then joins the end of its subscribers' queues. See [Bus.Stop] for events
// that are not due by then. A chain of handlers with such a step is not taken for a loop.
func After(delay time.Duration) PublishOption {
	return PublishOption{apply: func(s *publishSettings) { s.delay = delay }}
}

// Timer names an event that [After] holds back. It replaces the topic's pending event of
// that name, if there is one, and [Publisher.Cancel] removes it. Without a positive delay
// it falls due at once. A name has 1 to 1,024 bytes, and is shared by all versions of the topic.
//
// A timer takes no room in its subscribers' backlogs until it falls due.
func Timer(name string) PublishOption {
	return PublishOption{apply: func(s *publishSettings) { s.Timer = &driver.Timer{Name: name} }}
}

// applyOptions returns the chosen ID, if any, and the event's extra part.
func applyOptions(options []PublishOption, now time.Time) (ID, *driver.Extra) {
	var s publishSettings
	for _, option := range options {
		if option.apply != nil {
			option.apply(&s)
		}
		if adjust := driver.AdjustmentOf(&option); adjust != nil {
			adjust(&s.Extra)
		}
	}
	if s.delay > 0 || s.Timer != nil {
		s.Due = now.Add(max(s.delay, 0))
	}
	return s.id, &s.Extra
}
