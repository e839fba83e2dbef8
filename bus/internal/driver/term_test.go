package driver_test

import (
	"strings"
	"testing"
	"unicode"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

func FuzzAKeyAndItsLastWordFindTheEvent(f *testing.F) {
	for _, seed := range []string{"93", "MugShop/93", "parcel of 93!", "é·ü", "\xff9\xff", "İ", "--", ""} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, key string) {
		e := &driver.Event{Key: key}
		require.True(t, driver.KeyTerm(key).Matches(e))
		words := strings.FieldsFunc(strings.ToLower(key), func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) })
		if len(words) > 0 {
			require.True(t, driver.KeyTerm(words[len(words)-1]).Matches(e))
		}
	})
}
