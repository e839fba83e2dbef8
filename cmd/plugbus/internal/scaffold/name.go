package scaffold

import (
	"errors"
	"fmt"
	"go/token"
	"go/types"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"golang.org/x/mod/module"

	"github.com/plugbus/plugbus/internal/library/layout"
)

// validName is the bus's rule for modules and topics, and asks for a letter or digit too.
func validName(name string) bool {
	return regexp.MustCompile(`^[A-Za-z0-9._-]{1,64}$`).MatchString(name) && layout.PackageName(name) != ""
}

func checkModuleName(name string) error {
	if !validName(name) || !unicode.IsLetter(rune(name[0])) {
		return fmt.Errorf("%.80q is not a valid module name; begin with a letter, and use up to 64 of a-z 0-9 . _ -, as in gift-cards", name)
	}
	pkg := layout.PackageName(name)
	special := []string{"main", "init", "internal", "testdata", "vendor", "documentation"}
	if token.IsKeyword(pkg) || slices.Contains(special, pkg) || module.CheckImportPath(pkg) != nil {
		return fmt.Errorf("Go reserves the name %q, so a module's package cannot have it; choose another", pkg) //nolint:staticcheck // Go is a proper noun
	}
	if pkg == "bustest" {
		return errors.New(`the fake bus reserves the name "bustest" for its own client; choose another`)
	}
	return nil
}

// exportedName returns OrderShipped for order-shipped.
func exportedName(topic string) string {
	var name string
	for _, word := range strings.FieldsFunc(topic, func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) }) {
		name += strings.ToUpper(word[:1]) + word[1:]
	}
	if !token.IsExported(name) {
		return "Event" + name
	}
	return name
}

// scope is the identifiers that are in use.
type scope map[string]bool

func newScope(names ...string) scope {
	s := scope{}
	for _, name := range names {
		s[name] = true
	}
	return s
}

// claim returns the first free one of name, name+suffix, name+suffix+"2" and so on.
func (s scope) claim(name, suffix string) string {
	free := name
	for n := 1; s[free] || token.IsKeyword(free) || types.Universe.Lookup(free) != nil; n++ {
		if free = name + suffix; n > 1 {
			free += strconv.Itoa(n)
		}
	}
	s[free] = true
	return free
}
