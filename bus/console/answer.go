package console

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/internal/library/consoleapi"
)

// route answers with JSON: the result, or the error under the status that fits it.
func route[T any](method string, answer func(*http.Request) (T, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if r.Method != method {
			refuseMethod(w, method)
		} else if body, err := answer(r); err != nil {
			fail(w, err)
		} else {
			reply(w, http.StatusOK, body)
		}
	}
}

func reply[T any](w http.ResponseWriter, status int, body T) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set(consoleapi.Header, "1")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // the reader has gone
}

// refusal is an error that is the request's fault.
type refusal struct {
	error
	status int
}

func refuse(status int, format string, args ...any) error {
	return refusal{fmt.Errorf(format, args...), status}
}

// unfinished is the error of a change that had already acted on some events.
type unfinished struct {
	error
	count int
}

func (u unfinished) Unwrap() error { return u.error }

func refuseMethod(w http.ResponseWriter, allowed string) {
	w.Header().Set("Allow", allowed)
	fail(w, refuse(http.StatusMethodNotAllowed, "this route takes only %s", allowed))
}

func fail(w http.ResponseWriter, err error) {
	status := http.StatusInternalServerError
	switch r, refused := errors.AsType[refusal](err); {
	case refused:
		status = r.status
	case errors.Is(err, driver.ErrNoClient):
		status = http.StatusNotFound
	case errors.Is(err, bus.ErrStopped):
		status = http.StatusServiceUnavailable
	}
	done, _ := errors.AsType[unfinished](err)
	reply(w, status, consoleapi.Failure{Error: err.Error(), Count: done.count})
}

func parseID(text string) (bus.ID, error) {
	id, err := bus.ParseID(text)
	if err != nil {
		return id, refusal{err, http.StatusBadRequest}
	}
	return id, nil
}
