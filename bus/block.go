package bus

import (
	"math/bits"
	"sync/atomic"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

// block is the contexts of a worker's next 61 attempts, in one allocation. It
// stores their states, so that each context takes only 16 bytes, and Stats counts
// handled events from those states. The price is that an idle worker's last block
// keeps its handled events from the garbage collector.
type block struct {
	worker        *worker
	handledBefore uint64
	latest        atomic.Uint32 // the latest attempt's index and state; see pack
	failures      atomic.Uint64 // a bit for each attempt that failed
	attempts      [61]attempt   // which fills an allocation of 1,024 bytes
}

// needsNewBlock reports whether the event is large. Each such event begins a block, so that a worker keeps at most one.
func needsNewBlock(e *driver.Event) bool {
	const large = 4 << 10
	return e.Extra != nil && len(e.Data) > large
}

// pack puts an index and a state in one word, so that they change together.
func pack(index int, s state) uint32 { return uint32(index)<<2 | uint32(s) }

func (b *block) load() (index int, s state) {
	latest := b.latest.Load()
	return int(latest >> 2), state(latest & 3)
}

func (a *attempt) state() state {
	b := a.block
	if index, s := b.load(); a == &b.attempts[index] {
		return s
	}
	for failures := b.failures.Load(); failures != 0; failures &= failures - 1 {
		if a == &b.attempts[bits.TrailingZeros64(failures)] {
			return failed
		}
	}
	return succeeded
}

// beginStaging reports whether the attempt is running. If so it is now in the
// staging state, and cannot end without the worker's lock.
func (a *attempt) beginStaging() bool {
	b := a.block
	index, s := b.load()
	return a == &b.attempts[index] && (s == staging || b.latest.CompareAndSwap(pack(index, open), pack(index, staging)))
}

// finish sets the outcome of the latest attempt.
func (b *block) finish(outcome state) {
	index, _ := b.load()
	if outcome == failed {
		b.failures.Or(1 << index)
	}
	b.latest.Store(pack(index, outcome))
}

// progress returns how many events the worker has handled, and its running attempt or nil.
func (w *worker) progress() (handled uint64, running *attempt) {
	b := w.block.Load()
	if b == nil {
		return 0, nil
	}
	index, s := b.load()
	earlier := uint64(1)<<index - 1
	handled = b.handledBefore + uint64(bits.OnesCount64(earlier&^b.failures.Load()))
	switch s {
	case succeeded:
		handled++
	case open, staging:
		running = &b.attempts[index]
	}
	return handled, running
}
