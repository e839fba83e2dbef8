package driver

import (
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"math/rand/v2"
)

// ID is a UUID.
type ID [16]byte

// NewID returns a version 7 UUID for the given moment, with 62 random bits.
func NewID(unixNano int64) ID {
	const version, variant = 0x7000, 1 << 63
	// The 12 bits after the version hold the fraction of the millisecond, so
	// that IDs made in a row mostly sort in that order.
	fraction := uint64(unixNano) % 1e6 * 4096 / 1e6
	var id ID
	binary.BigEndian.PutUint64(id[:8], uint64(unixNano)/1e6<<16|version|fraction)
	binary.BigEndian.PutUint64(id[8:], variant|rand.Uint64()>>2)
	return id
}

// String returns the ID in the 8-4-4-4-12 form, in lower case.
func (id ID) String() string {
	h := hex.EncodeToString(id[:])
	return h[:8] + "-" + h[8:12] + "-" + h[12:16] + "-" + h[16:20] + "-" + h[20:]
}

// ParseID reads the 8-4-4-4-12 form, in either case.
func ParseID(s string) (ID, error) {
	var id ID
	if len(s) == 36 && s[8] == '-' && s[13] == '-' && s[18] == '-' && s[23] == '-' {
		if _, err := hex.Decode(id[:], []byte(s[:8]+s[9:13]+s[14:18]+s[19:23]+s[24:])); err == nil {
			return id, nil
		}
	}
	return ID{}, fmt.Errorf("bus: %.64q is not an event ID; an ID is a UUID, such as 019b5a3e-7c00-7a41-9f3b-5d2c8e61b0a7", s)
}
