package bustest_test

import (
	"context"
	"database/sql"
	"errors"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/bustest"
)

// tally is a module that counts orders and ships them.
type tally struct {
	db      *sql.DB
	client  *bus.Client
	shipped *bus.Publisher[shipped]
	outside int // an effect that no rollback undoes
}

func (c *tally) count(ctx context.Context, tx *sql.Tx, e bus.Event[placed]) error {
	c.outside++
	_, err := tx.ExecContext(ctx, "UPDATE stats SET placed = placed + 1")
	return errors.Join(err, c.shipped.Publish(ctx, shipped(e.Payload)))
}

// tallying checks the count in the database, or else the one outside it.
func tallying(subscribe func(*tally) (*bus.Subscription, error), inDatabase bool) scenario {
	return func(t testing.TB) func() {
		db := openStats(t)
		fake := bustest.New(t)
		c := &tally{db: db, client: newClient(t, fake, "analytics", bus.ClientOptions{Retry: bus.Retry{Attempts: 1}})}
		var err error
		c.shipped, err = bus.NewPublisher(c.client, shippedTopic)
		require.NoError(t, err)
		_, err = subscribe(c)
		require.NoError(t, err)
		orders := []string{"1", "2", "1", "3", "2", "4", "1", "5"}
		placeOrders(t, fake, orders...)
		return func() {
			n := c.outside
			if inDatabase {
				require.NoError(t, db.QueryRow("SELECT placed FROM stats").Scan(&n))
			}
			require.Equal(t, len(orders), n)
			require.Len(t, bustest.Published(fake, shippedTopic), len(orders))
		}
	}
}

func inSharedTransactions(c *tally) (*bus.Subscription, error) {
	return bus.SubscribeTx(context.Background(), c.client, c.db, placedTopic, c.count)
}

func inBatches(transact func(context.Context, *sql.DB, func(context.Context, *sql.Tx) error) error) func(*tally) (*bus.Subscription, error) {
	return func(c *tally) (*bus.Subscription, error) {
		return bus.SubscribeBatch(context.Background(), c.client, placedTopic, func(ctx context.Context, events []bus.Event[placed]) error {
			return transact(ctx, c.db, func(ctx context.Context, tx *sql.Tx) (err error) {
				for _, e := range events {
					err = errors.Join(err, c.count(ctx, tx, e))
				}
				return err
			})
		})
	}
}

func TestChaosFindsPlantedBugsInGroupsAndReplaysThem(t *testing.T) {
	for name, c := range map[string]struct{ correct, buggy scenario }{
		"an effect outside tx": {tallying(inSharedTransactions, true), tallying(inSharedTransactions, false)},
		"a batch without Once": {tallying(inBatches(bus.Once), true), tallying(inBatches(bus.Transact), true)},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c.buggy(t)() // the ordinary fake hides the bug

			report := regexp.MustCompile(`(?s)chaos failed with seed (\d+);.*`)
			found := report.FindStringSubmatch(failureOf(t, func(t testing.TB) { bustest.Chaos(t, bustest.ChaosOptions{}, c.buggy) }))
			require.NotNil(t, found)
			t.Log(found[0])
			seed, err := strconv.Atoi(found[1])
			require.NoError(t, err)
			require.Equal(t, found[0], report.FindString(failureOf(t, func(t testing.TB) {
				bustest.Chaos(t, bustest.ChaosOptions{Seed: seed}, c.buggy)
			})))

			bustest.Chaos(t, bustest.ChaosOptions{Runs: 300}, c.correct)
		})
	}
}

func TestAGroupEndsAtFourMiB(t *testing.T) {
	fake, files := bustest.New(t), bus.NewTopic[string]("files")
	client := newClient(t, fake, "archive", bus.ClientOptions{})
	var sizes []int
	_, err := bus.SubscribeBatch(t.Context(), client, files, func(_ context.Context, events []bus.Event[string]) error {
		sizes = append(sizes, len(events))
		return nil
	})
	require.NoError(t, err)
	publisher, err := bus.NewPublisher(client, files)
	require.NoError(t, err)
	for range 20 {
		require.NoError(t, publisher.Publish(t.Context(), strings.Repeat("x", 256<<10)))
	}
	require.NoError(t, fake.Advance(0))
	require.Equal(t, []int{16, 4}, sizes)
}
