package web

import (
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"reflect"
	"strings"
	"unicode"
	"unicode/utf8"

	utf "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	maxBody = 1 << 20
	maxName = 255
)

// ReadJSON decodes the body of a request that came through [JSON].
func ReadJSON[T any](r *http.Request) (T, error) {
	var value T
	body, err := io.ReadAll(transform.NewReader(r.Body, utf.BOMOverride(transform.Nop)))
	if _, ok := errors.AsType[*http.MaxBytesError](err); ok {
		return value, &Error{Status: http.StatusRequestEntityTooLarge, Field: "body", Message: "body is too large: the limit is 1 MiB"}
	}
	if err != nil {
		return value, Invalid("body", "could not be read: %v", err)
	}
	if !utf8.Valid(body) {
		return value, Invalid("body", "is not UTF-8; send JSON in that encoding")
	}
	err = json.Unmarshal(body, &value)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		if wrong.Field == "" {
			wrong.Field = "body"
		}
		return value, Invalid(wrong.Field, "must be a JSON %s, not this %s", jsonType(wrong.Type), wrong.Value)
	}
	if err != nil {
		return value, Invalid("body", "is not valid JSON: %v", err)
	}
	return value, nil
}

func jsonType(t reflect.Type) string {
	switch t.Kind() {
	case reflect.String:
		return "string"
	case reflect.Bool:
		return "boolean"
	case reflect.Slice, reflect.Array:
		return "array"
	case reflect.Struct, reflect.Map:
		return "object"
	default:
		return "number"
	}
}

// CheckName refuses a value that is unfit to be a key in every database.
func CheckName(field, value string) error {
	if value == "" || len(value) > maxName || !utf8.ValidString(value) || strings.ContainsFunc(value, unicode.IsControl) {
		return Invalid(field, "must be 1 to %d bytes of UTF-8 without control characters", maxName)
	}
	return nil
}

// ShopID returns the {shopId} in the request's path.
func ShopID(r *http.Request) (string, error) {
	id := r.PathValue("shopId")
	return id, CheckName("shopId", id)
}
