package bus

import (
	"strings"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

// ID identifies an event. It is a UUID, of version 7 unless the publisher
// chose another. The zero ID means no event.
type ID [16]byte

// NewID returns a fresh ID, for use with [WithID].
func NewID() ID { return ID(driver.NewID(time.Now().UnixNano())) }

// ParseID reads what [ID.String] writes, in either case and ignoring space around it.
func ParseID(s string) (ID, error) {
	id, err := driver.ParseID(strings.TrimSpace(s))
	return ID(id), err
}

// String returns the ID in the usual form of a UUID.
func (id ID) String() string { return driver.ID(id).String() }

// IsZero reports whether id is the zero ID.
func (id ID) IsZero() bool { return id == ID{} }

// MarshalText implements [encoding.TextMarshaler].
func (id ID) MarshalText() ([]byte, error) { return []byte(id.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (id *ID) UnmarshalText(text []byte) (err error) {
	*id, err = ParseID(string(text))
	return err
}
