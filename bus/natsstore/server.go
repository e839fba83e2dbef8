package natsstore

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// maxParallel is how many requests one job has under way.
const maxParallel = 32

var errOffline = errors.New("natsstore: not connected to NATS")

// server is the requests that the store makes of JetStream. Each is bounded in
// time, and fails at once while the connection is down.
type server struct {
	conn *nats.Conn
	js   jetstream.JetStream
}

func (s server) request(ctx context.Context, m *nats.Msg) (*nats.Msg, error) {
	if !s.conn.IsConnected() {
		return nil, errOffline
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	reply, err := s.conn.RequestMsgWithContext(ctx, m)
	return reply, s.explain(err)
}

// answer is the union of the server's replies, as far as the store reads them.
type answer struct {
	Error     *jetstream.APIError    `json:"error"`
	State     jetstream.StreamState  `json:"state"`
	Message   *storedMessage         `json:"message"`
	Config    jetstream.StreamConfig `json:"config"`
	Stream    string                 `json:"stream"`
	Seq       uint64                 `json:"seq"`
	Duplicate bool                   `json:"duplicate"`
}

type storedMessage struct {
	Subject string    `json:"subject"`
	Seq     uint64    `json:"seq"`
	Header  []byte    `json:"hdrs"`
	Data    []byte    `json:"data"`
	Time    time.Time `json:"time"`
}

func (s server) call(ctx context.Context, m *nats.Msg) (a answer, err error) {
	reply, err := s.request(ctx, m)
	if err == nil {
		err = json.Unmarshal(reply.Data, &a)
	}
	if err == nil && a.Error != nil {
		err = a.Error
	}
	return a, err
}

// query is the union of the requests about a stream.
type query struct {
	Seq      uint64    `json:"seq,omitzero"`
	Since    time.Time `json:"start_time,omitzero"`
	Next     string    `json:"next_by_subj,omitzero"`
	Last     string    `json:"last_by_subj,omitzero"`
	Batch    int       `json:"batch,omitzero"`
	Subjects string    `json:"subjects_filter,omitzero"`
	NoErase  bool      `json:"no_erase,omitzero"`
}

func (q query) message(verb, stream string) *nats.Msg {
	body, _ := json.Marshal(q) // fails only for a year beyond 9999, which the server then refuses
	return &nats.Msg{Subject: jetstream.DefaultAPIPrefix + verb + "." + stream, Data: body}
}

func (s server) ask(ctx context.Context, verb, stream string, q query) (answer, error) {
	a, err := s.call(ctx, q.message("STREAM."+verb, stream))
	if err != nil {
		err = fmt.Errorf("natsstore: stream %q: %w", stream, err)
	}
	return a, err
}

// get returns a message, or nil. It asks the stream's leader, where the client
// library would take the answer of a replica that lags.
func (s server) get(ctx context.Context, stream string, q query) (*storedMessage, error) {
	a, err := s.ask(ctx, "MSG.GET", stream, q)
	if hasCode(err, jetstream.JSErrCodeMessageNotFound) {
		return nil, nil
	}
	return a.Message, err
}

func (s server) info(ctx context.Context, stream string) (answer, error) {
	return s.ask(ctx, "INFO", stream, query{})
}

func (s server) state(ctx context.Context, stream string) (jetstream.StreamState, error) {
	a, err := s.info(ctx, stream)
	return a.State, err
}

func hasCode(err error, code jetstream.ErrorCode) bool {
	refusal, ok := errors.AsType[*jetstream.APIError](err)
	return ok && refusal.ErrorCode == code
}

// header returns the message's headers, or none if they are beyond reading.
func (m *storedMessage) header() nats.Header {
	header, _ := nats.DecodeHeadersMsg(m.Header)
	return header
}
