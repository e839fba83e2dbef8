package topologytest_test

import (
	"flag"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
)

func recordBreaking(t *testing.T, dir string, modules []*bus.Manifest, topics string) *report {
	require.NoError(t, flag.Set("plugbus.breaking", topics))
	defer func() { require.NoError(t, flag.Set("plugbus.breaking", "")) }()
	return record(t, dir, modules)
}

func filesIn(t *testing.T, dir string) map[string]string {
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	files := map[string]string{}
	for _, entry := range entries {
		data, err := os.ReadFile(filepath.Join(dir, entry.Name()))
		require.NoError(t, err)
		files[entry.Name()] = string(data)
	}
	return files
}

func shopOn[T any](topic bus.Topic[T]) []*bus.Manifest {
	return []*bus.Manifest{bus.NewManifest("commerce", bus.Publishes(topic)), bus.NewManifest("shipping", bus.Subscribes(topic, handle[T]))}
}

func upgrade[New, Old any](name string, old bus.Topic[Old]) bus.Topic[New] {
	return bus.UpgradedFrom(bus.NewTopic[New](name), old, func(Old) (n New, err error) { return n, nil })
}

func TestAnUpgradePassesWhileTheOldTypeStands(t *testing.T) {
	dir, placed := recorded(t), bus.NewTopic[order]("placed")
	check(dir, shop[int]("placed")).requireOneError(t, "declare a new topic with bus.UpgradedFrom", "-plugbus.update -plugbus.breaking=placed")

	v2 := upgrade[int]("placed.v2", placed)
	subscribersFirst := []*bus.Manifest{shopOn(placed)[0], shopOn(v2)[1]}
	for _, modules := range [][]*bus.Manifest{subscribersFirst, shopOn(v2), subscribersFirst, shopOn(upgrade[string]("placed.v3", v2))} {
		require.Empty(t, check(dir, modules).errors)
		require.Empty(t, record(t, dir, modules).errors)
		require.Equal(t, &report{}, check(dir, modules))
	}

	damaged := upgrade[string]("placed.v3", upgrade[int]("placed.v2", bus.NewTopic[struct{}]("placed")))
	check(dir, shopOn(damaged)).requireOneError(t, `topic "placed" breaks`, `field "id" was removed`, "shipping")
}

func TestAnUpgradeMustStay(t *testing.T) {
	dir, placed := recorded(t), bus.NewTopic[order]("placed")
	v2 := upgrade[order]("placed.v2", placed)
	require.Empty(t, record(t, dir, shopOn(v2)).errors)
	require.Empty(t, check(dir, shopOn(upgrade[order]("ordered", placed).FormerlyNamed("placed.v2"))).errors)

	plain := bus.NewTopic[order]("placed.v2")
	for _, modules := range [][]*bus.Manifest{
		shopOn(plain),
		shopOn(plain.FormerlyNamed("placed")), // which would read old events unconverted
		append(shopOn(plain), bus.NewManifest("legacy", bus.Publishes(placed))),
	} {
		check(dir, modules).requireOneError(t, `topic "placed" breaks`, `"placed.v2" no longer upgrades it`)
	}
	check(dir, shopOn(v2)[1:]).requireOneError(t, `topic "placed.v2" breaks`, "no module publishes")
	check(dir, shopOn(upgrade[int]("placed", placed))).requireOneError(t, "give each version its own names")

	require.Empty(t, recordBreaking(t, dir, shopOn(plain), "placed").errors)
	require.Equal(t, &report{}, check(dir, shopOn(plain)))
}

func TestUpdateWritesNothingUntilEveryBreakIsNamed(t *testing.T) {
	dir := recorded(t)
	require.Empty(t, record(t, dir, append(shop[order]("placed"), shop[order]("paid")...)).errors)
	before := filesIn(t, dir)
	changed := append(shop[int]("placed"), shop[int]("harmless")...)

	record(t, dir, changed).requireOneError(t, `topic "paid" breaks`, `topic "placed" breaks`, "no file in "+dir+" was changed", "-plugbus.breaking=paid,placed")
	partly := recordBreaking(t, dir, changed, "placed")
	partly.requireOneError(t, `topic "paid" breaks`)
	require.NotContains(t, partly.errors[0], `topic "placed" breaks`)
	require.Equal(t, before, filesIn(t, dir))

	require.Empty(t, recordBreaking(t, dir, changed, "paid, placed").errors)
	require.Equal(t, &report{}, check(dir, changed))
}
