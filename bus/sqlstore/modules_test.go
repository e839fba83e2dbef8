package sqlstore_test

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func (p *process) addIdleModules(prefix string, n int) *process {
	for _, suffix := range upTo(n) {
		p.listen(prefix+suffix, prefix+suffix)
	}
	return p
}

func TestEventCostsIdleModulesNoRead(t *testing.T) {
	onBothWatched(t, func(t *testing.T, open func() *watched) {
		const idle, events = 40, 20
		db := open()
		p := boot(t, db.DB).addIdleModules("idle", idle)
		got := p.listen("c", "a")
		p.start()
		for name, publisher := range map[string]*process{"the same": p, "another": boot(t, open().DB)} {
			before := db.fetches.Load()
			for range events {
				n := len(got.all())
				publisher.publish("a", "x")
				until(t, "the event arrives", func() bool { return len(got.all()) > n })
			}
			fetches := int(db.fetches.Load() - before)
			require.GreaterOrEqual(t, fetches, events)
			// The modules' first reads may fall into this time.
			require.Less(t, fetches, 2*events+3*idle, "from %s process", name)
		}
	})
}

func TestSubscribingReadsNothingOfOtherModules(t *testing.T) {
	onBothWatched(t, func(t *testing.T, open func() *watched) {
		for _, start := range []string{"first start", "restart"} {
			db := open()
			p := boot(t, db.DB)
			rowsFor := func(prefix string) int64 {
				before := db.rows.Load()
				p.addIdleModules(prefix, 20)
				return db.rows.Load() - before
			}
			first := rowsFor("a")
			rowsFor("b")
			require.LessOrEqual(t, rowsFor("c"), first, start)
			p.stop()
		}
	})
}
