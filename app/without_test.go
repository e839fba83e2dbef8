package app_test

import (
	"net/http"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/app"
)

func TestTheOtherModulesWorkWithoutOneThatIsOff(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, db string) {
		s := serve(t, app.Config{DB: db}, app.ServeOptions{Without: []string{"Shipping"}})
		require.Equal(t, http.StatusCreated, s.order(twoMugs).status)
		s.flush()
		require.Equal(t, `{"placed":1,"shipped":0}`, s.get("/shops/mugshop/stats").body)
		require.Equal(t, http.StatusNotFound, s.get("/shops/mugshop/parcels").status)
	})
}

func TestWithoutRefusesAModuleThatIsUnknownOrAlsoToRun(t *testing.T) {
	t.Parallel()
	config := app.Config{Modules: app.Modules, DB: "never opened"}
	err := app.Serve(t.Context(), config, app.ServeOptions{Without: []string{"shiping"}})
	require.ErrorContains(t, err, `there is no module "shiping"`)
	err = app.Serve(t.Context(), config, app.ServeOptions{Without: []string{"shipping"}, Modules: []string{"shipping"}})
	require.ErrorContains(t, err, "both --modules and --without")
}
