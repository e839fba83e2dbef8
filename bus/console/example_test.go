package console_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/console"
)

func ExampleNew() {
	b, err := bus.New(bus.Options{})
	if err != nil {
		log.Fatal(err)
	}
	mux := http.NewServeMux()
	mux.Handle("/admin/bus/", console.New(b, console.Options{AllowChanges: true, Token: "from-your-secret-store"}))

	for _, token := range []string{"a-guess", "from-your-secret-store"} {
		request := httptest.NewRequest(http.MethodGet, "/admin/bus/api/status", nil)
		request.Header.Set("Authorization", "Bearer "+token)
		response := httptest.NewRecorder()
		mux.ServeHTTP(response, request)
		fmt.Println(token, response.Code)
	}
	// Output:
	// a-guess 401
	// from-your-secret-store 200
}
