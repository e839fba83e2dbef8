package sqldb

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

func FuzzASchemasNameChangesOnlyTheNames(f *testing.F) {
	for _, seed := range []string{"shop", `a"b`, `"`, `{Now}{?}{schema}@1 $1 plugbus_`, "'; --", `\`} {
		f.Add(seed)
	}
	const plain = "some_schema"
	want, err := loadDialect("postgres", plain)
	require.NoError(f, err)
	f.Fuzz(func(t *testing.T, schema string) {
		if schema == "" || strings.Contains(schema, slot) {
			return // Open takes the first for the default, and refuses the second
		}
		got, err := loadDialect("postgres", schema)
		require.NoError(t, err)
		args := Step{Numbers: []int64{1, 2, 3}, List: []int64{4}}.arguments()
		for _, query := range []Query{"DeleteEvents", "DeleteMarksOfEvents", "DeleteFatesOfEvents", "CreateSchema"} {
			renamed := strings.ReplaceAll(inline(want.fill(query), args), quoteIdentifier(plain), quoteIdentifier(schema))
			require.Equal(t, renamed, inline(got.fill(query), args))
		}
	})
}

// Lookups read only the start of an envelope.
func FuzzAHeadAgreesWithItsEnvelope(f *testing.F) {
	e := &driver.Event{Origin: &driver.Origin{Topic: "a", Source: "s"}, Key: "Shop/93", Extra: &driver.Extra{}}
	f.Add(Encode(e), uint(70))
	f.Add(Encode(e), uint(1000))
	f.Add([]byte{2}, uint(0))
	f.Fuzz(func(t *testing.T, stored []byte, length uint) {
		row := EventRow{ID: []byte("the row's own ID"), Topic: "the row's topic", Envelope: stored}
		whole, err := row.Decode()
		row.Envelope = stored[:min(length, uint(len(stored)))]
		head := row.Head()
		require.NotEmpty(t, head.Key)
		if isPlaceholder := string(head.ID[:]) == string(row.ID); err == nil && !isPlaceholder {
			require.Equal(t, []any{whole.ID, whole.Origin, whole.Key, whole.Chain}, []any{head.ID, head.Origin, head.Key, head.Chain})
		}
	})
}
