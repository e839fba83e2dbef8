// Package consoleapi is the JSON that the console serves, and that its page and
// the plugbus command read. docs/operating.md lists the routes.
package consoleapi

import "time"

// Header is in every answer, and tells a console from any other server.
const Header = "Plugbus-Console"

// Status answers GET api/status.
type Status struct {
	Time         time.Time         `json:"time"`
	Durable      bool              `json:"durable"`
	AllowChanges bool              `json:"allowChanges"`
	Clients      []Client          `json:"clients"`
	Published    map[string]uint64 `json:"published"` // by this process, for each topic
}

// Client is one client's wiring and its bus.Stats.
type Client struct {
	Name       string    `json:"name"`
	Publishes  []string  `json:"publishes"`
	Subscribes []string  `json:"subscribes"`
	Problems   []Problem `json:"problems"`        // the gravest first
	Error      string    `json:"error,omitempty"` // why it is failing
	Off        bool      `json:"off"`             // it then has no problems

	Backlog       int      `json:"backlog"`
	OldestSeconds float64  `json:"oldestSeconds"`
	Waiting       *int     `json:"waiting,omitempty"` // nil from an older console, which does not count them
	Dead          int      `json:"dead"`
	MaxBacklog    int      `json:"maxBacklog"`
	Orphaned      []string `json:"orphaned"`
	Running       int      `json:"running"`
	Handled       uint64   `json:"handled"`
	Retried       uint64   `json:"retried"`
	Dropped       uint64   `json:"dropped"`
}

// Problem is a reason why a client needs an operator.
type Problem string

// The problems, from the gravest.
const (
	Stuck       Problem = "stuck"
	Probing     Problem = "probing"
	Failing     Problem = "failing"
	DeadLetters Problem = "dead-letters"
	Crowded     Problem = "crowded"
	Paused      Problem = "paused"
	Behind      Problem = "behind"
	Orphaned    Problem = "orphaned"
)

// Event is what the bus knows about an event, apart from its content.
type Event struct {
	ID          string    `json:"id"`
	Topic       string    `json:"topic"`
	Key         string    `json:"key"`
	Source      string    `json:"source"`
	PublishedAt time.Time `json:"publishedAt"`
	Cause       string    `json:"cause,omitempty"`
	Flow        string    `json:"flow"`
}

// Content is what an event carries.
type Content struct {
	// Payload is text, because stored bytes need not be valid JSON.
	Payload     string            `json:"payload,omitempty"`
	PayloadNote string            `json:"payloadNote,omitempty"` // why it is missing or cut short
	Headers     map[string]string `json:"headers,omitempty"`
}

// Traces answers GET api/events and GET api/flow.
type Traces struct {
	Events []Trace `json:"events"`
	More   bool    `json:"more"` // others matched too
	// Partial is set if the store holds events or dead letters that were not searched.
	Partial bool `json:"partial"`
}

// Trace is an event, and what became of it at each subscriber.
type Trace struct {
	Event
	Content
	Deliveries []Delivery `json:"deliveries"`
}

// Delivery is an event's way through one client.
type Delivery struct {
	Client   string    `json:"client"`
	State    State     `json:"state"`
	Attempts []Attempt `json:"attempts,omitempty"` // in a flow only; oldest first
}

// State is how far a delivery has come.
type State string

// The states of a delivery.
const (
	Delayed  State = "delayed"
	Waiting  State = "waiting"
	Retrying State = "retrying"
	Handled  State = "handled"
	Dead     State = "dead"
	Dropped  State = "dropped"
	Cleared  State = "cleared" // its dead letter was redriven or discarded, and no attempt has been seen since
	Unseen   State = "unseen"  // it is neither queued nor dead, and the history does not hold its end
)

// Attempt is one finished call of a handler. Its Number repeats after bus.RetryAfter.
// The outcome given-up is no call: it tells when an operator made the event a dead letter.
type Attempt struct {
	Number  int       `json:"number"`
	Start   time.Time `json:"start,omitzero"` // unknown if only a dead letter tells of it
	End     time.Time `json:"end"`
	Outcome string    `json:"outcome"` // handled, retried, dead, dropped or given-up
	Error   string    `json:"error,omitempty"`
	Stack   string    `json:"stack,omitempty"`
}

// MaxEntries is the most that a [Tail] holds. After a full one, more may be waiting.
const MaxEntries = 2_000

// Tail answers GET api/tail.
type Tail struct {
	Entries []Entry `json:"entries"` // oldest first
	Next    string  `json:"next"`    // the next request's "after"
	Missed  uint64  `json:"missed"`  // entries that left the history before they were read
}

// Entry is a publication, or an attempt if it has one.
type Entry struct {
	Event
	Client  string   `json:"client"` // who published or attempted
	Attempt *Attempt `json:"attempt,omitempty"`
}

// Letters answers GET api/dead.
type Letters struct {
	Letters []Letter `json:"letters"`        // oldest first
	Next    int64    `json:"next,omitempty"` // the next page's "after", if there is one
}

// Letter is a dead letter.
type Letter struct {
	Client string `json:"client"`
	Event
	Content
	Attempts int       `json:"attempts"`
	Error    string    `json:"error"`
	Stack    string    `json:"stack,omitempty"`
	DiedAt   time.Time `json:"diedAt"`
}

// WaitingEvents answers GET api/waiting.
type WaitingEvents struct {
	Events []WaitingEvent `json:"events"`
	Next   int64          `json:"next,omitempty"` // the next page's "after", if there is one
}

// WaitingEvent is a client's bus.WaitingEvent.
type WaitingEvent struct {
	Client      string    `json:"client"`
	ID          string    `json:"id"`
	Topic       string    `json:"topic"`
	Key         string    `json:"key"`
	Source      string    `json:"source"`
	PublishedAt time.Time `json:"publishedAt"`
	Attempts    int       `json:"attempts"`
	Error       string    `json:"error"`
	RetryAt     time.Time `json:"retryAt"`
}

// Change is the body of every POST. All but pause and resume take either IDs or All.
type Change struct {
	Client string   `json:"client"`
	IDs    []string `json:"ids,omitempty"`
	All    bool     `json:"all,omitempty"`
}

// Changed answers a POST.
type Changed struct {
	Count int `json:"count"` // the dead letters or waiting events that were acted on
}

// NoRoute begins the Error for a route that the console lacks. Its status is also that of an
// unknown client, so the command knows an older console by this text, which must not change.
const NoRoute = "the API has no route"

// Failure is the body of every answer whose status is 400 or more.
type Failure struct {
	Error string `json:"error"`
}
