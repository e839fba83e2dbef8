// Package docs_test runs the code that the pages show.
package docs_test

import (
	"os"
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestEachPagesCodeIsInFilesThatTestsRun(t *testing.T) {
	read := func(name string) string {
		data, err := os.ReadFile(name)
		require.NoError(t, err)
		return string(data)
	}
	for page, source := range map[string]string{
		"handlers.md": read("handlers_test.go"),
		"payloads.md": read("payloads_test.go") + read("../examples/stacks/protobuf/topic.go"),
		"recipes.md":  read("recipes_test.go"),
		"replicas.md": read("replicas_test.go"),
		"timers.md":   read("timers_test.go"),
		"testing.md":  read("testing_test.go"),
	} {
		blocks := regexp.MustCompile("(?s)```go\r?\n(.*?)```").FindAllStringSubmatch(read(page), -1)
		require.NotEmpty(t, blocks, page)
		for _, block := range blocks {
			require.Contains(t, source, block[1], page)
		}
	}
}
