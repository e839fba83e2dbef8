package consoleapi

import "time"

// Letters answers GET api/dead. With a filter, a page that has a Next may be short, or empty.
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

// Causes answers GET api/causes.
type Causes struct {
	Causes []Cause `json:"causes"` // the largest first
	// Count is the number of letters that pass the filter, and UpTo the position of the last. Give both to a Change.
	Count int   `json:"count"`
	UpTo  int64 `json:"upTo"`
	// Covered says what was left out, in a sentence. It is empty if nothing was.
	Covered string `json:"covered,omitempty"`
	// Reading is set if time ran out before all letters were read. The next request goes on from there.
	Reading bool `json:"reading,omitempty"`
}

// Cause is a client's dead letters that have one topic, and one error but for the parts that vary.
type Cause struct {
	Client  string    `json:"client"`
	ID      string    `json:"id"` // the same in every process
	Topic   string    `json:"topic"`
	Error   string    `json:"error"`   // with … for the parts that vary
	Example string    `json:"example"` // the whole error of the newest letter
	Count   int       `json:"count"`
	First   time.Time `json:"first"` // when the oldest died
	Last    time.Time `json:"last"`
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

// Timers answers GET api/timers.
type Timers struct {
	Timers []Timer `json:"timers"` // the first 100 to fall due
	More   bool    `json:"more"`
}

// Timer is a pending timer. Its Source is the client that set it.
type Timer struct {
	Event
	Name string    `json:"name"`
	Due  time.Time `json:"due"`
}
