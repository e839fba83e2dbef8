package app_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/app"
	"github.com/plugbus/plugbus/internal/testenv"
)

func TestReadyzFollowsTheDatabaseAndKeepsItsErrorForTheLog(t *testing.T) {
	t.Parallel()
	s := serve(t, app.Config{DB: testenv.PostgresURL(t)}, app.ServeOptions{})
	untilReady := func() {
		require.Eventually(t, func() bool { return s.get("/readyz") == answer{http.StatusOK, `{"status":"ok"}`} }, patience, 10*time.Millisecond)
	}
	untilReady()

	_, err := s.db.Exec(`ALTER TABLE plugbus_schema RENAME TO hidden`)
	require.NoError(t, err)
	want := answer{http.StatusServiceUnavailable, `{"error":"the database failed or is out of reach; try again later"}`}
	require.Eventually(t, func() bool { return s.get("/readyz") == want }, patience, 10*time.Millisecond)
	require.NotZero(t, s.log.FilterMessageSnippet("GET /readyz: bus: not ready").Len())
	require.Equal(t, http.StatusOK, s.get("/healthz").status)

	_, err = s.db.Exec(`ALTER TABLE hidden RENAME TO plugbus_schema`)
	require.NoError(t, err)
	untilReady()
}
