package payloadjson

import (
	"reflect"
	"slices"
	"strings"
	"unicode"
)

// fate is what encoding/json does with a field.
type fate int

const (
	written     fate = iota
	unreadable       // written, but behind an embedded pointer to a private struct, which a decoder cannot set
	private          // private, in a struct of which nothing is written
	tied             // its name belongs to several fields, so all are left out
	dispensable      // left out, perhaps on purpose: private beside public fields, or shadowed by another
)

// field is a field of a struct, or of a struct that it embeds.
type field struct {
	owner, parent reflect.Type // the outermost struct, and the one that declares the field
	typ           reflect.Type
	index         []int
	path          string // from the owner, such as ".Base.ID"
	fate          fate

	name    string // in JSON; empty if the field is private
	tagged  bool   // the name is from a tag
	options []string

	behindPointer bool   // an embedded pointer leads to it
	blockedAt     string // the path of an embedded pointer to a private struct that leads to it
}

// fieldsOf lists the fields of a struct that may hold data and are not tagged "-".
//
// Like encoding/json, it opens embedded structs level by level, and each type once.
func fieldsOf(owner reflect.Type) []*field {
	var all, repeated []*field
	opened := map[reflect.Type]*field{}
	for queue := []*field{{owner: owner, typ: owner}}; len(queue) > 0; queue = queue[1:] {
		outer := queue[0]
		t := withoutPointer(outer.typ)
		if first := opened[t]; first != nil && t.Size() > 0 {
			outer.fate = dispensable
			if len(first.index) == len(outer.index) {
				outer.fate = tied
			}
			repeated = append(repeated, outer)
			continue
		}
		opened[t] = outer
		for declared := range t.Fields() {
			switch f, embedded := outer.member(declared); {
			case f == nil:
			case embedded:
				queue = append(queue, f)
			default:
				all = append(all, f)
			}
		}
	}
	for _, f := range all {
		f.fate = f.fateAmong(all, repeated)
	}
	return append(all, repeated...)
}

// member describes a field of the struct that f holds, and reports whether that
// is an embedded struct to open. It returns nil for a field that does not matter.
func (f *field) member(declared reflect.StructField) (m *field, embedded bool) {
	if needNotArrive(declared) {
		return nil, false
	}
	m = &field{
		owner: f.owner, parent: withoutPointer(f.typ), typ: declared.Type,
		index: slices.Concat(f.index, declared.Index), path: f.path + "." + declared.Name,
		behindPointer: f.behindPointer || f.typ.Kind() == reflect.Pointer, blockedAt: f.blockedAt,
	}
	inner := withoutPointer(declared.Type)
	embedded = declared.Anonymous && inner.Kind() == reflect.Struct
	if !declared.IsExported() && !embedded {
		return m, false
	}
	if !declared.IsExported() && inner != declared.Type {
		m.blockedAt = m.path
	}
	tag := strings.Split(declared.Tag.Get("json"), ",")
	m.name, m.options, m.tagged = declared.Name, tag[1:], ValidName(tag[0])
	if m.tagged {
		m.name = tag[0]
	}
	// If a method writes the owner, an embedded time.Time is one value and not three private fields.
	oneValue := writerOf(f.owner, true) != noMethod && writerOf(inner, true) != noMethod
	return m, embedded && !m.tagged && !oneValue
}

// needNotArrive reports whether the field is tagged "-", or cannot hold data.
func needNotArrive(f reflect.StructField) bool {
	t := withoutPointer(f.Type)
	isLock := t.PkgPath() == "sync" && t.Name() != "Map"
	isEmpty := !f.IsExported() && !f.Anonymous && t.Size() == 0
	return f.Tag.Get("json") == "-" || f.Name == "_" || isLock || isEmpty
}

// ValidName reports whether encoding/json heeds this name in a tag.
func ValidName(name string) bool {
	return name != "" && !strings.ContainsFunc(name, func(r rune) bool {
		if r > unicode.MaxASCII {
			return !unicode.IsLetter(r) && !unicode.IsDigit(r)
		}
		return unicode.IsControl(r) || strings.ContainsRune("\"'`\\", r)
	})
}

func (f *field) fateAmong(all, repeated []*field) fate {
	if f.name == "" {
		if slices.ContainsFunc(all, f.hasBeside) || f.isProtobufState() {
			return dispensable
		}
		return private
	}

	var best []*field // of the fields with this name, those with the lowest rank
	for _, rival := range all {
		switch {
		case rival.name != f.name:
		case len(best) == 0 || rival.rank() < best[0].rank():
			best = []*field{rival}
		case rival.rank() == best[0].rank():
			best = append(best, rival)
		}
	}
	embeddedTwice := slices.ContainsFunc(repeated, func(other *field) bool {
		return other.fate == tied && withoutPointer(other.typ) == best[0].parent
	})
	switch {
	case len(best) > 1 || embeddedTwice:
		return tied
	case best[0] != f:
		return dispensable
	case f.blockedAt != "":
		return unreadable
	}
	return written
}

// rank puts shallow fields before deep ones, and at one depth tagged ones first.
func (f *field) rank() int {
	if f.tagged {
		return 2 * len(f.index)
	}
	return 2*len(f.index) + 1
}

// hasBeside reports whether other is a public field of the struct that declares f.
func (f *field) hasBeside(other *field) bool {
	parent := f.index[:len(f.index)-1]
	return other.name != "" && len(other.index) > len(parent) && slices.Equal(other.index[:len(parent)], parent)
}

// isProtobufState recognises what protoc-gen-go adds to each message. It fills
// as the message is used, even in one without fields of its own.
func (f *field) isProtobufState() bool {
	_, isMessage := reflect.PointerTo(f.parent).MethodByName("ProtoReflect")
	name := f.parent.Field(f.index[len(f.index)-1]).Name
	return isMessage && (name == "state" || name == "sizeCache" || name == "unknownFields")
}

func (f *field) has(option string) bool { return slices.Contains(f.options, option) }

// in returns the field of the owner's value, unless it is behind a nil pointer or its tag omits it.
func (f *field) in(owner reflect.Value) (reflect.Value, bool) {
	v, err := owner.FieldByIndexErr(f.index)
	if err != nil {
		return v, false
	}
	omitted := f.has("omitempty") && isEmpty(v) || f.has("omitzero") && isZero(v)
	return v, !omitted
}
