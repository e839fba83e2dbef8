package database_test

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/internal/shop/database"
)

func TestFileHasExactlyTheNameGiven(t *testing.T) {
	t.Chdir(t.TempDir())
	for _, name := range []string{"my shop.db", "what?mode=ro.db", "#1.db", "100%20.db", "./file:läden.db"} {
		db, closeDB, err := database.Open(t.Context(), name)
		require.NoError(t, err)
		_, err = db.Exec("CREATE TABLE a (n BIGINT)")
		require.NoError(t, err)
		require.NoError(t, closeDB())
		require.FileExists(t, name)
	}
}

func TestTemporaryDatabaseIsRemoved(t *testing.T) {
	db, closeDB, err := database.Open(t.Context(), "")
	require.NoError(t, err)
	var file string
	require.NoError(t, db.QueryRow("SELECT file FROM pragma_database_list").Scan(&file))
	require.FileExists(t, file)

	require.NoError(t, closeDB())

	require.NoDirExists(t, filepath.Dir(file))
}

func TestBadLocationSaysWhatToGiveAndHidesThePassword(t *testing.T) {
	t.Chdir(t.TempDir())
	for location, want := range map[string]string{
		":memory:":                                      "plain path",
		"file:shop.db?cache=shared":                     "plain path",
		"host=localhost password=secret":                "postgres:// URL",
		filepath.Join(t.TempDir(), "absent", "shop.db"): "a folder that exists",
		"mysql://ada:secret@localhost/shop":             "postgres:// URL",
		"postgres://ada:secret@localhost:port/shop":     "port",
	} {
		_, _, err := database.Open(t.Context(), location)
		require.ErrorContains(t, err, want)
		require.NotContains(t, err.Error(), "secret")
	}
}
