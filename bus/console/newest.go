package console

import (
	"context"
	"sync"
	"time"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/internal/driver"
)

// newestSearchTime is how long one status may look for newer letters. The next goes on from there.
const newestSearchTime = 250 * time.Millisecond

// newestLetters finds each client's newest dead letter. A store lists only from the oldest
// on, so it remembers where that letter was, which makes it one read while nothing changes.
type newestLetters struct {
	store driver.Admin

	mu        sync.Mutex
	positions map[string]int64 // by client; replaced, never changed
}

// errors returns the letters' errors, by client. It leaves out a client whose letters
// cannot be read, since the rest of the status is of use without them.
func (n *newestLetters) errors(ctx context.Context, clients []bus.Stats) map[string]string {
	n.mu.Lock()
	known := n.positions
	n.mu.Unlock()

	texts, positions := map[string]string{}, map[string]int64{}
	deadline := time.Now().Add(newestSearchTime)
	for _, s := range clients {
		if s.Dead == 0 {
			continue
		}
		letter, found := n.find(ctx, s.Client, known[s.Client], deadline)
		if found {
			texts[s.Client], positions[s.Client] = letter.Error, letter.Position
		}
	}

	n.mu.Lock()
	defer n.mu.Unlock()
	n.positions = positions
	return texts
}

func (n *newestLetters) find(ctx context.Context, client string, known int64, deadline time.Time) (newest driver.DeadLetter, found bool) {
	read := func(from int64, limit int) []driver.DeadLetter {
		letters, _ := n.store.DeadLetters(ctx, client, max(from-1, 0), limit)
		return letters
	}
	letters := read(known, 2)
	if len(letters) == 0 && known > 0 {
		letters = read(0, 2)
	}
	if len(letters) == 0 {
		return newest, false
	}
	if len(letters) == 1 {
		return letters[0], true
	}

	// The step doubles while it finds a letter and halves when it does not, so the reads are logarithmic in number.
	newest = letters[1]
	for step := int64(1); step > 0 && time.Now().Before(deadline); {
		later := read(newest.Position+step, 1)
		if len(later) > 0 {
			newest, step = later[0], step*2
		} else {
			step /= 2
		}
	}
	return newest, true
}
