package topology

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"strings"

	"github.com/plugbus/plugbus/bus/internal/graph"
	"github.com/plugbus/plugbus/bus/internal/schema"
	"github.com/plugbus/plugbus/bus/topology/internal/topicschema"
)

// catalogue is the JSON format, and the content of the Markdown one.
type catalogue struct {
	Modules []string     `json:"modules"`
	Topics  []entry      `json:"topics"`
	Calls   []graph.Call `json:"calls,omitempty"`
}

type entry struct {
	Name        string         `json:"name"`
	FormerNames []string       `json:"formerNames,omitempty"`
	Upgrades    string         `json:"upgrades,omitempty"`
	UpgradedBy  string         `json:"upgradedBy,omitempty"`
	Payload     string         `json:"payload"`
	Keyed       bool           `json:"keyed"`
	Publishers  []string       `json:"publishers"`
	Subscribers []string       `json:"subscribers"`
	Fields      []schema.Field `json:"fields"`
	Problem     string         `json:"problem,omitempty"` // a payload that stays in memory need not fit JSON
}

func list(g graph.Graph) catalogue {
	c := catalogue{Modules: graph.Union(g.Modules), Topics: []entry{}, Calls: g.Calls}
	for _, t := range g.Versions() {
		e := entry{
			Name: t.Name, FormerNames: t.FormerNames, UpgradedBy: t.UpgradedBy(), Payload: t.Payload.String(), Keyed: t.Keyed,
			Publishers: graph.Union(t.Publishers), Subscribers: t.Receivers, Fields: []schema.Field{},
		}
		if t.Upgrades != nil {
			e.Upgrades = t.Upgrades.Name
		}
		if s, err := topicschema.Of(t.Topic); err != nil {
			e.Problem = err.Error()
		} else {
			e.Fields = append(e.Fields, schema.Fields(s)...)
		}
		c.Topics = append(c.Topics, e)
	}
	return c
}

func (c catalogue) writeJSON(w io.Writer) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(c)
}

func (c catalogue) writeMarkdown(out *bytes.Buffer) {
	out.WriteString("# Topics\n")
	for _, e := range c.Topics {
		fmt.Fprintf(out, "\n## %s\n\n- Payload: %s\n", code(e.Name), code(e.Payload))
		if len(e.FormerNames) > 0 {
			fmt.Fprintf(out, "- Formerly named: %s\n", code(e.FormerNames...))
		}
		if e.Upgrades != "" {
			fmt.Fprintf(out, "- Upgrades: %s\n", code(e.Upgrades))
		}
		if e.UpgradedBy != "" {
			fmt.Fprintf(out, "- Upgraded by: %s\n", code(e.UpgradedBy))
		}
		fmt.Fprintf(out, "- Publishers: %s\n- Subscribers: %s\n", code(e.Publishers...), code(e.Subscribers...))
		if e.Problem != "" {
			fmt.Fprintf(out, "- No JSON form: %s\n", code(e.Problem))
		}
		if len(e.Fields) > 0 {
			out.WriteString("\n| Field | Type |\n|---|---|\n")
		}
		for _, f := range e.Fields {
			fmt.Fprintf(out, "| %s | %s |\n", strings.ReplaceAll(code(f.Path), "|", `\|`), f.Type)
		}
	}
}

// code lists names as code spans, in which Markdown leaves text alone.
func code(names ...string) string {
	if len(names) == 0 {
		return "none"
	}
	spans := make([]string, len(names))
	for i, name := range names {
		name = strings.Join(strings.Fields(name), " ")
		fence := strings.Repeat("`", strings.Count(name, "`")+1)
		if len(fence) > 1 {
			name = " " + name + " "
		}
		spans[i] = fence + name + fence
	}
	return strings.Join(spans, ", ")
}
