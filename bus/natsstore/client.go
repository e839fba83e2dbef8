package natsstore

import (
	"encoding/json"
	"maps"
	"slices"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

// redriven is the topic of the subscription through which a client gets its
// dead letters back.
const redriven = ""

// record is all that is stored about a client, as one message. Every change is
// a compare-and-set of the whole, so no two processes can own one partition.
type record struct {
	id       string // the client's first name, which its subjects keep through renames
	seq      uint64 // of the message that it was read from
	wentBack bool   // the server had lost a later version, which this process has seen

	Names         []string          `json:"names"`         // the present one last
	Made          time.Time         `json:"made,omitzero"` // tells a record that was lost and made anew
	MaxBacklog    int               `json:"maxBacklog"`
	AtMostOnce    bool              `json:"atMostOnce,omitzero"`
	Paused        bool              `json:"paused,omitzero"`
	Version       int               `json:"version"` // rises with each change that members must notice
	Replays       int               `json:"replays,omitzero"`
	Newest        checkpoint        `json:"newest,omitzero"`
	Subscriptions []subscription    `json:"subscriptions"`
	Members       map[string]member `json:"members"` // by process
	Partitions    []progress        `json:"partitions"`
	Receipts      []string          `json:"receipts,omitempty"` // of the latest writes that dropped events
}

// subscription is a client's interest in one stored topic name. One for all
// topics leaves out those that have their own, from another version of the client.
type subscription struct {
	ID     int    `json:"id"` // never reused within the client
	Topic  string `json:"topic"`
	Since  uint64 `json:"since"` // it covers the messages after this one
	Former bool   `json:"former,omitzero"`
}

// member is a running process that declares the client.
type member struct {
	Topics    []string  `json:"topics"`
	Local     bool      `json:"local,omitzero"` // it has handlers for them
	Works     bool      `json:"works,omitzero"` // and its workers run
	Heartbeat time.Time `json:"beat"`
	Seen      int       `json:"seen"` // the record's Version
}

func (m member) declares(topic string) bool {
	return topic != redriven && (slices.Contains(m.Topics, topic) || slices.Contains(m.Topics, driver.AllTopics))
}

// progress is how far a client has got in one partition.
type progress struct {
	Owner string         `json:"owner,omitzero"`
	Epoch int            `json:"epoch,omitzero"` // rises with each claim and replay
	Done  map[int]uint64 `json:"done,omitempty"` // by subscription; all up to that message is settled
	Retry retry          `json:"retry,omitzero"`
	Needs string         `json:"needs,omitzero"` // the latest topic that an owner had no handler for
}

// retry is the failed attempts at one message.
type retry struct {
	Seq      uint64    `json:"seq"`
	Attempts int       `json:"attempts"`
	At       time.Time `json:"at"`
}

func (p *progress) cursor(s subscription) uint64 {
	if done, ok := p.Done[s.ID]; ok {
		return done
	}
	return s.Since
}

// advance settles the subscriptions' messages up to seq.
func (p *progress) advance(subscriptions []subscription, seq uint64) {
	for _, s := range subscriptions {
		if seq > p.cursor(s) {
			p.setCursor(s, seq)
		}
	}
}

// catchUp settles what the other has settled.
func (p *progress) catchUp(other *progress, subscriptions []subscription) {
	for i, s := range subscriptions {
		p.advance(subscriptions[i:i+1], other.cursor(s))
	}
}

func (p *progress) setCursor(s subscription, seq uint64) {
	if p.Done == nil {
		p.Done = map[int]uint64{}
	}
	p.Done[s.ID] = seq
}

// decode fills the record from its JSON, and reports whether that was a record.
func (r *record) decode(data []byte) bool {
	return json.Unmarshal(data, r) == nil && len(r.Names) > 0 && r.Members != nil
}

// snapshot returns a copy that changes to the record do not reach.
func (r *record) snapshot() record {
	c := *r
	c.Names, c.Members, c.Receipts = slices.Clone(r.Names), maps.Clone(r.Members), slices.Clone(r.Receipts)
	c.Subscriptions, c.Partitions = slices.Clone(r.Subscriptions), slices.Clone(r.Partitions)
	for p := range c.Partitions {
		c.Partitions[p].Done = maps.Clone(c.Partitions[p].Done)
	}
	return c
}

func (r *record) name() string { return r.Names[len(r.Names)-1] }

func (r *record) subscription(topic string) (subscription, bool) {
	return subscriptionTo(topic, r.Subscriptions)
}

func subscriptionTo(topic string, among []subscription) (subscription, bool) {
	for _, s := range among {
		if s.Topic == topic {
			return s, true
		}
	}
	return subscription{}, false
}

// covering returns the subscription through which the topic's events come.
func covering(topic string, among []subscription) (subscription, bool) {
	if own, ok := subscriptionTo(topic, among); ok {
		return own, true
	}
	return subscriptionTo(driver.AllTopics, among)
}

// covers reports whether the client gets the topic's events.
func (r *record) covers(topic string) bool {
	_, ok := covering(topic, r.Subscriptions)
	return ok
}

// where returns the subscriptions that pass the test.
func (r *record) where(test func(subscription) bool) (passed []subscription) {
	for _, s := range r.Subscriptions {
		if test(s) {
			passed = append(passed, s)
		}
	}
	return passed
}

// chosen reports whether the client asked for the subscription. Every client has that for redriven events.
func (s subscription) chosen() bool { return s.Topic != redriven }

// oneTopic reports whether the subscription is for a named topic.
func (s subscription) oneTopic() bool { return s.chosen() && s.Topic != driver.AllTopics }

// subscribe adds the topic, unless it is there.
func (r *record) subscribe(topic string, since uint64, former bool) {
	if i := slices.IndexFunc(r.Subscriptions, func(s subscription) bool { return s.Topic == topic }); i >= 0 {
		r.Subscriptions[i].Former = former
		return
	}
	r.Version++
	r.Subscriptions = append(r.Subscriptions, subscription{ID: r.Version, Topic: topic, Since: since, Former: former})
}

// narrow gives the topic a subscription of its own, if it has none, which goes
// on from where the one for all topics is.
func (r *record) narrow(topic string) {
	all, covered := r.subscription(driver.AllTopics)
	if _, known := r.subscription(topic); known || !covered {
		return
	}
	r.subscribe(topic, all.Since, false)
	own, _ := r.subscription(topic)
	for i := range r.Partitions {
		p := &r.Partitions[i]
		p.setCursor(own, p.cursor(all))
	}
}

// has reports whether a subscription has that ID.
func (r *record) has(id int) bool {
	return slices.ContainsFunc(r.Subscriptions, func(s subscription) bool { return s.ID == id })
}

// unsubscribe also clears the cursors that owners have reported after an earlier removal.
func (r *record) unsubscribe(gone ...subscription) {
	if len(gone) == 0 {
		return
	}
	r.Subscriptions = slices.DeleteFunc(r.Subscriptions, func(s subscription) bool { return slices.Contains(gone, s) })
	for _, p := range r.Partitions {
		maps.DeleteFunc(p.Done, func(id int, _ uint64) bool { return !r.has(id) })
	}
}

// assignee returns the process that should own the partition. Every process
// computes the same, so none has to lead.
func (r *record) assignee(partition int) string {
	var working, able []string
	for _, process := range slices.Sorted(maps.Keys(r.Members)) {
		if m := r.Members[process]; m.Works {
			if working = append(working, process); m.declares(r.Partitions[partition].Needs) {
				able = append(able, process)
			}
		}
	}
	if len(able) == 0 {
		able = working
	}
	if len(able) == 0 {
		return ""
	}
	return able[partition%len(able)]
}
