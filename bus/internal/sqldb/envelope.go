package sqldb

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

const envelopeFormat = 1

// A timer's row serves either store, so these are shared. Both are part of the stored format.
const (
	// QueuePartitions is how many partitions sqlstore has.
	QueuePartitions = 64
	// ProcessLength is that of the random text which begins one of natsstore's message IDs.
	ProcessLength = 16
)

// Partition returns the key's partition, from 0 to n-1. Stored events depend on it.
func Partition(key string, n int) int {
	sum := sha256.Sum256([]byte(key))
	return int(binary.BigEndian.Uint64(sum[:]) % uint64(n))
}

// Encode returns the stored form of an event: the format's number; the ID,
// cause and flow; whether the ID was chosen; two times, each as varints of
// seconds and nanoseconds; texts after their varint lengths; and last the payload.
func Encode(e *driver.Event) []byte {
	b := make([]byte, 0, 128+len(e.Key)+len(e.Data))
	text := func(s string) { b = append(binary.AppendVarint(b, int64(len(s))), s...) }
	b = append(b, envelopeFormat)
	chain := e.Ancestry()
	b = append(append(append(b, e.ID[:]...), chain.Cause[:]...), chain.Flow[:]...)
	b = append(b, 0)
	if e.ChosenID {
		b[len(b)-1] = 1
	}
	for _, t := range [...]time.Time{e.PublishedAt(), e.Due} {
		b = binary.AppendVarint(binary.AppendVarint(b, t.Unix()), int64(t.Nanosecond()))
	}
	for _, s := range [...]string{e.Topic, e.Source, e.Key, e.IdempotencyKey} {
		text(s)
	}
	b = binary.AppendVarint(b, int64(len(e.Headers)))
	for _, name := range slices.Sorted(maps.Keys(e.Headers)) {
		text(name)
		text(e.Headers[name])
	}
	return append(b, e.Data...)
}

// Decode reads what Encode wrote. The event's Data shares its memory with stored.
func Decode(stored []byte) (*driver.Event, error) {
	r := reader{rest: stored}
	e, err := r.head()
	if err != nil {
		return nil, err
	}
	e.IdempotencyKey = r.text()
	for n := r.number(); n > 0 && !r.damaged; n-- {
		if e.Headers == nil {
			e.Headers = map[string]string{}
		}
		name := r.text()
		e.Headers[name] = r.text()
	}
	if r.damaged {
		return nil, errDamaged
	}
	e.Data = r.rest
	return e, nil
}

var errDamaged = errors.New("bus: the stored event is damaged")

// head reads an envelope up to the end of its key. The query fragment Head has enough of it for that.
func (r *reader) head() (*driver.Event, error) {
	format := r.take(1)
	if len(format) == 1 && format[0] != envelopeFormat {
		return nil, fmt.Errorf("bus: the stored event has format %d, and this program knows only %d", format[0], envelopeFormat)
	}
	all := &struct {
		event  driver.Event
		origin driver.Origin
		extra  driver.Extra
		chain  driver.Chain
	}{}
	e := &all.event
	e.Origin, e.Extra, e.Chain = &all.origin, &all.extra, &all.chain
	for _, id := range [...]*driver.ID{&e.ID, &e.Chain.Cause, &e.Chain.Flow} {
		copy(id[:], r.take(int64(len(id))))
	}
	e.ChosenID = string(r.take(1)) == "\x01"
	e.UnixNano, e.Due = r.time().UnixNano(), r.time()
	e.Topic, e.Source, e.Key = r.text(), r.text(), r.text()
	if r.damaged || e.Key == "" {
		return nil, errDamaged
	}
	return e, nil
}

// EventRow is the columns of a stored event.
type EventRow struct {
	ID, Envelope []byte
	Topic        string
}

// Decode always returns an event. With an error, that is a placeholder with the
// row's ID and topic, whose payload is the damaged envelope.
func (r EventRow) Decode() (*driver.Event, error) {
	e, err := Decode(r.Envelope)
	if err != nil {
		e = r.placeholder()
		e.Data = r.Envelope
	}
	return e, err
}

// Head returns the event without its payload and headers, from the start of its envelope. A damaged one is a placeholder.
func (r EventRow) Head() *driver.Event {
	e, err := (&reader{rest: r.Envelope}).head()
	if err != nil {
		return r.placeholder()
	}
	return e
}

func (r EventRow) placeholder() *driver.Event {
	e := &driver.Event{Origin: &driver.Origin{Topic: r.Topic}, Key: r.Topic, Extra: &driver.Extra{}}
	copy(e.ID[:], r.ID)
	return e
}

// reader reads an envelope's fields. Past its end, it returns zero values and sets damaged.
type reader struct {
	rest    []byte
	damaged bool
}

func (r *reader) take(n int64) (part []byte) {
	if n < 0 || n > int64(len(r.rest)) {
		r.damaged = true
		return nil
	}
	part, r.rest = r.rest[:n], r.rest[n:]
	return part
}

func (r *reader) number() int64 {
	n, size := binary.Varint(r.rest)
	if size <= 0 {
		r.damaged = true
		return 0
	}
	r.rest = r.rest[size:]
	return n
}

func (r *reader) text() string { return string(r.take(r.number())) }

func (r *reader) time() time.Time {
	t := time.Unix(r.number(), r.number())
	if !t.IsZero() {
		return t
	}
	return time.Time{}
}
