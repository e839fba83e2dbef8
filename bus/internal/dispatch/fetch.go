package dispatch

import (
	"context"

	"github.com/plugbus/plugbus/bus/internal/notify"
)

// partition is how far one partition has been fetched.
type partition struct {
	fetchedTo int64 // the Seq of the latest message
	rewind    bool  // its messages were forgotten, and no fetch has begun since

	// inFlight has the messages that workers had when the others were forgotten.
	// The store returns these again, and they must not be queued twice.
	inFlight map[identity]bool
}

type identity struct {
	seq     int64
	version [2]int64
}

func (m *Message[R]) identity() identity { return identity{m.Seq, m.Version} }

// usage is an amount of read-ahead.
type usage struct{ messages, bytes int }

func (u usage) reaches(limit ReadAhead) bool {
	return u.messages >= limit.Messages || u.bytes >= limit.Bytes
}

// Wake tells the dispatcher that the store has more to fetch.
func (d *Dispatcher[R]) Wake() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.more = true
	d.wakeFetcher()
	d.changed.Notify()
}

// Run reads ahead until the context ends. The store runs it on a goroutine of its own.
func (d *Dispatcher[R]) Run(ctx context.Context) {
	for ctx.Err() == nil {
		if err := d.ReadAhead(ctx); err != nil {
			notify.Sleep(ctx, errorPause) // the store has logged it
			continue
		}
		d.waitForFetch(ctx)
	}
}

// waitForFetch waits until a fetch may be wanted. If only the limit is in the way, it looks for something to park.
func (d *Dispatcher[R]) waitForFetch(ctx context.Context) {
	d.mu.Lock()
	blocked := d.options.Refetch != nil && d.options.Workers > 1 && d.inReadAhead.reaches(d.options.ReadAhead)
	d.mu.Unlock()
	if !blocked {
		d.fetchNow.Wait(ctx, notify.Forever)
		return
	}
	if d.fetchNow.Wait(ctx, slowAttempt) {
		return
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.parkBehindSlowAttempts(d.options.Clock.Now())
}

// ReadAhead is one round of Run. It fetches until the store has no more, or the limit is reached.
func (d *Dispatcher[R]) ReadAhead(ctx context.Context) (err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for err == nil && d.wantsFetch() {
		// The two take turns, so that neither can starve the other.
		d.refetchedLast = len(d.toRefetch) > 0 && (!d.wantsNew() || !d.refetchedLast)
		if d.refetchedLast {
			err = d.refetch(ctx)
		} else {
			err = d.fetch(ctx)
		}
	}
	return err
}

// Add queues messages as if Fetch had returned them. It is for a store that
// cannot fetch a message twice, and so must hand it over under its own lock.
func (d *Dispatcher[R]) Add(messages ...*Message[R]) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.addAll(messages)
}

// The methods below need d.mu.

// fetch makes one call of Consumer.Fetch, during which it gives up d.mu.
func (d *Dispatcher[R]) fetch(ctx context.Context) error {
	request := d.beginFetch()
	d.fetching = true
	d.mu.Unlock()
	batch, err := d.consumer.Fetch(ctx, request)
	d.mu.Lock()
	d.fetching = false
	if err != nil {
		for _, p := range request.Rewind {
			d.partitions[p].rewind = true
		}
		d.more = true
		return err
	}
	d.more = d.more || batch.More
	d.addAll(batch.Messages)
	return nil
}

func (d *Dispatcher[R]) wakeFetcher() {
	switch {
	case !d.wantsFetch():
	case d.options.ReadAhead.OnDemand:
		d.work.Signal()
	default:
		d.fetchNow.Send()
	}
}

func (d *Dispatcher[R]) wantsFetch() bool {
	limit := d.options.ReadAhead
	switch {
	case !d.wantsNew() && len(d.toRefetch) == 0, d.fetching, d.paused, d.stopped:
		return false
	case limit.OnDemand && d.breaker.open:
		return d.ready.Len() < probeWindow
	case limit.OnDemand:
		return d.ready.Len() == 0 && d.hasFreeWorker()
	case d.tooManyWait() && !d.retryIsDue(d.options.Clock.Now()):
		return true // only a refetched retry can start, so the read-ahead would never empty by itself
	}
	return !d.inReadAhead.reaches(limit)
}

func (d *Dispatcher[R]) wantsNew() bool { return d.more && !d.tooManyWait() }

func (d *Dispatcher[R]) beginFetch() (request Request) {
	d.more = false
	for i := range d.partitions {
		p := &d.partitions[i]
		if p.rewind {
			request.Rewind = append(request.Rewind, i)
			p.rewind = false
		}
	}
	return request
}

func (d *Dispatcher[R]) addAll(messages []*Message[R]) {
	for _, m := range messages {
		d.add(m)
	}
	d.wakeWorker()
}

// add queues a fetched message, unless it is out of date or known.
func (d *Dispatcher[R]) add(m *Message[R]) {
	p := &d.partitions[m.Partition]
	if p.rewind || m.Seq <= p.fetchedTo {
		return
	}
	p.fetchedTo = m.Seq
	if p.inFlight[m.identity()] {
		return
	}
	d.prepare(m)
	d.enqueue(m)
}

// prepare takes in a message from the store.
func (d *Dispatcher[R]) prepare(m *Message[R]) {
	d.checkCrashes(m)
	d.count(m, &d.inReadAhead)
}

// count counts the message against a limit.
func (d *Dispatcher[R]) count(m *Message[R], in *usage) {
	m.countedIn = in
	in.messages++
	in.bytes += m.Size
}

// uncount undoes count, if that has been done.
func (d *Dispatcher[R]) uncount(m *Message[R]) {
	in := m.countedIn
	if in == nil {
		return
	}
	m.countedIn = nil
	in.messages--
	in.bytes -= m.Size
}
