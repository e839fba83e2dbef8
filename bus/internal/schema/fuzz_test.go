package schema_test

import (
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus/internal/schema"
)

func FuzzPropertiesAreThoseThatJSONWrites(f *testing.F) {
	for _, seed := range [][2]string{{"", "-"}, {"x", "x"}, {"B", ""}, {"-,", ",string"}, {"é,omitempty", "a/b~"}, {"a'b", "€"}} {
		f.Add(seed[0], seed[1])
	}
	f.Fuzz(func(t *testing.T, tagA, tagB string) {
		payload := reflect.StructOf([]reflect.StructField{
			{Name: "A", Type: reflect.TypeFor[int](), Tag: reflect.StructTag("json:" + strconv.Quote(tagA))},
			{Name: "B", Type: reflect.TypeFor[int](), Tag: reflect.StructTag("json:" + strconv.Quote(tagB))},
		})
		value := reflect.New(payload).Elem()
		value.Field(0).SetInt(1)
		value.Field(1).SetInt(2)
		data, err := json.Marshal(value.Interface())
		require.NoError(t, err)
		var written map[string]any
		require.NoError(t, json.Unmarshal(data, &written))

		described, err := schema.Of(payload)
		require.NoError(t, err)
		require.Equal(t, slices.Sorted(maps.Keys(written)), slices.Sorted(maps.Keys(described.Properties)))
	})
}
