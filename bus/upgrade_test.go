package bus_test

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
)

func toCents(euros int) (int, error) { return 100 * euros, nil }

func TestMistakesInUpgradesAndEncodingsFailAtStart(t *testing.T) {
	topic := bus.NewTopic[int]
	euros, cents := topic("euros"), bus.UpgradedFrom(topic("cents"), topic("euros"), toCents)
	publishes := func(name string, t bus.Topic[int]) *bus.Manifest { return bus.NewManifest(name, bus.Publishes(t)) }
	subscribes := func(name string, t bus.Topic[int]) *bus.Manifest {
		return bus.NewManifest(name, bus.Subscribes(t, (*service).on))
	}
	marshal := func(n int) ([]byte, error) { return json.Marshal(n) }
	encoded := euros.EncodedWith(marshal, func(data []byte) (n int, err error) { return n, json.Unmarshal(data, &n) })
	keyed := euros.KeyedBy(func(int) string { return "k" })

	for want, manifests := range map[string][]*bus.Manifest{
		`module "first" subscribes to "euros", and would miss the events of its upgrade "cents", which module "b" uses`: {
			subscribes("first", euros), publishes("b", cents)},
		`module "last" subscribes to "euros", and would miss the events of its upgrade "cents", which module "a" uses`: {
			publishes("a", cents), subscribes("last", euros)},
		`module "both" subscribes to "euros", and would miss`: {
			bus.NewManifest("both", bus.Subscribes(euros, (*service).on), bus.Subscribes(cents, (*service).on))},
		`module "a" subscribes to "cents", which no module publishes`: {subscribes("a", cents)},
		`topic "cents" takes the events of ["cents" "euros"] in module "a" but of ["cents"] in module "b"`: {
			publishes("a", cents), subscribes("b", topic("cents"))},
		`topic "euros" is upgraded by "cents" in module "a" but by "mills" in module "b"`: {
			publishes("a", cents), publishes("b", bus.UpgradedFrom(topic("mills"), euros, toCents))},
		`topic "euros" has the payload type int in module "a" but string in module "b"`: {
			publishes("a", cents), bus.NewManifest("b", bus.Publishes(bus.NewTopic[string]("euros")))},
		`module "a": topic "cents" upgrades two topics`:    {publishes("a", bus.UpgradedFrom(cents, topic("dollars"), toCents))},
		`topic "euros" shares the name "euros"`:            {publishes("a", bus.UpgradedFrom(euros, euros, toCents))},
		`topic "cents" shares the name "euros"`:            {publishes("a", cents.FormerlyNamed("euros"))},
		`topic "cents" has no key and upgrades "euros"`:    {publishes("a", bus.UpgradedFrom(topic("cents"), keyed, toCents))},
		`topic "cents" has a nil function in UpgradedFrom`: {publishes("a", bus.UpgradedFrom(topic("cents"), euros, nil))},
		`uses the topic "a b", which is not a valid name`:  {publishes("a", bus.UpgradedFrom(topic("cents"), topic("a b"), toCents))},
		`topic "euros" has a nil function in EncodedWith`: {
			publishes("a", bus.UpgradedFrom(topic("cents"), euros.EncodedWith(marshal, nil), toCents))},
		`topic "euros" has EncodedWith in only one of module "a" and module "b"`: {publishes("a", encoded), subscribes("b", euros)},
	} {
		require.ErrorContains(t, wire(newRig(t), manifests...), want)
	}
}

func TestSubscribersCanUpgradeBeforeThePublisher(t *testing.T) {
	euros := bus.NewTopic[int]("euros")
	cents := bus.UpgradedFrom(bus.NewTopic[int]("cents"), euros, toCents)
	require.NoError(t, wire(newRig(t),
		bus.NewManifest("till", bus.Publishes(euros)),
		bus.NewManifest("ledger", bus.Subscribes(cents, (*service).on))))
}

func TestAClientMovesToAnUpgradeByUnsubscribingFirst(t *testing.T) {
	inBubble(t, func(r *rig) {
		euros := bus.NewTopic[int]("euros")
		cents := bus.UpgradedFrom(bus.NewTopic[int]("cents"), euros, toCents)
		var got []int
		c := r.client("c", bus.ClientOptions{})
		old := r.subscribe(c, "euros", collect(&got))
		_, err := bus.Subscribe(r.ctx, c, cents, collect(&got))
		require.ErrorContains(t, err, "would miss")

		require.NoError(t, old.Unsubscribe(r.ctx))
		_, err = bus.Subscribe(r.ctx, c, cents, collect(&got))
		require.NoError(t, err)
		_, err = bus.Subscribe(r.ctx, r.client("late", bus.ClientOptions{}), euros, collect(&got))
		require.ErrorContains(t, err, `client "late" subscribes to "euros"`)
		r.publish("euros", 3)
		r.flush()
		require.Equal(t, []int{0, 100, 200}, got)
	})
}
