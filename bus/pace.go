package bus

import (
	"cmp"
	"sync"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

const (
	// groupGrowth is how much larger a group may be after each success.
	groupGrowth = 4
	// aloneFor is how long events run one at a time after a group has given way. It is many times what that cost.
	aloneFor = 10 * time.Second
)

// pace chooses the size of groups. After an event has failed, it starts again from one. So in
// an outage the handler is called once for each attempt, as if it took one event at a time.
type pace struct {
	mu         sync.Mutex
	limit      int // after the latest failure
	fit        int // as many as the time of a transaction allows, or zero if that is unknown
	aloneUntil time.Time
}

// paces has a client's paces: one for each batch subscription, by topic, and one for all its transactions.
type paces struct {
	mu  sync.Mutex
	all map[string]*pace
}

func (p *paces) of(s *driver.Subscription) *pace {
	var topic string
	if s.Grouping.IsBatch() {
		topic = s.Topic
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.all == nil {
		p.all = map[string]*pace{}
	}
	if p.all[topic] == nil {
		p.all[topic] = &pace{limit: maxBatchSize}
	}
	return p.all[topic]
}

// size returns the size of the next group.
func (p *pace) size(now time.Time, most int) int {
	p.mu.Lock()
	defer p.mu.Unlock()
	if now.Before(p.aloneUntil) {
		return 1
	}
	return min(p.limit, cmp.Or(p.fit, most), most)
}

func (p *pace) succeeded() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.limit = min(p.limit*groupGrowth, maxBatchSize)
}

// limitTo follows a failure. The next group would likely fail too if it were as large.
func (p *pace) limitTo(events int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.limit = min(p.limit, max(events, 1))
}

// setFit records how many events fit in a transaction's time. It allows two, so that the next group measures that again.
func (p *pace) setFit(events int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.fit = max(events, 2)
}

// runAlone begins a time without groups, and reports whether there was none already.
func (p *pace) runAlone(now time.Time) (news bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	news = !now.Before(p.aloneUntil)
	p.aloneUntil = now.Add(aloneFor)
	return news
}
