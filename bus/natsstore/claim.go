package natsstore

import (
	"fmt"
)

// claim is one attempt at one item, or an AtMostOnce client's shedding of one.
// Its flags need queue.mu.
type claim struct {
	*item
	lane    *lane
	attempt int

	lapsed  bool // once it was found in doubt, the attempt can neither commit nor publish
	final   bool // the stored record has passed the event, so it will not come again
	ended   bool // no handler has it any more
	counted bool // as handled, dead or dropped
}

// check fails unless the event is surely still this process's.
func (c *claim) check() error {
	q := c.lane.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	c.lapsed = c.lapsed || q.lanes[c.lane.partition] != c.lane || !q.trusted()
	if c.lapsed {
		return errClaimLost
	}
	return nil
}

// name is the same for all attempts at the item, in any process.
func (c *claim) name() string {
	return fmt.Sprint(c.lane.queue.recordID(), " ", c.subscription.ID, " ", c.lane.replays, " ", c.seq)
}

// end and makeFinal need queue.mu, and may come in either order. An event
// that has had both, and no outcome, is dropped.
func (c *claim) end() {
	c.ended = true
	c.countIfDropped()
}

func (c *claim) makeFinal() {
	c.final = true
	c.countIfDropped()
}

func (c *claim) countIfDropped() {
	if c.ended && c.final && !c.counted {
		c.counted = true
		c.lane.queue.Dropped(1)
	}
}
