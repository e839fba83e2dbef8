package payloadjson

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"unicode/utf8"
)

// null stands for a nil pointer in every encoding, as it does in encoding/json.
// protojson would write one as an empty message, and could not read null.
const null = "null"

// EncodeWith returns the encoder of a topic that has its own marshal function.
// Nothing is known of what that loses, so only its output is checked.
func EncodeWith[T any](marshal func(T) ([]byte, error)) EncodeFunc {
	return func(pointer any) (_ []byte, err error) {
		payload := pointer.(*T)
		if isPointer[T]() && reflect.ValueOf(payload).Elem().IsNil() {
			return []byte(null), nil
		}
		defer func() {
			if cause := recover(); cause != nil {
				err = fmt.Errorf("the topic's marshal function panicked: %v", cause)
			}
		}()
		data, err := marshal(*payload)
		if err != nil {
			return nil, fmt.Errorf("the topic's marshal function failed: %w", err)
		}
		data, err = compact(data)
		if err != nil {
			return nil, fmt.Errorf("the topic's marshal function did not write JSON (%w); give EncodedWith one that does", err)
		}
		if isPointer[T]() && string(data) == null {
			return nil, errors.New("the topic's marshal function wrote null, which would arrive as a nil pointer; wrap the value in an object")
		}
		return data, nil
	}
}

// DecodeWith returns the decoder of a topic that has its own unmarshal function. It returns a *T.
func DecodeWith[T any](unmarshal func([]byte) (T, error)) func([]byte) (any, error) {
	return func(data []byte) (any, error) {
		if isPointer[T]() && string(bytes.TrimSpace(data)) == null {
			return new(T), nil
		}
		// Subscribers may share the stored bytes, and the function may keep or change what it gets.
		payload, err := unmarshal(bytes.Clone(data))
		return &payload, err
	}
}

// Decode is the decoder of every other topic. It returns a *T.
func Decode[T any](data []byte) (any, error) {
	payload := new(T)
	return payload, json.Unmarshal(data, payload)
}

// compact returns a copy of valid JSON without white space, which protojson varies on purpose.
func compact(data []byte) ([]byte, error) {
	if !utf8.Valid(data) {
		return nil, errors.New("invalid UTF-8")
	}
	var out bytes.Buffer
	err := json.Compact(&out, data)
	return out.Bytes(), err
}

func isPointer[T any]() bool { return reflect.TypeFor[T]().Kind() == reflect.Pointer }
