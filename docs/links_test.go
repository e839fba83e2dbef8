package docs_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const root = ".."

var (
	fencedCode  = regexp.MustCompile("(?s)```.*?```")
	link        = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	heading     = regexp.MustCompile(`(?m)^#+ (.*?)\r?$`)
	punctuation = regexp.MustCompile(`[^\pL\pN _-]`)
	pagePath    = regexp.MustCompile(`docs/[a-z/-]+\.md`)
)

func TestEachLinkLeadsToAFileAndItsHeading(t *testing.T) {
	for _, page := range filesEndingIn(t, ".md") {
		for _, match := range link.FindAllStringSubmatch(prose(t, page), -1) {
			if strings.Contains(match[1], "://") {
				continue
			}
			path, anchor, _ := strings.Cut(match[1], "#")
			target := page
			if path != "" {
				target = filepath.Join(filepath.Dir(page), path)
			}
			_, err := os.Stat(target)
			if assert.NoError(t, err, "a link in %s", page) && anchor != "" {
				assert.True(t, anchors(t, target)[anchor], "%s links to %s, which has no such heading", page, match[1])
			}
		}
	}
}

func TestEachPageThatTheSourceNamesExists(t *testing.T) {
	for _, file := range append(filesEndingIn(t, ".go"), filesEndingIn(t, ".tmpl")...) {
		for _, page := range pagePath.FindAllString(read(t, file), -1) {
			assert.FileExists(t, filepath.Join(root, page), "named in %s", file)
		}
	}
}

func TestTheReadmeLeadsToEachPage(t *testing.T) {
	readme := read(t, filepath.Join(root, "README.md"))
	for _, file := range filesEndingIn(t, ".md") {
		if page := pagePath.FindString(filepath.ToSlash(file)); page != "" {
			assert.True(t, strings.Contains(readme, "]("+page+")"), "the README has no link to %s", page)
		}
	}
}

// anchors returns the names by which a link can point at the page's headings.
func anchors(t *testing.T, page string) map[string]bool {
	names := map[string]bool{}
	for _, match := range heading.FindAllStringSubmatch(prose(t, page), -1) {
		words := punctuation.ReplaceAllString(strings.ToLower(match[1]), "")
		names[strings.ReplaceAll(words, " ", "-")] = true
	}
	return names
}

// prose returns the page without its blocks of code.
func prose(t *testing.T, page string) string {
	return fencedCode.ReplaceAllString(read(t, page), "")
}

// filesEndingIn lists the project's own files with that suffix.
func filesEndingIn(t *testing.T, suffix string) []string {
	var files []string
	require.NoError(t, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && path != root && (strings.HasPrefix(entry.Name(), ".") || entry.Name() == "third_party"):
			return filepath.SkipDir
		case strings.HasSuffix(path, suffix):
			files = append(files, path)
		}
		return nil
	}))
	require.NotEmpty(t, files)
	return files
}

func read(t *testing.T, file string) string {
	data, err := os.ReadFile(file)
	require.NoError(t, err)
	return string(data)
}
