package consoleapi

import "time"

// Status answers GET api/status.
type Status struct {
	Time         time.Time         `json:"time"`
	Durable      bool              `json:"durable"`
	AllowChanges bool              `json:"allowChanges"`
	Clients      []Client          `json:"clients"`
	Published    map[string]uint64 `json:"published"` // by this process, for each topic

	// Publications has an entry for each topic of each publisher that runs in this process.
	Publications []Publication `json:"publications"`
}

// Publication is what one client has published on one topic, in this process.
type Publication struct {
	Client string  `json:"client"`
	Topic  string  `json:"topic"`
	Count  uint64  `json:"count"`
	Rate   float64 `json:"rate"` // see Client.HandledRate
}

// Client is one client's wiring and its bus.Stats.
type Client struct {
	Name       string    `json:"name"`
	Publishes  []string  `json:"publishes"`
	Subscribes []string  `json:"subscribes"`
	Problems   []Problem `json:"problems"`            // the gravest first
	Error      string    `json:"error,omitempty"`     // why it is failing: the last error of its first waiting event, or of the event that it has just dropped
	Off        bool      `json:"off"`                 // it then has no problems
	Elsewhere  bool      `json:"elsewhere"`           // it does not run in this process, so its counters and rates here say nothing
	DeadError  string    `json:"deadError,omitempty"` // the error of its newest dead letter or, while that is being looked for, of an older one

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
	Published     uint64   `json:"published"`
	Timers        int      `json:"timers"` // those that it has set, and that are pending

	// The rates are events a second in this process, over the last 10 seconds, or since it began if that is less.
	HandledRate   float64 `json:"handledRate"`
	PublishedRate float64 `json:"publishedRate"`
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
