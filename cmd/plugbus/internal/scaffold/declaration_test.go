package scaffold_test

import (
	"testing"

	"github.com/stretchr/testify/require"
)

const changedEvents = `package tillevents

import "github.com/plugbus/plugbus/bus"

var (
	EurosTopic = bus.NewTopic[float64]("euros").FormerlyNamed("takings")
	Draft      = bus.NewTopic[int]("cents")
	CentsTopic = bus.UpgradedFrom(Draft, EurosTopic, func(float64) (int, error) { return 0, nil })

	NamesTopic = bus.UpgradedFrom(bus.NewTopic[string]("names"), bus.NewTopic[int]("numbers"), func(int) (string, error) { return "", nil }).
		KeyedBy(func(name string) string { return name })

	RawTopic = bus.NewTopic[[]byte]("raw").EncodedWith(same, same)
)

func same(data []byte) ([]byte, error) { return data, nil }
`

func TestNewFindsTheNewestVersionOfATopic(t *testing.T) {
	t.Parallel()
	dir := newApp(t)
	write(t, dir, "modules/till/tillevents/events.go", changedEvents)
	write(t, dir, "modules/till/module.go", `package till

import "example.com/mine/modules/till/tillevents"

var Manifest = bus.NewManifest("till", bus.Publishes(tillevents.EurosTopic))
`)
	out := mustAdd(t, dir, "ledger", "euros,takings,cents,numbers,raw", "")
	require.Contains(t, out, `took "euros" for the topic "cents"`)
	require.NotContains(t, out, `no module publishes "cents"`)
	module := read(t, dir, "modules/ledger/module.go")
	require.Regexp(t, `(?s)tillevents.CentsTopic.*tillevents.NamesTopic.*tillevents.RawTopic`, module)
	require.NotRegexp(t, "EurosTopic|Draft", module)
}

func TestNewFindsATopicThatAHelperMakes(t *testing.T) {
	t.Parallel()
	dir := newApp(t)
	write(t, dir, "modules/till/tillevents/events.go", `package tillevents

import "github.com/plugbus/plugbus/bus"

var (
	EurosTopic  = bus.NewTopic[float64]("euros")
	CentsTopic  = bus.UpgradedFrom(encodedTopic[int]("cents", "protojson"), EurosTopic, func(float64) (int, error) { return 0, nil })
	ClosedTopic = encodedTopic[bool]("closed", "protojson").FormerlyNamed("shut")
	OpenedTopic = ownedBy("finance", bus.NewTopic[string]("opened"))
)

func ownedBy[M any](team string, topic bus.Topic[M]) bus.Topic[M] { return topic }

func encodedTopic[M any](name, encoding string) bus.Topic[M] { return bus.NewTopic[M](name) }
`)
	mustAdd(t, dir, "ledger", "euros,opened", "closed")
	module := read(t, dir, "modules/ledger/module.go")
	require.Contains(t, module, "Subscribes(tillevents.CentsTopic")
	require.Contains(t, module, "Publishes(tillevents.ClosedTopic")
}
