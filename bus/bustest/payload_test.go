package bustest_test

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/big"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/bustest"
)

const fieldWarning = "JSON leaves out"

type (
	money struct{ cents int64 }
	// field puts a value one level down.
	field[T any] struct{ F T }
	tree         struct {
		Kids  []*tree
		Price money
	}
	stamp time.Time

	named struct{ Name string }
	Left  struct{ ID, Left int }
	Right struct{ ID, Right int }
	tied  struct {
		Left
		Right
	}
	dated struct {
		time.Time
		Name string
	}
	cached struct {
		Name  string
		cache int
	}
)

// cents has both methods, on its pointer.
type cents struct{ n int64 }

func (c *cents) MarshalJSON() ([]byte, error)    { return json.Marshal(c.n) }
func (c *cents) UnmarshalJSON(data []byte) error { return json.Unmarshal(data, &c.n) }

// writeOnly and readOnly are numbers that have one of the two text methods.
type (
	writeOnly int
	readOnly  int
)

func (w writeOnly) MarshalText() ([]byte, error) { return fmt.Appendf(nil, "level %d", int(w)), nil }

func (r *readOnly) UnmarshalText(text []byte) error {
	n, err := strconv.ParseInt(string(text), 16, 0)
	*r = readOnly(n)
	return err
}

// amount is a number that has both.
type amount int

func (a amount) MarshalText() ([]byte, error) { return fmt.Appendf(nil, "%d EUR", int(a)), nil }

func (a *amount) UnmarshalText(text []byte) error {
	var n uint
	_, err := fmt.Sscanf(string(text), "%d EUR", &n)
	*a = amount(n)
	return err
}

// renamed writes its field under a name that nothing reads.
type renamed struct{ OrderID string }

func (r renamed) MarshalJSON() ([]byte, error) {
	return json.Marshal(map[string]string{"order_id": r.OrderID})
}

// totalled only adds to what JSON writes anyway.
type totalled struct{ Lines []money }

func (t totalled) MarshalJSON() ([]byte, error) {
	return json.Marshal(struct {
		Lines []money
		Count int
	}{t.Lines, len(t.Lines)})
}

// timeout is the usual way to have a field of an interface type: only reading needs help.
type timeout struct{ After fmt.Stringer }

func (t *timeout) UnmarshalJSON(data []byte) error {
	var plain struct{ After time.Duration }
	err := json.Unmarshal(data, &plain)
	t.After = plain.After
	return err
}

// invoice has methods that cover a field which JSON alone would lose.
type invoice struct{ Total money }

func (i invoice) MarshalJSON() ([]byte, error)     { return json.Marshal(i.Total.cents) }
func (i *invoice) UnmarshalJSON(data []byte) error { return json.Unmarshal(data, &i.Total.cents) }

// day writes a date that the method it got from time.Time cannot read.
type day struct{ time.Time }

func (d day) MarshalJSON() ([]byte, error) { return json.Marshal(d.Format(time.DateOnly)) }

// visit embeds time.Time, and replaces both its methods.
type visit struct {
	time.Time
	guest string
	Next  *visit // a ring of one
}

func (v visit) MarshalJSON() ([]byte, error) {
	return json.Marshal(map[string]time.Time{v.guest: v.Time})
}

func (v *visit) UnmarshalJSON(data []byte) error {
	var one map[string]time.Time
	err := json.Unmarshal(data, &one)
	for guest, at := range one {
		*v = visit{at, guest, v}
	}
	return err
}

// unset counts as zero whatever it holds.
type unset struct{ Err error }

func (*unset) IsZero() bool { return true }

var noon = time.Date(2030, 1, 2, 12, 0, 0, 0, time.UTC)

// deliver sends the payload through a new fake, and returns what arrived and the log.
func deliver[T any](t *testing.T, payload T) (arrived []T, log string, err error) {
	test := &spy{TB: t}
	fake, topic := bustest.New(test), bus.NewTopic[T]("topic")
	got := collect(t, fake, topic)
	err = errors.Join(bustest.Deliver(fake, topic, payload), bustest.Deliver(fake, topic, payload))
	return *got, test.output.String(), err
}

func refused[T any](t *testing.T, payload T, path, remedy string) {
	t.Helper()
	t.Run(fmt.Sprintf("%T", payload), func(t *testing.T) {
		arrived, _, err := deliver(t, payload)
		require.ErrorContains(t, err, "JSON would lose "+path+":")
		require.ErrorContains(t, err, remedy)
		require.Empty(t, arrived)
	})
}

func whole[T any](t *testing.T, payload T) {
	t.Helper()
	t.Run(fmt.Sprintf("%T", payload), func(t *testing.T) {
		arrived, log, err := deliver(t, payload)
		require.NoError(t, err)
		require.Equal(t, []T{payload, payload}, arrived)
		require.Empty(t, log)
	})
}

// accepted is for a payload that arrives changed. It must get one warning that names the fields, or none.
func accepted[T any](t *testing.T, payload T, fields ...string) {
	t.Helper()
	t.Run(fmt.Sprintf("%T", payload), func(t *testing.T) {
		arrived, log, err := deliver(t, payload)
		require.NoError(t, err)
		require.Len(t, arrived, 2)
		require.Equal(t, min(len(fields), 1), strings.Count(log, fieldWarning), log)
		for _, name := range fields {
			require.Contains(t, log, name)
		}
	})
}

func TestAValueInPrivateFieldsAloneIsRefusedAtAnyDepth(t *testing.T) {
	const remedy = "export it"
	price := money{1999}
	refused(t, price, "payload.cents", remedy)
	refused(t, &price, "payload.cents", remedy)
	refused(t, field[**money]{new(&price)}, "payload.F.cents", remedy)
	refused(t, []money{{}, price}, "payload[1].cents", remedy)
	refused(t, [2]money{price}, "payload[0].cents", remedy)
	refused(t, map[string][]money{"eu": {price}}, `payload["eu"][0].cents`, remedy)
	refused(t, map[int]money{7: price}, "payload[7].cents", remedy)
	refused(t, tree{Kids: []*tree{nil, {Kids: []*tree{{Price: price}}}}}, "payload.Kids[1].Kids[0].Price.cents", remedy)
	refused(t, struct {
		money
		Name string
	}{price, "x"}, "payload.money.cents", remedy)
	refused(t, &struct {
		sync.Mutex
		cents int
	}{cents: 1}, "payload.cents", remedy)
	refused(t, field[stamp]{stamp(noon)}, "payload.F.ext", "bustest_test.stamp")
	refused(t, url.URL{User: url.User("ada")}, "payload.User.username", "url.Userinfo")
	refused(t, map[string]any{"a": []any{1, price}}, `payload["a"][1].cents`, remedy)
	refused(t, any(errBoom), "payload.s", "errors.errorString")

	var count field[atomic.Int64]
	count.F.Store(1)
	refused(t, &count, "payload.F.v", "atomic.Int64")
}

func TestAValueInAnInterfaceWithMethodsIsRefused(t *testing.T) {
	const remedy = "use a concrete type"
	refused(t, field[error]{errBoom}, "payload.F", remedy)
	refused(t, []io.Reader{nil, strings.NewReader("x")}, "payload[1]", remedy)
	refused(t, fmt.Stringer(noon), "payload", remedy)
	refused(t, struct{ fmt.Stringer }{time.Hour}, "payload.Stringer", remedy)
	refused(t, field[json.Marshaler]{noon}, "payload.F", remedy)
	oneof := &commonpb.AnyValue{Value: &commonpb.AnyValue_IntValue{IntValue: 1}}
	refused(t, &commonpb.KeyValue{Value: oneof}, "payload.Value.Value", remedy)
}

func TestFieldsThatJSONCannotReachAreRefused(t *testing.T) {
	refused(t, tied{Right: Right{ID: 1}}, "payload.Right.ID", "a name of its own")
	refused(t, field[any]{tied{Left: Left{ID: 1}}}, "payload.F.Left.ID", "a name of its own")
	refused(t, struct{ *named }{&named{}}, "payload.named", "embed it by value")
	refused(t, struct {
		*named `json:"n"`
	}{&named{"x"}}, "payload.named", "embed it by value")
}

func TestMethodsThatDoNotBringTheValueBackAreRefused(t *testing.T) {
	const remedy = "MarshalJSON and UnmarshalJSON"
	refused(t, field[writeOnly]{}, "payload.F", remedy)
	refused(t, field[readOnly]{1}, "payload.F", remedy)
	refused(t, renamed{"93"}, "payload.OrderID", remedy)
	refused(t, totalled{[]money{{1999}}}, "payload.Lines[0].cents", remedy)
	refused(t, dated{noon, "x"}, "payload.Name", "embeds time.Time")
	refused(t, []any{dated{noon, "x"}}, "payload[0].Name", "embeds time.Time")
	refused(t, day{noon}, "payload", "embeds time.Time")
	refused(t, struct{ *time.Time }{&noon}, "payload", "embeds *time.Time")
	refused(t, struct {
		Price amount `json:",string"`
	}{1}, "payload", "the option string")
	refused(t, map[string]cents{"a": {1}}, `payload["a"]`, "use a pointer")
	refused(t, map[string]field[big.Int]{"a": {}}, `payload["a"].F`, "use a pointer")
	refused(t, field[any]{cents{1}}, "payload.F.n", "use a pointer")
}

func TestMapKeysThatDoNotComeBackAreRefused(t *testing.T) {
	const remedy = "MarshalText and UnmarshalText"
	refused(t, field[map[writeOnly]int]{map[writeOnly]int{1: 1}}, "payload.F", remedy)
	refused(t, map[readOnly]int{10: 1}, "payload", remedy)
	refused(t, map[*big.Int]int{big.NewInt(1): 1}, "payload", remedy)
}

func TestPayloadsThatArriveWholePassWithoutAWord(t *testing.T) {
	whole(t, struct{}{})
	whole(t, money{})
	whole(t, tree{Kids: []*tree{{}, nil}})
	whole(t, field[error]{})
	whole(t, field[stamp]{})
	whole(t, tied{Left{Left: 1}, Right{Right: 2}})
	whole(t, struct{ named }{named{"x"}})
	whole(t, struct{ *named }{})
	type marker struct{}
	type marked struct{ marker }
	whole(t, struct {
		marker
		marked
	}{marker{}, marked{marker{}}})
	whole(t, struct{ *Left }{&Left{ID: 1}})
	whole(t, struct {
		Name string
		_    int
		none struct{}
	}{Name: "x"})
	whole(t, map[string]any{"a": []any{"b", 1.5, nil}})

	whole(t, field[time.Time]{noon})
	whole(t, field[big.Int]{*big.NewInt(7)})
	whole(t, map[netip.Addr]*big.Int{netip.IPv6Loopback(): big.NewInt(7)})
	whole(t, field[json.RawMessage]{[]byte("[1]")})
	whole(t, sql.NullTime{Time: noon, Valid: true})
	whole(t, []cents{{1}})
	whole(t, map[string][]cents{"a": {{1}}})
	whole(t, invoice{money{1999}})
	whole(t, totalled{[]money{{}}})
	whole(t, timeout{time.Hour})
	whole(t, dated{Time: noon})
	whole(t, struct{ time.Time }{noon})
	whole(t, map[amount]amount{1: 2})
	whole(t, map[readOnly]int{9: 1})
	whole(t, map[writeOnly]int(nil))
	whole(t, struct {
		A writeOnly `json:",omitempty"`
		B writeOnly `json:",omitzero"`
	}{})

	ring := &visit{Time: noon, guest: "ada"}
	ring.Next = ring
	whole(t, ring)
}

func TestWhatIsLeftOutOnPurposeOrHoldsNoDataPassesWithoutAWord(t *testing.T) {
	accepted(t, struct {
		Price money `json:"-"`
		Err   error `json:"-"`
		cache int   `json:"-"`
	}{money{1}, errBoom, 1})
	accepted(t, struct {
		U unset `json:",omitzero"`
	}{unset{errBoom}})
	accepted(t, struct{ lines []int }{[]int{}})
	accepted(t, field[error]{(*url.Error)(nil)})
	accepted(t, dated{Time: time.Now()})

	locked := &struct {
		sync.Mutex
		mu   sync.RWMutex
		Name string
	}{Name: "x"}
	locked.Lock()
	defer locked.Unlock()
	locked.mu.RLock()
	defer locked.mu.RUnlock()
	accepted(t, locked)

	// An any is read as plain JSON, so only what is not written is lost.
	accepted(t, []any{writeOnly(1), readOnly(1), renamed{"93"}, field[fmt.Stringer]{time.Hour}, struct{ *named }{&named{"x"}}, day{noon}, &cents{1}})
}

func TestFieldsLeftOutBesideOthersGetOneWarning(t *testing.T) {
	accepted(t, cached{"x", 1}, "bustest_test.cached.cache", `json:\"-\"`, "topic=topic")
	accepted(t, map[string][]*cached{}, "cached.cache")
	accepted(t, []any{cached{"x", 1}, &cached{"y", 2}}, "cached.cache")
	accepted(t, struct {
		Left
		ID string
	}{Left{ID: 1}, "x"}, "Left.ID")
	accepted(t, struct {
		time.Time
		zone string
	}{noon, "CET"}, ".zone")

	for _, message := range []proto.Message{timestamppb.New(noon), &emptypb.Empty{}, &commonpb.AnyValue{}} {
		_, err := proto.Marshal(message) // fills its private fields
		require.NoError(t, err)
		accepted(t, field[any]{message}, ".sizeCache")
	}
}

func TestARefusedPayloadFailsTheHandlerThatPublishesIt(t *testing.T) {
	fake, prices := bustest.New(t), bus.NewTopic[money]("prices")
	client := newClient(t, fake, "pricing", bus.ClientOptions{})
	publisher := publisherOf(t, client, prices)
	on(t, client, numbers, func(ctx context.Context, e bus.Event[int]) error {
		return publisher.Publish(ctx, money{int64(e.Payload)})
	})
	require.ErrorContains(t, bustest.Deliver(fake, numbers, 1999), `"pricing" cannot publish to "prices": JSON would lose payload.cents`)
	require.Empty(t, bustest.Published(fake, prices))
}

func TestAPayloadThatContainsItselfIsAnError(t *testing.T) {
	ring := &tree{}
	ring.Kids = []*tree{ring}
	_, _, err := deliver(t, ring)
	require.ErrorContains(t, err, "does not encode")
}
