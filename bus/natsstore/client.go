package natsstore

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

// redriveTopic is the topic of a subscription that every client has. Through it
// come the events for that client alone, such as its redriven dead letters.
const redriveTopic = ""

// record is all that is stored about a client, as one message. Every change is
// a compare-and-set of the whole, so no two processes can own one partition.
type record struct {
	id       string // the client's first name, which its subjects keep through renames
	seq      uint64 // of the message that it was read from; zero if there was none
	raw      []byte // that message's data
	restored bool   // the server had lost a later version, which this process has seen

	Names         []string          `json:"names"`         // the present one last
	Made          time.Time         `json:"made,omitzero"` // differs if the record was lost and created again
	MaxBacklog    int               `json:"maxBacklog"`
	AtMostOnce    bool              `json:"atMostOnce,omitzero"`
	Paused        bool              `json:"paused,omitzero"`
	Version       int               `json:"version"`          // rises with each change that members must notice
	Replays       int               `json:"replays,omitzero"` // rises each time that cursors are moved back
	Newest        checkpoint        `json:"newest,omitzero"`
	Subscriptions subscriptionList  `json:"subscriptions"`
	Members       map[string]member `json:"members"` // by process
	Partitions    []progress        `json:"partitions"`
	Receipts      []string          `json:"receipts,omitempty"` // see drop.go
	Gaps          gaps              `json:"gaps,omitempty"`     // see off.go
	History       history           `json:"history,omitzero"`
}

// subscription is a client's interest in one stored topic name. Versions of a client may
// differ, so a subscription to all topics can stand beside ones to single topics. It then excludes those.
type subscription struct {
	ID     int    `json:"id"` // never reused within the client
	Topic  string `json:"topic"`
	Since  uint64 `json:"since"`           // it covers the messages after this one
	Former bool   `json:"former,omitzero"` // Topic is a former name of a renamed topic
	From   int    `json:"from,omitzero"`   // the ID of the subscription whose cursors it took over
}

// origin returns the record's Version when the subscription's cursors began.
func (s subscription) origin() int { return cmp.Or(s.From, s.ID) }

// explicit reports whether the client asked for the subscription, as it did for all but that to redriveTopic.
func (s subscription) explicit() bool { return s.Topic != redriveTopic }

// singleTopic reports whether the subscription is to one named topic.
func (s subscription) singleTopic() bool { return s.explicit() && s.Topic != driver.AllTopics }

type subscriptionList []subscription

// find returns the subscription with exactly that topic.
func (l subscriptionList) find(topic string) (subscription, bool) {
	for _, s := range l {
		if s.Topic == topic {
			return s, true
		}
	}
	return subscription{}, false
}

// match returns the subscription through which the topic's events come: its own, or that to all topics.
func (l subscriptionList) match(topic string) (subscription, bool) {
	if own, ok := l.find(topic); ok {
		return own, true
	}
	return l.find(driver.AllTopics)
}

// covers reports whether any subscription gets the topic's events.
func (l subscriptionList) covers(topic string) bool {
	_, ok := l.match(topic)
	return ok
}

func (l subscriptionList) hasID(id int) bool {
	return slices.ContainsFunc(l, func(s subscription) bool { return s.ID == id })
}

// where returns a copy with the subscriptions that pass the test.
func (l subscriptionList) where(test func(subscription) bool) subscriptionList {
	return slices.DeleteFunc(slices.Clone(l), func(s subscription) bool { return !test(s) })
}

// member is a running process that declares the client.
type member struct {
	Topics    []string  `json:"topics"`
	Local     bool      `json:"local,omitzero"` // it has handlers for the topics
	Works     bool      `json:"works,omitzero"` // its workers are running
	Heartbeat time.Time `json:"beat"`
	Seen      int       `json:"seen"` // the latest Version of the record that it has applied
}

func (m member) declares(topic string) bool {
	return topic != redriveTopic && (slices.Contains(m.Topics, topic) || slices.Contains(m.Topics, driver.AllTopics))
}

// handles reports whether the member has a handler for the topic.
func (m member) handles(topic string) bool { return m.Local && m.declares(topic) }

// progress is how far a client has got in one partition.
type progress struct {
	Owner string         `json:"owner,omitzero"`
	Epoch int            `json:"epoch,omitzero"` // rises with each claim, replay, RetryNow and GiveUp
	Done  map[int]uint64 `json:"done,omitempty"` // cursors by subscription ID; all up to that message is settled
	Retry retry          `json:"retry,omitzero"`
	Needs string         `json:"needs,omitzero"` // the latest topic that an owner had no handler for

	GivenUp string `json:"givenUp,omitzero"` // the ID of the latest event that an operator gave up; see keepMarksOfGivenUp

	// See crash.go.
	Mark    mark   `json:"mark,omitzero"`
	Crashed uint64 `json:"crashed,omitzero"` // the last message that an evicted owner can have had
}

// retry is the failed attempts at one message.
type retry struct {
	Seq      uint64    `json:"seq"`
	Attempts int       `json:"attempts"`
	At       time.Time `json:"at"`             // when the next is due
	Error    string    `json:"error,omitzero"` // the start of the last one
}

// isBefore reports whether there is a retry, and its message comes before the given one.
func (r retry) isBefore(seq uint64) bool { return r.Seq != 0 && r.Seq < seq }

// mark is how many crashes one message will have seen if its attempt has no outcome.
type mark struct {
	Seq     uint64 `json:"seq"`
	Crashes int    `json:"crashes"`
}

// clearAttempts forgets the failures and the mark of a message.
func (p *progress) clearAttempts(seq uint64) {
	if p.Retry.Seq == seq {
		p.Retry = retry{}
	}
	if p.Mark.Seq == seq {
		p.Mark = mark{}
	}
}

// pruneRetry forgets the failures of a message that the stream no longer has.
func (p *progress) pruneRetry(firstKept uint64) {
	if p.Retry.isBefore(firstKept) {
		p.Retry = retry{}
	}
}

func (p *progress) cursor(s subscription) uint64 {
	if done, ok := p.Done[s.ID]; ok {
		return done
	}
	return s.Since
}

func (p *progress) setCursor(s subscription, seq uint64) {
	if p.Done == nil {
		p.Done = map[int]uint64{}
	}
	p.Done[s.ID] = seq
}

// advance moves the subscriptions' cursors forward to seq.
func (p *progress) advance(seq uint64, subscriptions ...subscription) {
	for _, s := range subscriptions {
		if seq > p.cursor(s) {
			p.setCursor(s, seq)
		}
	}
}

// catchUp moves the subscriptions' cursors forward to those of other.
func (p *progress) catchUp(other *progress, subscriptions subscriptionList) {
	for _, s := range subscriptions {
		p.advance(other.cursor(s), s)
	}
}

// decode fills the record from its JSON, and reports whether that was a valid record.
func (r *record) decode(data []byte) bool {
	if json.Unmarshal(data, r) != nil {
		return false
	}
	lacksCursors := func(c change) bool { return c.Kind == ended && len(c.Cursors) != len(r.Partitions) }
	return len(r.Names) > 0 && r.Members != nil && !slices.ContainsFunc(r.History.Changes, lacksCursors)
}

// clone returns a deep copy.
func (r *record) clone() *record {
	c := *r
	c.Names, c.Members, c.Receipts = slices.Clone(r.Names), maps.Clone(r.Members), slices.Clone(r.Receipts)
	c.Subscriptions, c.Partitions = slices.Clone(r.Subscriptions), slices.Clone(r.Partitions)
	c.Gaps, c.History = slices.Clone(r.Gaps), r.History.clone()
	for p := range c.Partitions {
		c.Partitions[p].Done = maps.Clone(c.Partitions[p].Done)
	}
	return &c
}

func (r *record) name() string { return r.Names[len(r.Names)-1] }

// subscribe adds a subscription to the topic. If there is one, it only updates Former.
func (r *record) subscribe(topic string, since uint64, former bool) {
	if i := slices.IndexFunc(r.Subscriptions, func(s subscription) bool { return s.Topic == topic }); i >= 0 {
		r.Subscriptions[i].Former = former
		return
	}
	r.Version++
	r.Subscriptions = append(r.Subscriptions, subscription{ID: r.Version, Topic: topic, Since: since, Former: former})
}

// copySubscription subscribes to the topic, unless that is done already,
// and starts where the subscription source stands in the record from.
func (r *record) copySubscription(topic string, source subscription, from *record) {
	if _, exists := r.Subscriptions.find(topic); exists {
		return
	}
	r.subscribe(topic, source.Since, source.Former)
	added := &r.Subscriptions[len(r.Subscriptions)-1]
	added.From = source.origin()
	for p := range r.Partitions {
		r.Partitions[p].setCursor(*added, from.Partitions[p].cursor(source))
	}
}

// unsubscribe removes the subscriptions and their cursors. It also removes the
// cursors that reportRemoved has stored for subscriptions that ended earlier.
func (r *record) unsubscribe(gone subscriptionList) {
	if len(gone) == 0 {
		return
	}
	r.Subscriptions = slices.DeleteFunc(r.Subscriptions, func(s subscription) bool { return slices.Contains(gone, s) })
	for _, p := range r.Partitions {
		maps.DeleteFunc(p.Done, func(id int, _ uint64) bool { return !r.Subscriptions.hasID(id) })
	}
}

// rewind moves the subscriptions' cursors back, so that they go on from the message
// first. Cursors before that stay. The new epochs end every claim.
func (r *record) rewind(subscriptions subscriptionList, first uint64) {
	r.Replays++
	for i := range r.Partitions {
		p := &r.Partitions[i]
		p.Epoch++
		p.Retry, p.Mark, p.Crashed = retry{}, mark{}, 0
		for _, s := range subscriptions {
			p.setCursor(s, min(p.cursor(s), first-1))
		}
	}
}

// hasMember reports whether any member passes the test.
func (r *record) hasMember(test func(member) bool) bool {
	for _, m := range r.Members {
		if test(m) {
			return true
		}
	}
	return false
}

// assignee returns the process that should own the partition, if possible one with a handler
// for the topic that it waits at. Every process computes the same, so there is no leader.
func (r *record) assignee(partition int) string {
	var working, able []string
	for _, process := range slices.Sorted(maps.Keys(r.Members)) {
		m := r.Members[process]
		if m.Works {
			working = append(working, process)
		}
		if m.Works && m.declares(r.Partitions[partition].Needs) {
			able = append(able, process)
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
