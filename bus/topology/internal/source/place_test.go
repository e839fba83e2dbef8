package source

import (
	"io/fs"
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzAPatternNeverOpensAModulesInside(f *testing.F) {
	for _, seed := range []string{"pricingapi", "*pb", `.\pricing\api\...`, "*", "*/*/*", "internal", "../x", "[", " /a/ ", "[^a]*"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, typed string) {
		s := &Source{rootPath: "example.com/app", dirPath: "example.com/app/modules"}
		if s.setPublic([]string{typed}) != nil {
			return
		}
		require.True(t, fs.ValidPath(s.public[0].glob), "it stays below the folder")
		for _, private := range []string{"pricing", "pricing/internal", "pricing/internal/pricingapi"} {
			require.True(t, s.locate(s.dirPath+"/"+private).Private(), private)
		}
		require.Equal(t, Place{Module: "pricing", Events: true}, s.locate(s.dirPath+"/pricing/pricingevents"))
		require.Zero(t, s.locate("example.com/other/pricingapi"))
	})
}
