package schema

import (
	"reflect"
	"slices"
	"strings"

	"github.com/plugbus/plugbus/bus/internal/payloadjson"
)

// A member is a struct field as encoding/json sees it.
type member struct {
	name             string
	typ              reflect.Type
	optional, quoted bool
	rank             int // of the fields with one name the lowest wins, and a tie drops them all
}

func members(t reflect.Type) []member {
	all := candidates(t, nil, false)
	ranks := map[string][]int{}
	for _, m := range all {
		ranks[m.name] = append(ranks[m.name], m.rank)
	}
	return slices.DeleteFunc(all, func(m member) bool {
		rivals := ranks[m.name]
		slices.Sort(rivals)
		return m.rank != rivals[0] || len(rivals) > 1 && rivals[1] == m.rank
	})
}

// candidates lists the fields of t, which the outer structs embed.
func candidates(t reflect.Type, outer []reflect.Type, optional bool) []member {
	if slices.Contains(outer, t) {
		return nil
	}
	var all []member
	for f := range t.Fields() {
		tag, base := f.Tag.Get("json"), f.Type
		if base.Kind() == reflect.Pointer {
			base = base.Elem()
		}
		embedded := f.Anonymous && base.Kind() == reflect.Struct
		if tag == "-" || !f.IsExported() && !embedded {
			continue
		}
		parts := strings.Split(tag, ",")
		name, options := parts[0], parts[1:]
		if !payloadjson.ValidName(name) {
			name = ""
		}
		if embedded && name == "" {
			all = append(all, candidates(base, append(slices.Clip(outer), t), optional || base != f.Type)...)
			continue
		}
		m := member{
			name: name, typ: f.Type, rank: 2 * len(outer),
			optional: optional || slices.Contains(options, "omitempty") || slices.Contains(options, "omitzero"),
			quoted:   slices.Contains(options, "string") && quotable(base),
		}
		if name == "" {
			m.name, m.rank = f.Name, m.rank+1
		}
		all = append(all, m)
	}
	return all
}

func quotable(t reflect.Type) bool {
	v := reflect.Zero(t)
	return !marshals(t) && (v.CanInt() || v.CanUint() || v.CanFloat() || v.Kind() == reflect.Bool || v.Kind() == reflect.String)
}
