package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// chartFile lies beside the page.
const chartFile = "performance.svg"

// cutPage returns the page up to and including the section's opening mark, and from its closing mark on.
func cutPage(path, section string) (before, after string, err error) {
	page, err := os.ReadFile(path)
	if err != nil {
		return "", "", fmt.Errorf("%w; run this in bus/bench, or pass --page", err)
	}
	opening, closing := "<!-- bench:"+section+" -->", "<!-- /bench:"+section+" -->"
	before, rest, _ := strings.Cut(string(page), opening)
	_, after, found := strings.Cut(rest, closing)
	if !found {
		return "", "", fmt.Errorf("%s has no place for this table; add %s and %s to it", path, opening, closing)
	}
	return before + opening, closing + after, nil
}

func checkPage(path string, sections []string) error {
	for _, section := range sections {
		if _, _, err := cutPage(path, section); err != nil {
			return err
		}
	}
	return nil
}

// rewritePage replaces what stands between the section's marks, and the chart if there is one.
func rewritePage(path, section, text string, chart []byte) error {
	before, after, err := cutPage(path, section)
	if err != nil {
		return err
	}
	if chart != nil {
		if err := os.WriteFile(filepath.Join(filepath.Dir(path), chartFile), chart, 0o644); err != nil {
			return err
		}
	}
	return os.WriteFile(path, []byte(before+"\n\n"+text+"\n"+after), 0o644)
}
