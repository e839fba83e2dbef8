package natsstore

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/plugbus/plugbus/bus/internal/seam"
)

const (
	requestTimeout = 2 * time.Second
	fanOut         = 32 // requests that one job has under way
)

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
	return s.conn.RequestMsgWithContext(ctx, m)
}

// answer is the union of the server's replies, as far as the store reads them.
type answer struct {
	Error   *jetstream.APIError   `json:"error"`
	State   jetstream.StreamState `json:"state"`
	Message *storedMessage        `json:"message"`
	Config  struct {
		MaxBytes int64 `json:"max_bytes"`
	} `json:"config"`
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

func (s server) state(ctx context.Context, stream string) (jetstream.StreamState, error) {
	a, err := s.ask(ctx, "INFO", stream, query{})
	return a.State, err
}

// count returns how many messages after seq match the filter, and when the
// first was stored. Any replica may answer.
func (s server) count(ctx context.Context, stream, filter string, seq uint64) (n int, first time.Time, err error) {
	reply, err := s.request(ctx, query{Seq: seq + 1, Next: filter, Batch: 1}.message("DIRECT.GET", stream))
	if err != nil {
		return 0, first, fmt.Errorf("natsstore: stream %q: %w", stream, err)
	}
	// The server's headers come after the message's own.
	pending, stamps := reply.Header.Values("Nats-Num-Pending"), reply.Header.Values(jetstream.TimeStampHeaer)
	if len(pending) == 0 || len(stamps) == 0 {
		if reply.Header.Get("Status") == "404" {
			return 0, first, nil
		}
		return 0, first, fmt.Errorf("natsstore: stream %q cannot be counted: %s", stream, reply.Header.Get("Description"))
	}
	if n, err = strconv.Atoi(pending[len(pending)-1]); err == nil {
		first, err = time.Parse(time.RFC3339Nano, stamps[len(stamps)-1])
	}
	return n + 1, first, err
}

// send stores a message. ErrFull means that it was not stored; after any other
// error it may have been.
func (s server) send(ctx context.Context, m *nats.Msg) error {
	_, err := s.call(ctx, m)
	if refusal, ok := errors.AsType[*jetstream.APIError](err); ok && isLimit(refusal) {
		return fmt.Errorf("%w: JetStream has no room (%s); let the subscribers catch up, or raise natsstore's MaxBytes or the server's limit",
			seam.ErrFull, refusal.Description)
	}
	return err
}

func isLimit(refusal *jetstream.APIError) bool {
	const accountFull, serverFull, storeFailed = 10002, 10023, 10077
	return hasCode(refusal, accountFull) || hasCode(refusal, serverFull) ||
		hasCode(refusal, storeFailed) && strings.Contains(refusal.Description, "maximum")
}

// replace stores data under the subject, unless its latest message is another
// than seq, which is zero for none.
func (s server) replace(ctx context.Context, subject string, seq uint64, data []byte) (stored bool, err error) {
	const changed, changing = jetstream.JSErrCodeStreamWrongLastSequence, 10164
	header := nats.Header{jetstream.ExpectedLastSubjSeqHeader: {strconv.FormatUint(seq, 10)}}
	err = s.send(ctx, &nats.Msg{Subject: subject, Header: header, Data: data})
	if hasCode(err, changed) || hasCode(err, changing) {
		return false, nil
	}
	return err == nil, err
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
