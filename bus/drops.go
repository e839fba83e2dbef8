package bus

import (
	"sync"
	"sync/atomic"
)

// drops counts the events that this process has dropped, for each client. A
// publisher or an operator also drops those of clients that run elsewhere.
type drops struct {
	mu       sync.Mutex // its own, as stores count under their locks
	byClient map[string]*atomic.Uint64
}

func (d *drops) of(client string) *atomic.Uint64 {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.byClient == nil {
		d.byClient = map[string]*atomic.Uint64{}
	}
	if d.byClient[client] == nil {
		d.byClient[client] = new(atomic.Uint64)
	}
	return d.byClient[client]
}

func (d *drops) add(client string, n int) {
	if n > 0 { // a misspelt name gets no counter
		d.of(client).Add(uint64(n))
	}
}
