package topology

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/plugbus/plugbus/bus/internal/graph"
)

// A diagram's nodes have numbered ids and show names only as labels, so that no
// name is taken for a keyword or for another name.
type diagram struct {
	nodes []node
	edges [][2]string
	calls [][2]string
}

type node struct {
	id, label     string
	topic, dashed bool
}

func draw(g graph.Graph) diagram {
	var d diagram
	ids := map[string]string{}
	for i, name := range g.Modules {
		ids[name] = "m" + strconv.Itoa(i)
		d.nodes = append(d.nodes, node{id: ids[name], label: name})
	}
	addTopic := func(n node, publishers, subscribers []string) {
		n.topic = true
		d.nodes = append(d.nodes, n)
		for _, name := range publishers {
			d.edges = append(d.edges, [2]string{ids[name], n.id})
		}
		for _, name := range subscribers {
			d.edges = append(d.edges, [2]string{n.id, ids[name]})
		}
	}
	topicID := func(i int) string { return "t" + strconv.Itoa(i) }
	for i, t := range g.Topics {
		n := node{id: topicID(i), label: t.Name, dashed: len(t.Publishers) == 0}
		// The events of an older version flow on into this one.
		for j, old := range g.Topics {
			if len(old.Publishers) > 0 && t.Upgrades != nil && slices.Contains(t.Upgrades.AllNames(), old.Name) {
				d.edges = append(d.edges, [2]string{topicID(j), n.id})
				n.dashed = false
			}
		}
		if n.dashed {
			n.label += " (no publisher)"
		}
		addTopic(n, t.Publishers, t.Subscribers)
	}
	if len(g.SubscribedToAll) > 0 {
		addTopic(node{id: "every", label: "every topic", dashed: true}, nil, g.SubscribedToAll)
	}
	for _, call := range g.Calls {
		d.calls = append(d.calls, [2]string{ids[call.From], ids[call.To]})
	}
	return d
}

func (d diagram) writeMermaid(out *bytes.Buffer) {
	out.WriteString("flowchart LR\n")
	for _, n := range d.nodes {
		shape := `["` + mermaidText(n.label) + `"]`
		if n.topic {
			shape = "(" + shape + ")"
		}
		fmt.Fprintf(out, "    %s%s\n", n.id, shape)
		if n.dashed {
			fmt.Fprintf(out, "    style %s stroke-dasharray: 4 4\n", n.id)
		}
	}
	for _, e := range d.edges {
		fmt.Fprintf(out, "    %s --> %s\n", e[0], e[1])
	}
	for _, c := range d.calls {
		fmt.Fprintf(out, "    %s -.->|calls| %s\n", c[0], c[1])
	}
}

// mermaidText writes as entities whatever Mermaid could read as Markdown or HTML.
func mermaidText(label string) string {
	var text strings.Builder
	for i, r := range label {
		if unicode.IsLetter(r) || i > 0 && (unicode.IsDigit(r) || strings.ContainsRune("-. ()", r)) {
			text.WriteRune(r)
		} else {
			fmt.Fprintf(&text, "#%d;", r)
		}
	}
	return text.String()
}

func (d diagram) writeDOT(out *bytes.Buffer) {
	out.WriteString("digraph modules {\n    rankdir=LR\n")
	for _, n := range d.nodes {
		look := "shape=box"
		if n.topic {
			look = "shape=ellipse"
		}
		if n.dashed {
			look += ", style=dashed"
		}
		fmt.Fprintf(out, "    %s [label=%q, %s]\n", n.id, n.label, look)
	}
	for _, e := range d.edges {
		fmt.Fprintf(out, "    %s -> %s\n", e[0], e[1])
	}
	for _, c := range d.calls {
		fmt.Fprintf(out, "    %s -> %s [label=\"calls\", style=dashed]\n", c[0], c[1])
	}
	out.WriteString("}\n")
}
