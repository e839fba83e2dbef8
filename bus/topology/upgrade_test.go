package topology_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
)

// halfUpgraded has a publisher of the second version, and a subscriber to the third.
func halfUpgraded() []*bus.Manifest {
	type euros struct{ Total float64 }
	v2 := bus.UpgradedFrom(bus.NewTopic[int]("v2"), bus.NewTopic[euros]("v1"), func(euros) (int, error) { return 0, nil })
	v3 := bus.UpgradedFrom(bus.NewTopic[string]("v3"), v2, func(int) (string, error) { return "", nil })
	return []*bus.Manifest{bus.NewManifest("till", bus.Publishes(v2)), bus.NewManifest("ledger", bus.Subscribes(v3, handle[string]))}
}

func TestTheCatalogueListsEveryVersion(t *testing.T) {
	markdown := written(t, "markdown", halfUpgraded()...)
	require.Contains(t, markdown, "- Upgraded by: `v2`\n- Publishers: none\n- Subscribers: `ledger`\n\n| Field | Type |\n|---|---|\n| `Total` | number |\n")
	require.Contains(t, markdown, "- Upgrades: `v1`\n- Upgraded by: `v3`\n- Publishers: `till`\n- Subscribers: `ledger`\n")
	require.Regexp(t, `"name": "v2",\s+"upgrades": "v1",\s+"upgradedBy": "v3"`, written(t, "json", halfUpgraded()...))
}

func TestTheDiagramLeadsAnOldTopicIntoItsUpgrade(t *testing.T) {
	require.Equal(t, `flowchart LR
    m0["ledger"]
    m1["till"]
    t0(["v2"])
    t1(["v3"])
    m1 --> t0
    t0 --> t1
    t1 --> m0
`, written(t, "mermaid", halfUpgraded()...))
}
