package conformance

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
)

// secret is a payload that encoding/json would warn of, and carry only in part.
type secret struct {
	Public int
	text   string
}

func marshalSecret(s *secret) ([]byte, error) {
	return fmt.Appendf(nil, "{ \"secret\":\n %q }", s.text), nil
}

func unmarshalSecret(data []byte) (*secret, error) {
	var fields struct{ Secret string }
	err := json.Unmarshal(data, &fields)
	clear(data) // which must not reach other subscribers, or dead letters
	return &secret{text: fields.Secret}, err
}

func secretTopic(name string) bus.Topic[*secret] {
	return bus.NewTopic[*secret](name).EncodedWith(marshalSecret, unmarshalSecret)
}

func encodings() map[string]func(*world) {
	return map[string]func(*world){
		"ATopicsOwnEncodingCarriesAndShowsItsPayloads": func(w *world) {
			typed, untyped := make(chan *secret, 2), make(chan any, 2)
			subscribeTo(w, "c", attempts(1), secretTopic("secrets"), func(_ context.Context, e bus.Event[*secret]) error {
				typed <- e.Payload
				return errBroken
			})
			_, err := bus.SubscribeAll(w.ctx, w.client("all", bus.ClientOptions{}), func(_ context.Context, e bus.Event[any]) error {
				untyped <- e.Payload
				return nil
			})
			require.NoError(w, err)
			sent := []*secret{{text: "psst"}, nil}
			for _, s := range sent {
				publishOn(w, secretTopic("secrets"), s)
			}
			w.start()
			w.flush()

			for _, s := range sent {
				require.Equal(w, s, receive(w, typed))
				require.Equal(w, s, receive(w, untyped))
			}
			letters := w.dead("c")
			require.Equal(w, []string{`{"secret":"psst"}`, "null"}, []string{string(letters[0].Payload), string(letters[1].Payload)})
			require.Zero(w, w.log.Count("private"))
		},

		"WhatDoesNotEncodeIsRefusedUnlessItStaysInMemory": func(w *world) {
			topic := bus.NewTopic[*secret]("secrets").EncodedWith(func(s *secret) ([]byte, error) {
				switch s.text {
				case "fails":
					return nil, errBroken
				case "panics":
					panic("out of ink")
				}
				return []byte(s.text), nil
			}, unmarshalSecret)
			subscribeTo(w, "c", attempts(1), topic, func(context.Context, bus.Event[*secret]) error { return errBroken })
			p := publisherOf(w, topic)
			w.start()

			for text, cause := range map[string]string{
				"fails": "broken on purpose", "panics": "out of ink", "null": "nil pointer",
				"": "did not write JSON", "{} {}": "did not write JSON", "\"\xff\"": "UTF-8",
			} {
				err := p.Publish(w.ctx, &secret{text: text})
				w.flush()
				if w.usesJSON() {
					require.ErrorContains(w, err, cause)
					require.Empty(w, w.dead("c"))
					continue
				}
				require.NoError(w, err)
				letters := w.dead("c")
				require.Regexp(w, "not shown: .*"+cause, string(letters[len(letters)-1].Payload))
			}
		},

		"WhatDoesNotDecodeIsADeadLetterUnlessItStaysInMemory": func(w *world) {
			topic := bus.NewTopic[*secret]("secrets").EncodedWith(marshalSecret, func(data []byte) (*secret, error) {
				if s, _ := unmarshalSecret(data); s.text == "panics" {
					panic("out of ink")
				}
				return nil, errBroken
			})
			subscribeTo(w, "c", bus.ClientOptions{}, topic, func(context.Context, bus.Event[*secret]) error { return nil })
			publishOn(w, topic, &secret{text: "fails"})
			publishOn(w, topic, &secret{text: "panics"})
			w.start()
			w.flush()

			letters := w.dead("c")
			if !w.usesJSON() {
				require.Empty(w, letters)
				return
			}
			require.Len(w, letters, 2)
			require.Regexp(w, `"secrets" does not decode .*broken on purpose`, letters[0].Error)
			require.Regexp(w, `decoding .*"secrets".*out of ink`, letters[1].Error)
			require.Equal(w, []int{1, 1}, []int{letters[0].Attempts, letters[1].Attempts})
		},
	}
}
