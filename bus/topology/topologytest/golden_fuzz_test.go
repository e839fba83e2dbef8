package topologytest

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus/internal/schema"
)

func FuzzAContractIsRefusedOrCanBeWrittenAgain(f *testing.F) {
	const own = `"title":"order-placed","x-plugbus":{"publishers":["a"],"subscribers":["b"]}`
	f.Add([]byte(`{"type":"object","properties":{"id":{"type":"string"}},"required":["id"],` + own + `}`))
	f.Add([]byte("\uFEFF" + `{"type":["null","array"],"items":{"$ref":"#"},` + own + `}`))
	f.Add([]byte(`{"title":"../a","x-plugbus":{}}`))
	f.Add([]byte(`true`))
	f.Fuzz(func(t *testing.T, data []byte) {
		dir := t.TempDir()
		file := filepath.Join(dir, "first"+suffix)
		require.NoError(t, os.WriteFile(file, data, 0o600))
		read, err := readContract(file)
		if err != nil || writeContracts(dir, []contract{read}, []contract{read}) != nil {
			return
		}
		files, err := os.ReadDir(dir)
		require.NoError(t, err)
		require.Len(t, files, 1)
		again, err := readContract(filepath.Join(dir, files[0].Name()))
		require.NoError(t, err)
		require.Equal(t, read.topic, again.topic)
		require.Equal(t, schema.Breaks(read.schema, read.schema), schema.Breaks(read.schema, again.schema))
	})
}
