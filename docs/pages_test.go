// Package docs_test checks the manual, and runs the code that its pages show.
package docs_test

import (
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var (
	goBlock   = regexp.MustCompile("(?s)```go\r?\n(.*?)```")
	indention = regexp.MustCompile(`(?m)^[ \t]+|\r`)
)

// pagesRunAsWritten are those whose own test copies their code out of the page, and runs it.
var pagesRunAsWritten = map[string]string{
	"README.md":   "e2e/readme_test.go",
	"tutorial.md": "cmd/plugbus/internal/scaffold/tutorial_test.go",
}

// A block that stands in a Go file is compiled, and that file's tests run it.
func TestEachPagesGoCodeStandsInAGoFile(t *testing.T) {
	var sources strings.Builder
	for _, file := range append(filesEndingIn(t, ".go"), filesEndingIn(t, ".go.tmpl")...) {
		sources.WriteString(indention.ReplaceAllString(read(t, file), ""))
	}
	for _, page := range filesEndingIn(t, ".md") {
		if test, ok := pagesRunAsWritten[filepath.Base(page)]; ok {
			require.FileExists(t, filepath.Join(root, test))
			continue
		}
		for _, block := range goBlock.FindAllStringSubmatch(read(t, page), -1) {
			code := indention.ReplaceAllString(block[1], "")
			assert.True(t, strings.Contains(sources.String(), code), "%s shows code that no Go file has:\n%s", page, block[1])
		}
	}
}
