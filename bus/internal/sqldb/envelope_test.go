package sqldb_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/sqldb"
)

func fullEvent() *driver.Event {
	return &driver.Event{
		Origin: &driver.Origin{Topic: "order-placed", Source: "commerce"},
		ID:     driver.ID{1}, Chain: &driver.Chain{Cause: driver.ID{2}, Flow: driver.ID{3}}, Key: "a\x00\xff", UnixNano: time.Unix(1_700_000_000, 123).UnixNano(),
		Extra: &driver.Extra{
			Data: []byte(`{"n":1}`), Headers: map[string]string{"a": "\x00", "b": ""},
			Due: time.Unix(20_000_000_000, 5), IdempotencyKey: "k", ChosenID: true,
		},
	}
}

func TestEnvelopeKeepsEveryField(t *testing.T) {
	got, err := sqldb.Decode(sqldb.Encode(fullEvent()))
	require.NoError(t, err)
	require.Equal(t, fullEvent(), got)
}

func TestEnvelopeCutBeforeItsPayloadIsRefused(t *testing.T) {
	stored := sqldb.Encode(fullEvent())
	for n := range len(stored) - len(fullEvent().Data) {
		_, err := sqldb.Decode(stored[:n])
		require.ErrorContains(t, err, "damaged", "cut at %d", n)
	}
}

func TestPartitionIsTheStartOfTheKeysSHA256(t *testing.T) {
	require.Equal(t, 0xba7816bf8f01cfea%64, sqldb.Partition("abc", 64))
}

func FuzzDecode(f *testing.F) {
	f.Add(sqldb.Encode(fullEvent()))
	f.Add([]byte{2})
	f.Fuzz(func(t *testing.T, stored []byte) {
		e, err := sqldb.Decode(stored)
		if err != nil {
			return
		}
		again, err := sqldb.Decode(sqldb.Encode(e))
		require.NoError(t, err)
		require.Equal(t, e, again)
	})
}
