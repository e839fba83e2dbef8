package bus

import (
	"sync/atomic"
	"time"
)

// clock stamps events in half the time of time.Now, which reads both the wall
// clock and the monotonic one. This reads the wall clock only every 100 ms, so
// it takes that long to follow a change of the system's time.
type clock struct{ anchor atomic.Pointer[time.Time] }

func (c *clock) unixNano() int64 {
	if anchor := c.anchor.Load(); anchor != nil {
		if since := time.Since(*anchor); 0 <= since && since < 100*time.Millisecond {
			return anchor.UnixNano() + int64(since)
		}
	}
	now := time.Now()
	c.anchor.Store(new(now))
	return now.UnixNano()
}
