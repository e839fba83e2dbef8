package testenv

import (
	"strings"
	"sync"
)

// Log collects output that a test reads while it is still being written.
type Log struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *Log) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *Log) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

// Count returns how often the text has been written.
func (l *Log) Count(text string) int { return strings.Count(l.String(), text) }
