package dispatch

import "time"

// errorPause is the wait before a fetch or an attempt is made again, when the store has failed.
const errorPause = 250 * time.Millisecond

// slowAttempt is the age from which a running attempt no longer keeps its key's other messages in a full read-ahead.
const slowAttempt = time.Second

// probeEvery is the longest that a failing probe keeps the next one back. It is about as long as
// the default policy takes to give up, so with that policy a worker has one probe at a time.
const probeEvery = 15 * time.Second

// After a crash.
const (
	// ackLag is well above the time for which a store keeps an ack in memory. A crash
	// repeats that much finished work before it comes to the attempts that it cut short.
	ackLag = 250 * time.Millisecond
	// isolationPatience is how long a suspect waits for the other attempts to end, and how long it keeps new ones back.
	isolationPatience = 5 * time.Second
	// isolationPoll is how soon a dispatcher that was kept back asks again.
	isolationPoll = 20 * time.Millisecond
	// isolationLapse is when a suspect that has stopped asking no longer keeps others back.
	isolationLapse = 250 * time.Millisecond
	// unmarkGrace is the time for removing marks when Stop has none left.
	unmarkGrace = 500 * time.Millisecond
)
