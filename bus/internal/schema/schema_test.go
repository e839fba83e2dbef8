package schema_test

import (
	"encoding/json"
	"maps"
	"math/big"
	"net/netip"
	"reflect"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus/internal/schema"
)

type (
	Base struct {
		ID     string `json:"id"`
		Hidden int    `json:"name"`
		Tie    int
	}
	Extra struct {
		Note string
		Tie  int
	}
	Tagged struct{ Inner int }
	Label  string
	node   struct {
		Next     *node  `json:"next"`
		Children []node `json:"a/b c"`
	}
	money   struct{ cents int }
	wrapped struct{}
	fragile struct{ inner *money }
)

func (m *money) MarshalJSON() ([]byte, error)  { return json.Marshal(strconv.Itoa(m.cents)) }
func (wrapped) MarshalJSON() ([]byte, error)   { return []byte(`{"v":1}`), nil }
func (f fragile) MarshalJSON() ([]byte, error) { return json.Marshal(f.inner.cents) }

type everything struct {
	Base
	*Extra
	Tagged `json:"tagged"`
	Label
	Name    string `json:"name"`
	Skipped func() `json:"-"`
	Quoted  *int64 `json:"quoted,string"`
	Bytes   []byte
	Pair    [2]uint8
	ByID    map[int]*Tagged
	ByAddr  map[netip.Addr]bool
	At      time.Time
	Addr    netip.Addr
	Raw     json.RawMessage
	Number  json.Number
	Big     *big.Int
	Money   money
	Wrapped wrapped
	Fragile *fragile
	Tree    *node
	Any     any
}

func of[T any](t testing.TB) *jsonschema.Schema {
	s, err := schema.Of(reflect.TypeFor[T]())
	require.NoError(t, err)
	return s
}

// stored returns the schema as it comes back from a file.
func stored(t testing.TB, s *jsonschema.Schema) *jsonschema.Schema {
	data, err := json.Marshal(s)
	require.NoError(t, err)
	var back jsonschema.Schema
	require.NoError(t, json.Unmarshal(data, &back))
	return &back
}

func TestSchemaFitsWhatEncodingJSONWrites(t *testing.T) {
	s := stored(t, of[everything](t))
	resolved, err := s.Resolve(nil)
	require.NoError(t, err)
	full := everything{
		Extra: &Extra{}, Quoted: new(int64(1)), Bytes: []byte("x"), ByID: map[int]*Tagged{-1: {}, 2: nil},
		ByAddr: map[netip.Addr]bool{netip.IPv6Loopback(): true}, Raw: []byte("[1]"), Number: "1.5", Big: big.NewInt(7),
		Fragile: &fragile{&money{}}, Tree: &node{Next: &node{}, Children: []node{{}}},
	}
	var decoded map[string]any
	for _, value := range []everything{{}, full} {
		data, err := json.Marshal(&value)
		require.NoError(t, err)
		require.NoError(t, json.Unmarshal(data, &decoded))
		require.NoError(t, resolved.Validate(decoded))
	}
	require.ElementsMatch(t, slices.Collect(maps.Keys(decoded)), slices.Collect(maps.Keys(s.Properties)))
	decoded["Tree"] = map[string]any{"next": 1, "a/b c": nil}
	require.Error(t, resolved.Validate(decoded))
	require.Empty(t, schema.Breaks(s, of[everything](t)))
}

func TestTypesWithoutASchemaNameTheCause(t *testing.T) {
	_, err := schema.Of(reflect.TypeFor[struct{ A []struct{ Done chan int } }]())
	require.ErrorContains(t, err, `field "A": field "Done": JSON cannot hold a chan int`)
	_, err = schema.Of(reflect.TypeFor[map[bool]int]())
	require.ErrorContains(t, err, "as keys")
	_, err = schema.Of(reflect.TypeFor[field[error]]())
	require.ErrorContains(t, err, `field "F": JSON cannot be read back into the interface error`)

	huge := reflect.TypeFor[int]()
	for range 14 {
		huge = reflect.StructOf([]reflect.StructField{{Name: "A", Type: huge}, {Name: "B", Type: huge}})
	}
	_, err = schema.Of(huge)
	require.ErrorContains(t, err, "more than 10000 fields")
}

type field[T any] struct{ F T }

func change[Was, Now any](t *testing.T, want ...string) {
	t.Helper()
	require.Equal(t, want, schema.Breaks(stored(t, of[field[Was]](t)), of[field[Now]](t)))
}

func TestBreakingChangesNameTheField(t *testing.T) {
	type (
		a       struct{ A int }
		renamed struct {
			A int `json:"a"`
		}
		quoted struct {
			A int `json:",string"`
		}
		tree struct {
			Kids []tree
			N    int
		}
		otherTree struct {
			Kids []otherTree
			N    string
		}
	)
	const narrower = `field "F" changed to a number type that cannot hold all the old values`
	change[a, struct{}](t, `field "F.A" was removed or renamed`)
	change[[]*a, []*renamed](t, `field "F[].A" was removed or renamed`)
	change[map[string]a, map[string]struct{ A string }](t, `field "F{}.A" changed from integer to string`)
	change[a, quoted](t, `field "F.A" changed from integer to quoted integer`)
	change[a, map[string]int](t, `field "F" changed from object to map of integer`)
	change[map[string]int, map[int]int](t, `field "F" changed from map of integer to integer-keyed map of integer`)
	change[[3]int, [2]int](t, `field "F" changed from 3-item array of integer to 2-item array of integer`)
	change[string, time.Time](t, `field "F" changed from string to date-time`)
	change[string, []byte](t, `field "F" changed from string to base64 or null`)
	change[int, float64](t, `field "F" changed from integer to number`)
	change[int, money](t, `field "F" changed from integer to string`)
	change[any, int](t, `field "F" changed from any to integer`)
	change[wrapped, struct{}](t, `field "F.v" was removed or renamed`)
	change[*int, int](t, `field "F" can no longer be null`)
	change[int64, int32](t, narrower)
	change[int, uint](t, narrower)
	change[uint64, int64](t, narrower)
	change[float64, float32](t, narrower)
	change[map[int64]int, map[int32]int](t, narrower)
	const parsed = `field "F" changed to a type with UnmarshalText, which may refuse the old values`
	change[string, netip.Addr](t, parsed)
	change[map[string]int, map[netip.Addr]int](t, parsed)
	change[tree, otherTree](t, `field "F.N" changed from integer to string`)
	change[struct{ Tagged }, struct {
		Tagged `json:"tagged"`
	}](t, `field "F.Inner" was removed or renamed`)
}

func TestCompatibleChangesPass(t *testing.T) {
	change[[]Tagged, []struct{ New, Inner int }](t)
	change[struct{ Inner int }, struct{ Tagged }](t)
	change[string, Label](t)
	change[int, *int](t)
	change[int32, int64](t)
	change[float32, float64](t)
	change[map[int32]int, map[int64]int](t)
	change[netip.Addr, string](t)
	change[uint32, int64](t)
}

func FuzzBreaksTakesAnyFile(f *testing.F) {
	now := of[everything](f)
	data, err := json.Marshal(now)
	require.NoError(f, err)
	f.Add(data)
	f.Add([]byte(`{"type":"object","properties":{"id":null,"Tree":{"anyOf":[null]},"Pair":{"maxItems":2}}}`))
	f.Fuzz(func(_ *testing.T, data []byte) {
		var was jsonschema.Schema
		if json.Unmarshal(data, &was) == nil {
			schema.Breaks(&was, now)
			schema.Breaks(now, &was)
		}
	})
}
