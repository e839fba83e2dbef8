package e2e_test

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/internal/testenv"
	"github.com/plugbus/plugbus/internal/testenv/natstest"
)

func TestRollingDeployFromTheReleaseShipsExactlyOnce(t *testing.T) {
	t.Parallel()
	for name, setUp := range map[string]func(*testing.T) (location string, flags []string){
		"SQLite": func(t *testing.T) (string, []string) { return filepath.Join(t.TempDir(), "shop.db"), nil },
		// In any schema but public, new tables would have other locks than the release takes.
		"PostgreSQL": func(t *testing.T) (string, []string) {
			location := testenv.PostgresURL(t)
			_, err := testenv.OpenPostgres(t, location).Exec(`CREATE SCHEMA shop`)
			require.NoError(t, err)
			return location + "&search_path=shop", nil
		},
		"JetStream": func(t *testing.T) (string, []string) {
			return testenv.PostgresURL(t), []string{"--nats", natstest.New(t).URL()}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			location, flags := setUp(t)
			f := startFleetOf(t, testenv.ReleasedShop, location, 2, flags...)
			for i := range f.replicas {
				f.awaitWork()
				old := f.replicas[i].Swap(testenv.Shop(t, f.flags...))
				f.awaitWork()
				require.NoError(t, old.Terminate())
			}
			f.awaitWork()
			f.requireExactlyOnce()
		})
	}
}
