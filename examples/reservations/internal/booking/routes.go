package booking

import (
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"unicode/utf8"
)

// Routes adds the module's API.
func (s *Service) Routes(mux *http.ServeMux) {
	mux.HandleFunc("POST /reservations", s.postReservation)
	mux.HandleFunc("POST /payments", s.postPayment)
}

func (s *Service) postReservation(w http.ResponseWriter, r *http.Request) {
	guest, ok := field(w, r, "guest")
	if !ok {
		return
	}
	id, err := s.Reserve(r.Context(), guest)
	if err != nil {
		fail(w, err)
		return
	}
	w.WriteHeader(http.StatusCreated)
	fmt.Fprintln(w, id)
}

func (s *Service) postPayment(w http.ResponseWriter, r *http.Request) {
	id, ok := field(w, r, "id")
	if !ok {
		return
	}
	if err := s.Pay(r.Context(), id); err != nil {
		fail(w, err)
		return
	}
	w.WriteHeader(http.StatusNoContent)
}

// field returns a form's field if it is text that PostgreSQL can store, and otherwise refuses the request.
func field(w http.ResponseWriter, r *http.Request, name string) (value string, ok bool) {
	r.Body = http.MaxBytesReader(w, r.Body, 4096)
	value = r.PostFormValue(name)
	if value == "" || !utf8.ValidString(value) || strings.Contains(value, "\x00") {
		http.Error(w, "send a form of up to 4 KiB, with text in the field "+name, http.StatusBadRequest)
		return "", false
	}
	return value, true
}

func fail(w http.ResponseWriter, err error) {
	if errors.Is(err, ErrNotOpen) {
		http.Error(w, err.Error(), http.StatusConflict)
		return
	}
	slog.Error("a booking request failed", "error", err)
	http.Error(w, "something went wrong; try again", http.StatusInternalServerError)
}
