package consoleapi

import "time"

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
	// Covered says, in a sentence or two, what was searched. It is empty if that was everything.
	Covered string `json:"covered,omitempty"`
}

// Trace is an event, and what became of it at each subscriber.
type Trace struct {
	Event
	Content
	Due        time.Time  `json:"due,omitzero"` // if it was published with a delay
	Deliveries []Delivery `json:"deliveries"`
}

// Delivery is an event's way through one client.
type Delivery struct {
	Client string `json:"client"`
	State  State  `json:"state"`

	// These go with the State, and are as current as it. An error in Attempts may be older.
	Error      string    `json:"error,omitempty"`     // why it is retrying, dead, discarded or dropped
	Stack      string    `json:"stack,omitempty"`     // in a flow only
	Spent      int       `json:"spent,omitempty"`     // attempts, if it is retrying, dead or discarded
	At         time.Time `json:"at,omitzero"`         // when the next attempt is due, or when it died, was discarded or was dropped
	RedrivenAt time.Time `json:"redrivenAt,omitzero"` // when it was last redriven, if that is known

	// Attempts is in a flow only, oldest first. It has those that this process remembers, and the one that made a dead letter.
	Attempts []Attempt `json:"attempts,omitempty"`
}

// State is how far a delivery has come.
type State string

// The states of a delivery.
const (
	Delayed       State = "delayed"
	Waiting       State = "waiting"
	Retrying      State = "retrying"
	Handled       State = "handled"
	Dead          State = "dead"
	Dropped       State = "dropped"
	Discarded     State = "discarded"
	NotSubscribed State = "not-subscribed" // the client did not subscribe when the event was released, or was switched off
	Cancelled     State = "cancelled"      // it was a timer, and was cancelled or replaced
	Unknown       State = "unknown"        // the store has no record

	// These two are for a queue in memory, of which there is only the history.
	Cleared State = "cleared" // its dead letter was redriven or discarded, and no attempt has been seen since
	Unseen  State = "unseen"  // it is neither queued nor dead, and the history does not hold its end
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
