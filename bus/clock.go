package bus

import (
	"sync/atomic"
	"time"
)

// clock stamps events at half the price of time.Now, which reads two clocks.
// It reads the monotonic one, and the wall clock only ten times a second, so it
// follows a step of that within 100 ms.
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
