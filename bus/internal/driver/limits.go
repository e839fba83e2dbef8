package driver

import (
	"errors"
	"time"
)

// Limits that hold on every store. The bus checks the sizes before a store
// sees the event.
const (
	MaxName        = 64
	MaxKey         = 1 << 10   // bytes of a key, an idempotency key or a timer's name
	MaxHeaders     = 64        // headers on one event
	MaxHeaderBytes = 16 << 10  // their names and values together
	MaxPayload     = 512 << 10 // bytes of JSON, on a store that encodes
	MaxGroupBytes  = 4 << 20   // of payloads, at which a group takes no further event

	IdempotencyWindow = 24 * time.Hour
)

// Errors that stores return.
var (
	ErrFull     = errors.New("bus: backlog is full")
	ErrStopped  = errors.New("bus: stopped")
	ErrNoClient = errors.New("bus: no such client")
)

// ErrAborted is for a context that belongs to failed work.
var ErrAborted = errors.New("bus: the attempt or transaction of this context has failed")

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
