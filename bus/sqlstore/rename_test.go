package sqlstore_test

import (
	"context"
	"database/sql"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
)

type module struct{ handle handler }

func (m *module) on(ctx context.Context, e event) error { return m.handle(ctx, e) }

// renamed adds a module that subscribes to the topic "a".
func (p *process) renamed(name string, h handler, formerNames ...string) *process {
	p.Helper()
	c, err := p.Register(bus.NewManifest(name, bus.FormerlyNamed(formerNames...), bus.Subscribes(topic("a"), (*module).on, bus.Optional())))
	require.NoError(p, err)
	require.NoError(p, c.Bind(&module{h}))
	return p
}

func incrementOnce(db *sql.DB) handler {
	return func(ctx context.Context, _ event) error { return bus.Once(ctx, db, increment) }
}

func TestRenameDeclaredLateStillCarriesTheBacklogAndOnceMarks(t *testing.T) {
	onBoth(t, func(t *testing.T, db *sql.DB) {
		count := counter(t, db)
		first := boot(t, db).renamed("old", incrementOnce(db)).start()
		first.publish("a", "handled")
		first.flush()
		first.stop()
		second := boot(t, db)
		second.publish("a", "before")
		second.listen("new", "a")
		second.publish("a", "after")
		second.stop()

		var got list
		p := boot(t, db).renamed("new", func(ctx context.Context, e event) error {
			got.add(e.Payload.Text)
			return bus.Once(ctx, db, increment)
		}, "old").start()
		p.flush()
		require.Equal(t, []string{"before", "after"}, got.all())
		require.Zero(t, p.stats("old"))
		require.NoError(t, p.Replay(p.ctx, "new", time.Time{}))
		p.flush()
		require.Equal(t, []int{5, 3}, []int{len(got.all()), count()})
	})
}

func TestOnceMarkOfAReplicaThatMissedTheRenameCounts(t *testing.T) {
	onBoth(t, func(t *testing.T, db *sql.DB) {
		count := counter(t, db)
		old := boot(t, db).renamed("old", incrementOnce(db)).start()
		old.publish("a", "before")
		old.flush()
		upgraded := boot(t, db).renamed("new", incrementOnce(db), "old")
		old.publish("a", "before the old replica looks at the clients again")
		old.flush()
		old.stop()

		require.NoError(t, upgraded.Replay(upgraded.ctx, "new", time.Time{}))
		upgraded.start().flush()
		require.Equal(t, 2, count())
	})
}

func TestReplicaThatStartsUnderAFormerNameSharesTheQueue(t *testing.T) {
	onBoth(t, func(t *testing.T, db *sql.DB) {
		var got list
		boot(t, db).renamed("old", got.record).stop()
		upgraded := boot(t, db).renamed("new", got.record, "old")
		upgraded.publish("a", "backlog")

		rolledBack := boot(t, db).renamed("old", got.record).start()
		rolledBack.publish("a", "once")
		rolledBack.flush()
		require.Equal(t, []string{"backlog", "once"}, got.all())
		upgraded.start().flush()
		require.Equal(t, []string{"backlog", "once"}, got.all())
		require.NoError(t, rolledBack.Pause(rolledBack.ctx, "old"))
		require.True(t, upgraded.stats("new").Paused)
	})
}

func TestFormerNameIsFreeOnceItIsNoLongerDeclared(t *testing.T) {
	onBoth(t, func(t *testing.T, db *sql.DB) {
		var first, second list
		boot(t, db).renamed("new", first.record, "old").stop()

		hasty := boot(t, db).renamed("old", second.record)
		_, err := hasty.Register(bus.NewManifest("new", bus.Subscribes(topic("a"), (*module).on, bus.Optional())))
		require.ErrorContains(t, err, "would share a queue")
		hasty.stop()

		p := boot(t, db).renamed("new", first.record).renamed("old", second.record).start()
		p.publish("a", "x")
		p.flush()
		require.Equal(t, [][]string{{"x"}, {"x"}}, [][]string{first.all(), second.all()})
	})
}

func TestEventsUnderATopicsNewNameAreSoughtAmongTheNewestMillion(t *testing.T) {
	for later, want := range map[int][]string{999_999: {"oldest", "newest"}, 1_000_000: nil} {
		t.Run(strconv.Itoa(later), func(t *testing.T) {
			onBoth(t, func(t *testing.T, db *sql.DB) {
				before := boot(t, db)
				before.listen("c", "old")
				before.publish("new", "oldest", "newest")
				until(t, "both events have left the outbox", func() bool { return number(t, db, `SELECT count(*) FROM plugbus_events`) == 2 })
				before.stop()
				// The search goes by seq, so one row can stand for all the later events.
				overriding := ""
				if strings.HasSuffix(t.Name(), "postgres") {
					overriding = "OVERRIDING SYSTEM VALUE"
				}
				execute(t, db, fmt.Sprintf(`INSERT INTO plugbus_events (seq, event_id, topic, part, dated, missed_by, envelope) %s
					SELECT seq + %d, event_id, 'other', part, dated, missed_by, envelope FROM plugbus_events ORDER BY seq DESC LIMIT 1`, overriding, later))

				var got list
				p := boot(t, db)
				c, err := p.NewClient("c", bus.ClientOptions{})
				require.NoError(t, err)
				_, err = bus.Subscribe(p.ctx, c, topic("new").FormerlyNamed("old"), got.record)
				require.NoError(t, err)
				p.start().flush()
				require.Equal(t, want, got.all())

				require.NoError(t, p.Replay(p.ctx, "c", time.Time{}))
				p.flush()
				require.Equal(t, []string{"oldest", "newest"}, got.all()[len(want):])
			})
		})
	}
}
