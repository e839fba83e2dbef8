package schema

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"
)

// Field is one line in the description of a payload.
type Field struct {
	Path string `json:"path"` // such as items[].sku; {} stands for a map's values
	Type string `json:"type"`
}

// Fields lists a payload's fields, nested ones too, in the order of its Go type.
func Fields(s *jsonschema.Schema) []Field { return fields(s, "") }

func fields(s *jsonschema.Schema, path string) []Field {
	if inner, mark := elements(s); inner != nil {
		return fields(inner, path+mark)
	}
	var all []Field
	for _, name := range propertyNames(s) {
		field, path := s.Properties[name], join(path, name)
		all = append(all, Field{path, describe(field) + details(field)})
		all = append(all, fields(field, path)...)
	}
	return all
}

func describe(s *jsonschema.Schema) string {
	if inner, _ := elements(s); inner != nil {
		return kind(s) + " of " + describe(inner)
	}
	if nullable(s) {
		return kind(s) + " or null"
	}
	return kind(s)
}

// details returns an enum's values and a protobuf field's mark, to follow its type.
func details(s *jsonschema.Schema) (text string) {
	value := s
	if inner, _ := elements(s); inner != nil {
		value = inner
	}
	if len(value.Enum) > 0 {
		var names []string
		for _, name := range value.Enum {
			names = append(names, fmt.Sprint(name))
		}
		text = " (" + strings.Join(names, ", ") + ")"
	}
	if s.Description != "" {
		text += ", " + s.Description
	}
	return text
}

// kind names a value's type, apart from null and from what it contains. Two
// kinds with different names cannot stand in for each other.
func kind(s *jsonschema.Schema) string {
	s = withoutNull(s)
	switch {
	case s.Ref != "":
		return "recursive"
	case s.ContentSchema != nil:
		return "quoted " + kind(s.ContentSchema)
	case s.Enum != nil:
		return s.Type + " enum"
	case s.PropertyNames != nil && s.PropertyNames.Enum != nil:
		return "boolean-keyed map"
	case s.PropertyNames != nil:
		return "integer-keyed map"
	case s.AdditionalProperties != nil:
		return "map"
	case s.MaxItems != nil:
		return fmt.Sprintf("%d-item array", *s.MaxItems)
	}
	types := slices.DeleteFunc(slices.Clone(s.Types), func(t string) bool { return t == "null" })
	return cmp.Or(s.Format, s.ContentEncoding, s.Type, strings.Join(types, " or "), "any")
}

// elements returns the schema of an array's items or a map's values, and their mark in a path.
func elements(s *jsonschema.Schema) (*jsonschema.Schema, string) {
	if s.Items != nil {
		return s.Items, "[]"
	}
	return s.AdditionalProperties, "{}"
}

func nullable(s *jsonschema.Schema) bool { return len(s.AnyOf) > 0 || slices.Contains(s.Types, "null") }

// withoutNull unwraps a reference that may be null.
func withoutNull(s *jsonschema.Schema) *jsonschema.Schema {
	if len(s.AnyOf) > 0 && s.AnyOf[0] != nil {
		return s.AnyOf[0]
	}
	return s
}

func propertyNames(s *jsonschema.Schema) []string {
	if s.PropertyOrder != nil {
		return s.PropertyOrder
	}
	return slices.Sorted(maps.Keys(s.Properties))
}

func join(path, name string) string {
	if path == "" {
		return name
	}
	return path + "." + name
}
