package driver

import (
	"context"
	"fmt"
	"time"
)

// Admin is the operator's side of a store. It reaches every client that the
// store knows, in this process or not. For a name that is neither stored nor
// given to Store.Queue, its methods return ErrNoClient.
type Admin interface {
	Status(context.Context) ([]Status, error)
	// Timers counts the pending timers, by the client that set them.
	Timers(context.Context) map[string]int
	// NextTimers returns up to limit pending timers, in the order in which they fall due: those that the
	// source has set or, if that is empty, all. Each has its Timer, and may lack its payload and headers.
	NextTimers(ctx context.Context, source string, limit int) ([]*Event, error)
	// DeadLetters returns up to limit letters with a Position above after, in order.
	DeadLetters(ctx context.Context, client string, after int64, limit int) ([]DeadLetter, error)
	Redrive(ctx context.Context, client string, which Selection) (int, error)
	Discard(ctx context.Context, client string, which Selection) (int, error)
	// Waiting returns up to limit events with a Position above after, in order. An event
	// is waiting from its first Retry or Snooze until it leaves the queue, also while it runs again.
	Waiting(ctx context.Context, client string, after int64, limit int) ([]WaitingEvent, error)
	// RetryNow ends the wait of those waiting events, and returns how many it found.
	RetryNow(ctx context.Context, client string, ids []ID) (int, error)
	// GiveUp makes those waiting events dead letters, whose Error is GivenUp and
	// their last error, and returns how many it found. An attempt under way finishes.
	GiveUp(ctx context.Context, client string, ids []ID) (int, error)
	// Pause stops or resumes handing out events. Attempts under way finish.
	Pause(ctx context.Context, client string, paused bool) error
}

// Unsubscribed returns the error of a Redrive that had to leave a topic's dead letters.
func Unsubscribed(client, topic string) error {
	return fmt.Errorf("bus: client %q no longer subscribes to %q, so those dead letters stay; subscribe again, or discard them", client, topic)
}

// Archive is the part of a durable store that reaches beyond queued events.
type Archive interface {
	// Replay hands the client its retained events again, from the given time.
	Replay(ctx context.Context, client string, from time.Time) error
	// Forget removes the client's stored subscriptions that no code declares any
	// more, with their backlog and dead letters, and returns how many events that lost.
	Forget(ctx context.Context, client string) (int, error)
}

// Prober is a store that depends on something which can fail.
type Prober interface {
	// Ready returns nil if the store can accept events. It is cheap, and returns within about a second.
	Ready(context.Context) error
}

// Status is the state of one client's queue.
type Status struct {
	Client     string
	Backlog    int       // released, due and not settled; running events included
	Oldest     time.Time // when the oldest of those was published, or fell due
	Waiting    int       // the part of Backlog that Admin.Waiting lists
	Dead       int
	MaxBacklog int
	Paused     bool
	Off        bool     // see Client.Off
	Orphaned   []string // stored topics of this client that no code declares any more
}

// DeadLetter is an event that a client gave up on.
type DeadLetter struct {
	Event    *Event
	Position int64 // from 1, rising with each letter of the client
	Attempts int
	Error    string
	Stack    string
	DiedAt   time.Time
}

// WaitingEvent is an event that has failed, and will be tried again.
type WaitingEvent struct {
	Event    *Event
	Position int64 // from 1, and the same for as long as it waits
	Attempts int
	Error    string
	RetryAt  time.Time
}

// GivenUp begins the Error of a dead letter that Admin.GiveUp has made.
const GivenUp = "given up by an operator: "

// Selection picks dead letters. IDs that match none are ignored.
type Selection struct {
	All bool
	IDs []ID
}
