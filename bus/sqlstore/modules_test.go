package sqlstore_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/internal/testenv"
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

func TestStartOfManyModulesTakesFewConnections(t *testing.T) {
	t.Parallel()
	const modules = 60
	db := watch(t, "pgx", testenv.PostgresURL(t))
	p := boot(t, db.DB).addIdleModules("idle", modules)
	db.answered.Store(new(func(string) { assert.Less(t, db.Stats().InUse, modules/2) }))
	p.start()
	until(t, "each has read its queue", func() bool { return db.fetches.Load() >= modules })
}
