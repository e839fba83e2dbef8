package payloadjson_test

import (
	"encoding/json"
	"log/slog"
	"reflect"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus/internal/payloadjson"
)

// Tags can give two fields one name, and encoding/json then drops one or both.
func FuzzAFieldArrivesOrIsReported(f *testing.F) {
	for _, seed := range [][2]string{{"", ""}, {"x", "x"}, {"B", ""}, {"a'b", "A"}, {"-,", "-,"}, {"é,omitempty", "é,string"}, {"€", "€"}} {
		f.Add(seed[0], seed[1])
	}
	f.Fuzz(func(t *testing.T, tagA, tagB string) {
		if tagA == "-" || tagB == "-" {
			return // such a field need not arrive
		}
		payload := reflect.StructOf([]reflect.StructField{
			{Name: "A", Type: reflect.TypeFor[int](), Tag: reflect.StructTag("json:" + strconv.Quote(tagA))},
			{Name: "B", Type: reflect.TypeFor[int](), Tag: reflect.StructTag("json:" + strconv.Quote(tagB))},
		})
		sent, arrived := reflect.New(payload), reflect.New(payload)
		sent.Elem().Field(0).SetInt(1)
		sent.Elem().Field(1).SetInt(2)
		plain, err := json.Marshal(sent.Interface())
		require.NoError(t, err)
		require.NoError(t, json.Unmarshal(plain, arrived.Interface()))

		var log warnings
		_, err = payloadjson.NewEncoder(slog.New(slog.NewTextHandler(&log, nil))).For("a", payload)(sent.Interface())
		require.Equal(t, !sent.Elem().Equal(arrived.Elem()), err != nil || log > 0, "JSON has %s", plain)
	})
}

// warnings counts the lines of a log.
type warnings int

func (w *warnings) Write(line []byte) (int, error) { *w++; return len(line), nil }
