package driver

import (
	"errors"
	"fmt"
	"time"
)

// Limits that hold on every store. The bus checks the sizes before a store
// sees the event.
const (
	MaxName        = 64
	MaxKey         = 1 << 10   // bytes of a key or an idempotency key
	MaxHeaders     = 64        // headers on one event
	MaxHeaderBytes = 16 << 10  // their names and values together
	MaxPayload     = 512 << 10 // bytes of JSON, on a store that encodes

	FullWait          = 2 * time.Second // how long Publish waits at a full backlog
	IdempotencyWindow = 24 * time.Hour
)

// Errors that stores return.
var (
	ErrFull     = errors.New("bus: backlog is full")
	ErrStopped  = errors.New("bus: stopped")
	ErrNoClient = errors.New("bus: no such client")
)

// Full returns the ErrFull for a client with the given MaxBacklog, of which
// dead letters take up the given part.
func Full(client string, limit, dead int) error {
	remedy := "speed up its handlers or raise its MaxBacklog"
	if dead > 0 {
		remedy = fmt.Sprintf("%d are dead letters, which you can redrive or discard", dead)
	}
	return fmt.Errorf("%w: client %q is at its limit of %d events; %s", ErrFull, client, limit, remedy)
}

// HighWaterMark returns the backlog from which a client counts as near its limit.
func HighWaterMark(limit int) int { return limit - limit/5 }

// ValidName reports whether s can name a topic, a client or a header.
func ValidName(s string) bool {
	for _, c := range []byte(s) {
		letter := 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z'
		digit := '0' <= c && c <= '9'
		if !letter && !digit && c != '.' && c != '_' && c != '-' {
			return false
		}
	}
	return s != "" && len(s) <= MaxName
}
