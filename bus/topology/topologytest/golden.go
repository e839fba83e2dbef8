package topologytest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

// A contract's file is a JSON Schema with the topic's name as its title, and
// the parties under a keyword of our own.
type contract struct {
	parties
	topic  string
	schema *jsonschema.Schema
	file   string // where it was read from

	// Only the code has these, and no file. They are as in graph.Version.
	newer     []string
	published bool
}

// parties are kept so that a topic that is gone can still name its modules.
type parties struct {
	FormerNames []string `json:"formerNames,omitempty"`
	UpgradedBy  string   `json:"upgradedBy,omitempty"`
	Publishers  []string `json:"publishers,omitempty"`
	Subscribers []string `json:"subscribers,omitempty"`
}

// suffix sets contracts apart from other files in their folder.
const suffix = ".schema.json"

func (c contract) names() []string { return append([]string{c.topic}, c.FormerNames...) }

func readContracts(dir string) ([]contract, error) {
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var all []contract
	for _, entry := range entries {
		if !strings.HasSuffix(entry.Name(), suffix) {
			continue
		}
		file := filepath.Join(dir, entry.Name())
		c, err := readContract(file)
		if err != nil {
			return nil, fmt.Errorf("%s is not a contract: %w; restore it from version control, or delete it and %s", file, err, howToUpdate)
		}
		all = append(all, c)
	}
	return all, nil
}

func readContract(file string) (contract, error) {
	data, err := os.ReadFile(file)
	if err != nil {
		return contract{}, err
	}
	data = bytes.TrimPrefix(data, []byte("\uFEFF"))
	var s jsonschema.Schema
	var own struct {
		Parties *parties `json:"x-plugbus"`
	}
	if err := json.Unmarshal(data, &s); err != nil {
		return contract{}, err
	}
	if err := json.Unmarshal(data, &own); err != nil || own.Parties == nil || s.Title == "" {
		return contract{}, errors.New(`it lacks a valid "title" or "x-plugbus"`)
	}
	return contract{parties: *own.Parties, topic: s.Title, schema: &s, file: file}, nil
}

// writeContracts replaces the recorded files with the current ones.
func writeContracts(dir string, recorded, current []contract) error {
	files := map[string][]byte{}
	for _, c := range current {
		if !driver.ValidName(c.topic) {
			return fmt.Errorf("%.80q is not a valid topic name; use 1 to 64 of A-Z a-z 0-9 . _ -", c.topic)
		}
		s := *c.schema
		s.Schema, s.Title = "https://json-schema.org/draft/2020-12/schema", c.topic
		s.Extra = map[string]any{"x-plugbus": c.parties}
		data, err := json.MarshalIndent(s, "", "  ")
		if err != nil {
			return err
		}
		// Names that differ only in case would share a file on macOS and Windows.
		name := strings.ToLower(c.topic)
		for files[name] != nil {
			name += "+"
		}
		files[name] = append(data, '\n')
	}
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	for _, c := range recorded {
		if files[strings.TrimSuffix(filepath.Base(c.file), suffix)] == nil {
			if err := os.Remove(c.file); err != nil {
				return err
			}
		}
	}
	for name, data := range files {
		if err := os.WriteFile(filepath.Join(dir, name+suffix), data, 0o666); err != nil {
			return err
		}
	}
	return nil
}
