// Package docs_test runs the code that the pages show.
package docs_test

import (
	"os"
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestEachPagesCodeIsInItsTest(t *testing.T) {
	for _, name := range []string{"handlers", "recipes", "testing"} {
		page, err := os.ReadFile(name + ".md")
		require.NoError(t, err)
		source, err := os.ReadFile(name + "_test.go")
		require.NoError(t, err)
		blocks := regexp.MustCompile("(?s)```go\r?\n(.*?)```").FindAllStringSubmatch(string(page), -1)
		require.NotEmpty(t, blocks, name)
		for _, block := range blocks {
			require.Contains(t, string(source), block[1], name)
		}
	}
}
