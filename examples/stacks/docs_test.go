package stacks_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const page = "../../docs/howto/libraries.md"

func TestThePageShowsEachGlueWhole(t *testing.T) {
	blocks := codeBlocks(t)
	for _, example := range []string{"pgx", "gorm", "bun", "sqlx", "ent", "unitofwork"} {
		file := filepath.Join(example, "glue.go")
		_, afterImports, found := strings.Cut(read(t, file), "\n)\n\n")
		require.True(t, found, "%s has no imports", file)
		require.Contains(t, blocks, afterImports, "%s must have all of %s, after its imports, as one block", page, file)
	}
}

func codeBlocks(t *testing.T) (blocks []string) {
	for _, match := range regexp.MustCompile("(?s)```go\n(.*?)```").FindAllStringSubmatch(read(t, page), -1) {
		blocks = append(blocks, match[1])
	}
	require.NotEmpty(t, blocks)
	return blocks
}

func read(t *testing.T, file string) string {
	content, err := os.ReadFile(file)
	require.NoError(t, err)
	return strings.ReplaceAll(string(content), "\r\n", "\n")
}
