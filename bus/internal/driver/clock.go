package driver

import "time"

// Clock is the time that delays and retries go by. The fake bus has its own.
type Clock interface {
	Now() time.Time
	// AfterFunc calls fn after the time, with none of the caller's locks held.
	AfterFunc(d time.Duration, fn func()) (stop func() bool)
}

// RealClock is the Clock of package time.
type RealClock struct{}

// Now implements Clock.
func (RealClock) Now() time.Time { return time.Now() }

// AfterFunc implements Clock.
func (RealClock) AfterFunc(d time.Duration, fn func()) func() bool { return time.AfterFunc(d, fn).Stop }
