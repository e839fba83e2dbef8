package bus_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
)

func TestNewIDsAreDistinctVersion7UUIDs(t *testing.T) {
	seen := map[bus.ID]bool{}
	for range 1000 {
		id := bus.NewID()
		require.Regexp(t, `^[0-9a-f]{8}-[0-9a-f]{4}-7[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}$`, id.String())
		seen[id] = true
	}
	require.Len(t, seen, 1000)
}

func TestParseIDReadsAnIDAsPeoplePasteIt(t *testing.T) {
	id := bus.NewID()
	for _, text := range []string{id.String(), strings.ToUpper(id.String()), " " + id.String() + "\r\n"} {
		got, err := bus.ParseID(text)
		require.NoError(t, err)
		require.Equal(t, id, got)
	}
	_, err := bus.ParseID("93")
	require.ErrorContains(t, err, `"93" is not an event ID`)
}

func FuzzParseID(f *testing.F) {
	for _, seed := range []string{"", "019b5a3e-7c00-7a41-9f3b-5d2c8e61b0a7", "019b5a3e-7c00-7a41-9f3b-5d2c8e61b0-7", strings.Repeat("-", 36)} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		id, err := bus.ParseID(text)
		if err != nil {
			require.Zero(t, id)
			return
		}
		require.Equal(t, strings.ToLower(strings.TrimSpace(text)), id.String())
	})
}
