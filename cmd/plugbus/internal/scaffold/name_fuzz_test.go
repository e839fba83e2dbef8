package scaffold

import (
	"go/token"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/internal/library/layout"
)

func FuzzAcceptedNamesBecomeGoIdentifiers(f *testing.F) {
	for _, seed := range []string{"gift-cards", "9.lives", "Ty_pe", "-", "é", "", "a\n"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, name string) {
		if checkModuleName(name) == nil {
			require.True(t, token.IsIdentifier(layout.PackageName(name)))
		}
		if validName(name) {
			require.True(t, token.IsIdentifier(exportedName(name)) && token.IsExported(exportedName(name)))
		}
	})
}
