package schema

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"
)

// Breaks lists the changes after which what was written for the old schema no
// longer reads the same. New fields, wider numbers and a newly allowed null
// are not among them.
func Breaks(was, now *jsonschema.Schema) []string { return breaks(was, now, "") }

func breaks(was, now *jsonschema.Schema, path string) []string {
	was = cmp.Or(was, &jsonschema.Schema{}) // a file may hold null for a schema
	subject := fmt.Sprintf("field %q", path)
	if path == "" {
		subject = "the payload"
	}
	switch {
	case kind(was) != kind(now):
		return []string{fmt.Sprintf("%s changed from %s to %s", subject, describe(was), describe(now))}
	case withoutNull(was).Ref != withoutNull(now).Ref:
		return []string{subject + " now repeats another of the types around it"}
	case nullable(was) && !nullable(now):
		return []string{subject + " can no longer be null"}
	case narrower(was, now), now.PropertyNames != nil && narrower(was.PropertyNames, now.PropertyNames):
		return []string{subject + " changed to a number type that cannot hold all the old values"}
	case now.Comment == parsedText && was.Comment != parsedText:
		return []string{subject + " changed to a type with UnmarshalText, which may refuse the old values"}
	case now.ContentSchema != nil:
		return breaks(was.ContentSchema, now.ContentSchema, path)
	case now.Enum != nil:
		return lostValues(was, now, subject)
	}
	if inner, mark := elements(now); inner != nil {
		old, _ := elements(was)
		return breaks(old, inner, path+mark)
	}
	var all []string
	for _, name := range propertyNames(was) {
		if field, path := now.Properties[name], join(path, name); field == nil {
			all = append(all, fmt.Sprintf("field %q was removed or renamed", path))
		} else {
			all = append(all, breaks(was.Properties[name], field, path)...)
		}
	}
	return append(all, newConstraints(was, now, path)...)
}

func lostValues(was, now *jsonschema.Schema, subject string) (lost []string) {
	for _, value := range was.Enum {
		if !slices.Contains(now.Enum, value) {
			lost = append(lost, fmt.Sprintf("%s no longer has the value %v", subject, value))
		}
	}
	return lost
}

// newConstraints lists the rules of a protobuf message by which protojson may refuse an old event.
func newConstraints(was, now *jsonschema.Schema, path string) (all []string) {
	firstMembers := map[string]string{} // of each oneof, among the old fields
	for _, name := range propertyNames(now) {
		before, mark := was.Properties[name], markOf(now.Properties[name])
		if mark == MustBeSet && markOf(before) != MustBeSet {
			all = append(all, fmt.Sprintf("field %q is now required", join(path, name)))
		}
		if before == nil || !strings.HasPrefix(mark, InOneof) {
			continue
		}
		first, found := firstMembers[mark]
		if !found {
			firstMembers[mark] = name
			continue
		}
		wereExclusive := strings.HasPrefix(markOf(before), InOneof) && markOf(before) == markOf(was.Properties[first])
		if !wereExclusive {
			all = append(all, fmt.Sprintf("fields %q and %q are now in one oneof, and old events may have both", join(path, first), join(path, name)))
		}
	}
	return all
}

func markOf(field *jsonschema.Schema) string {
	if field == nil {
		return ""
	}
	return field.Description
}

func narrower(was, now *jsonschema.Schema) bool {
	wasMin, wasMax := bounds(was)
	nowMin, nowMax := bounds(now)
	return nowMin > wasMin || nowMax < wasMax
}

// bounds fills in the limits of 64-bit numbers, which schemas leave out.
func bounds(s *jsonschema.Schema) (low, high float64) {
	if s == nil {
		return 0, 0
	}
	if low, high = -1<<63, 1<<63; kind(s) == "number" {
		low, high = math.Inf(-1), math.Inf(1)
	}
	if s.Minimum != nil {
		low, high = *s.Minimum, 1<<64
	}
	if s.Maximum != nil {
		high = *s.Maximum
	}
	return low, high
}
