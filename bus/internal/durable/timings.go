package durable

import "time"

const (
	// warnEvery is the shortest time between two warnings with one message.
	warnEvery = 10 * time.Second
	// watchEvery is the time between checks for a failover of the database.
	watchEvery = 500 * time.Millisecond
)

// Counting timers.
const (
	// countLifePerTimer is how much longer each timer makes a large count last.
	countLifePerTimer = 10 * time.Microsecond
	// countConnectionWait is how long a count waits for a connection, which its caller may be keeping.
	countConnectionWait = 2 * time.Second
)

// Ready.
const (
	// connectionWait is how long Ready waits for a connection of a busy pool.
	connectionWait = 100 * time.Millisecond
	// answerWait is how much longer it waits for the database.
	answerWait = 800 * time.Millisecond
	// probeTimeout ends each step of a probe, which may outlast the call that began it.
	probeTimeout = 3 * time.Second
	// outageMemory is how long a statement that met an outage makes the store not ready.
	// Background work is repeated sooner, so a lasting fault is reported without a break.
	outageMemory = 2 * watchEvery
)
