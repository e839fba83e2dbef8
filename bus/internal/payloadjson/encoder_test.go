package payloadjson_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/plugbus/plugbus/bus/internal/payloadjson"
	"github.com/plugbus/plugbus/internal/testenv"
)

type money struct{ cents int }

func newEncoder() (*payloadjson.Encoder, *testenv.Log) {
	log := new(testenv.Log)
	return payloadjson.NewEncoder(slog.New(slog.NewTextHandler(log, nil))), log
}

// drawType returns a type of some depth. Few names and a pool of embedded structs make fields collide.
func drawType(t *rapid.T, depth int, structs *[]reflect.Type) reflect.Type {
	if depth == 0 {
		return rapid.SampledFrom([]reflect.Type{
			reflect.TypeFor[int](), reflect.TypeFor[int](), reflect.TypeFor[time.Time](), reflect.TypeFor[money](), reflect.TypeFor[error](),
		}).Draw(t, "leaf")
	}
	switch rapid.IntRange(0, 5).Draw(t, "kind") {
	case 0:
		return drawType(t, 0, structs)
	case 1:
		return reflect.SliceOf(drawType(t, depth-1, structs))
	case 2:
		return reflect.MapOf(reflect.TypeFor[string](), drawType(t, depth-1, structs))
	}
	return drawStruct(t, depth, structs)
}

func drawStruct(t *rapid.T, depth int, structs *[]reflect.Type) reflect.Type {
	if len(*structs) > 0 && rapid.Bool().Draw(t, "again") {
		return rapid.SampledFrom(*structs).Draw(t, "struct")
	}
	var fields []reflect.StructField
	for _, name := range rapid.Permutation([]string{"A", "B", "C"}).Draw(t, "names")[:rapid.IntRange(1, 3).Draw(t, "fields")] {
		tag := rapid.SampledFrom([]string{"", "", "", "", "A", "b", ",omitempty", "B,omitzero", "not'valid", "-,"}).Draw(t, "tag")
		f := reflect.StructField{Name: name, Tag: reflect.StructTag(fmt.Sprintf("json:%q", tag))}
		f.Anonymous = depth > 1 && rapid.Bool().Draw(t, "embedded")
		if f.Anonymous {
			f.Type = drawStruct(t, depth-1, structs)
		} else {
			f.Type = drawType(t, depth-1, structs)
		}
		if f.Type.Kind() == reflect.Struct && rapid.Bool().Draw(t, "pointer") {
			f.Type = reflect.PointerTo(f.Type)
		}
		fields = append(fields, f)
	}
	*structs = append(*structs, reflect.StructOf(fields))
	return reflect.StructOf(fields)
}

// fill puts data in one place within v, so that nothing else can be blamed for a loss.
func fill(t *rapid.T, v reflect.Value) {
	for _, leaf := range []any{7, time.Unix(7, 0).UTC(), money{7}, errors.New("seven")} {
		if reflect.TypeOf(leaf).AssignableTo(v.Type()) {
			v.Set(reflect.ValueOf(leaf))
			return
		}
	}
	switch v.Kind() {
	case reflect.Struct:
		fill(t, v.Field(rapid.IntRange(0, v.NumField()-1).Draw(t, "field")))
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fill(t, v.Elem())
	case reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 2, 2))
		fill(t, v.Index(1))
	case reflect.Map:
		elem := reflect.New(v.Type().Elem()).Elem()
		fill(t, elem)
		v.Set(reflect.MakeMap(v.Type()))
		v.SetMapIndex(reflect.ValueOf("k"), elem)
	}
}

func TestOnlyWhatJSONLosesIsRefusedAndNothingIsLostInSilence(t *testing.T) {
	payloads := rapid.Custom(func(t *rapid.T) reflect.Value {
		sent := reflect.New(drawStruct(t, 4, new([]reflect.Type)))
		fill(t, sent.Elem())
		return sent
	})
	outcomes := map[string]int{}
	for seed := range 3000 {
		sent := payloads.Example(seed)
		typ := sent.Type().Elem()
		data, err := json.Marshal(sent.Interface())
		require.NoError(t, err)
		back := reflect.New(typ).Interface()
		whole := json.Unmarshal(data, back) == nil && reflect.DeepEqual(sent.Interface(), back)

		encoder, log := newEncoder()
		_, refusal := encoder.For("topic", typ)(sent.Interface())
		switch {
		case whole:
			require.NoError(t, refusal, "seed %d: %s from %v", seed, data, typ)
			outcomes["whole"]++
		case refusal != nil:
			outcomes["refused"]++
		default:
			require.NotEmpty(t, log.String(), "seed %d: %s from %v", seed, data, typ)
			outcomes["warned"]++
		}
	}
	require.Len(t, outcomes, 3)
}

func TestLookingAtAPayloadAllocatesNothing(t *testing.T) {
	type order struct {
		ID    string
		At    time.Time
		Lines []struct{ Price money }
		Err   error
		Note  any
		cache int
	}
	payload := &order{ID: "93", Lines: make([]struct{ Price money }, 100), Note: "fragile", cache: 1}
	encoder, _ := newEncoder()
	encode := encoder.For("topic", reflect.TypeFor[order]())
	plain := testing.AllocsPerRun(100, func() { _, _ = json.Marshal(payload) })
	checked := testing.AllocsPerRun(100, func() { _, _ = encode(payload) })
	require.InDelta(t, plain, checked, 10) // the race detector makes encoding/json's pool drop buffers at random
}

// counted counts the calls of its methods, of which omitzero calls IsZero whenever the field is looked at.
type counted struct{ calls *int }

func (c counted) IsZero() bool                 { *c.calls++; return false }
func (c counted) MarshalJSON() ([]byte, error) { *c.calls++; return []byte("1"), nil }
func (*counted) UnmarshalJSON([]byte) error    { return errors.New("Publish must not decode this") }

func TestATypeThatCanLoseNothingIsOnlyEncoded(t *testing.T) {
	type order struct {
		Lines []order
		C     counted `json:",omitzero"`
		cache int
	}
	calls := 0
	encoder, _ := newEncoder()
	_, err := encoder.For("topic", reflect.TypeFor[order]())(&order{C: counted{&calls}, cache: 1})
	require.NoError(t, err)
	require.Equal(t, 2, calls)
}

func TestPublishersThatMeetATypeTogetherGiveOneWarning(t *testing.T) {
	type cached struct{ Name, cache string }
	encoder, log := newEncoder()
	var publishers sync.WaitGroup
	for range 8 {
		publishers.Go(func() {
			_, err := encoder.For("topic", reflect.TypeFor[[]any]())(&[]any{cached{"a", "b"}, money{1}})
			assert.ErrorContains(t, err, "payload[1].cents")
		})
	}
	publishers.Wait()
	require.Equal(t, 1, log.Count("cached.cache"))
}
