package web

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	"github.com/plugbus/plugbus/bus"
)

// Error is a refusal that the client is told word for word.
type Error struct {
	Status  int    `json:"-"`
	Message string `json:"error"`
	Field   string `json:"field,omitempty"`
}

func (e *Error) Error() string { return e.Message }

// Invalid returns a 400 whose message is the field's name and the rule it breaks.
func Invalid(field, rule string, args ...any) error {
	return &Error{Status: http.StatusBadRequest, Field: field, Message: field + " " + fmt.Sprintf(rule, args...)}
}

// JSON returns a handler that answers with the status and fn's result, or with
// fn's error. Any error but an [Error] is a 503: the bus or the database failed.
func JSON[T any](status int, fn func(*http.Request) (T, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		r.Body = http.MaxBytesReader(w, r.Body, maxBody)
		result, err := fn(r)
		if err == nil {
			write(w, status, result)
			return
		}
		refusal, ok := errors.AsType[*Error](err)
		if !ok {
			refusal = &Error{Status: http.StatusServiceUnavailable, Message: cause(r, err)}
			w.Header().Set("Retry-After", "1")
		}
		write(w, refusal.Status, refusal)
	}
}

// cause keeps a database's error, which may name hosts and users, for the log.
func cause(r *http.Request, err error) string {
	if errors.Is(err, bus.ErrFull) || errors.Is(err, bus.ErrStopped) {
		return err.Error()
	}
	server, ok := r.Context().Value(http.ServerContextKey).(*http.Server)
	if ok && server.ErrorLog != nil && r.Context().Err() == nil {
		server.ErrorLog.Printf("%s: %v", r.Pattern, err)
	}
	return "the database failed or is out of reach; try again later"
}

func write(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // fails only if the client has left
}
