package natsstore

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

// maxParallel is how many requests one job has under way.
const maxParallel = 32

var errOffline = errors.New("natsstore: not connected to NATS")

// server makes the store's requests to JetStream. Each has a timeout, and fails at once while the connection is down.
type server struct {
	conn *nats.Conn
	js   jetstream.JetStream
	// loading bounds the requests whose reply is a whole event. Too many large
	// ones would make the connection a slow consumer. A count also takes a subscription.
	loading *semaphore.Weighted
}

func newServer(conn *nats.Conn, js jetstream.JetStream) server {
	return server{conn, js, semaphore.NewWeighted(maxParallel)}
}

// response is the union of the server's replies, as far as the store reads them.
type response struct {
	Error     *jetstream.APIError    `json:"error"`
	State     jetstream.StreamState  `json:"state"`
	Message   *storedMessage         `json:"message"`
	Config    jetstream.StreamConfig `json:"config"`
	Stream    string                 `json:"stream"`
	Seq       uint64                 `json:"seq"`
	Total     int                    `json:"total"` // subjects that match, of which State may list only the first
	Duplicate bool                   `json:"duplicate"`
}

type storedMessage struct {
	Subject string    `json:"subject"`
	Seq     uint64    `json:"seq"`
	Header  []byte    `json:"hdrs"`
	Data    []byte    `json:"data"`
	Time    time.Time `json:"time"`

	parsed nats.Header // stands for Header, if the message came in a batch
}

// header returns the message's headers, or none if they cannot be parsed.
func (m *storedMessage) header() nats.Header {
	if m.parsed != nil {
		return m.parsed
	}
	header, _ := nats.DecodeHeadersMsg(m.Header)
	return header
}

func (s server) request(ctx context.Context, m *nats.Msg) (r response, err error) {
	if !s.conn.IsConnected() {
		return r, errOffline
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	reply, err := s.conn.RequestMsgWithContext(ctx, m)
	if err != nil {
		return r, s.explain(err)
	}
	err = json.Unmarshal(reply.Data, &r)
	if err == nil && r.Error != nil {
		err = r.Error
	}
	return r, err
}

func hasCode(err error, code jetstream.ErrorCode) bool {
	refusal, ok := errors.AsType[*jetstream.APIError](err)
	return ok && refusal.ErrorCode == code
}

// wasRefused reports whether the server has answered with an error. After any other error, it may have done what was asked.
func wasRefused(err error) bool {
	_, refused := errors.AsType[*jetstream.APIError](err)
	return refused || errors.Is(err, driver.ErrFull)
}

// query is the union of the requests about a stream.
type query struct {
	Seq      uint64    `json:"seq,omitzero"`
	Since    time.Time `json:"start_time,omitzero"`
	Next     string    `json:"next_by_subj,omitzero"`
	Last     string    `json:"last_by_subj,omitzero"`
	Batch    int       `json:"batch,omitzero"`
	MaxBytes int       `json:"max_bytes,omitzero"`
	Subjects string    `json:"subjects_filter,omitzero"`
	NoErase  bool      `json:"no_erase,omitzero"`
}

func (q query) message(verb, stream string) *nats.Msg {
	body, _ := json.Marshal(q) // fails only for a year beyond 9999, and the server then refuses the empty request
	return &nats.Msg{Subject: jetstream.DefaultAPIPrefix + verb + "." + stream, Data: body}
}

// api makes a request of JetStream's API for streams.
func (s server) api(ctx context.Context, verb, stream string, q query) (response, error) {
	r, err := s.request(ctx, q.message("STREAM."+verb, stream))
	if err != nil {
		err = fmt.Errorf("natsstore: stream %q: %w", stream, err)
	}
	return r, err
}

// get returns a message, or nil if there is none or the request fails. It asks the
// stream's leader, whereas nats.go would accept the answer of a replica that lags.
func (s server) get(ctx context.Context, stream string, q query) (*storedMessage, error) {
	if holdsEvents(stream) {
		if err := s.loading.Acquire(ctx, 1); err != nil {
			return nil, err
		}
		defer s.loading.Release(1)
	}
	r, err := s.api(ctx, "MSG.GET", stream, q)
	if hasCode(err, jetstream.JSErrCodeMessageNotFound) {
		return nil, nil
	}
	return r.Message, err
}

func (s server) info(ctx context.Context, stream string) (response, error) {
	return s.api(ctx, "INFO", stream, query{})
}

func (s server) state(ctx context.Context, stream string) (jetstream.StreamState, error) {
	r, err := s.info(ctx, stream)
	return r.State, err
}

// statusError describes a reply that is a status, and no message of a stream.
func statusError(m *nats.Msg) error {
	if m.Header.Get("Status") == "503" {
		return nats.ErrNoResponders
	}
	return errors.New(m.Header.Get("Description"))
}

// seqs has the sequence number of one message for each topic and partition that has any.
type seqs map[topicPartition]uint64

// findInPartitions looks for one message in each partition of each subscription.
func (s *store) findInPartitions(ctx context.Context, subscriptions subscriptionList, find func(context.Context, topicPartition) (*storedMessage, error)) (seqs, error) {
	all := s.layout.topicPartitions(subscriptions)
	numbers, err := inParallel(ctx, all, func(ctx context.Context, at topicPartition) (uint64, error) {
		m, err := find(ctx, at)
		if m == nil {
			return 0, err
		}
		return m.Seq, nil
	})
	found := seqs{}
	for i, seq := range numbers {
		if seq > 0 {
			found[all[i]] = seq
		}
	}
	return found, err
}

// inParallel runs the job for each input, until one fails. It returns the
// results in the order of the inputs, even after an error; jobs that did not run leave a zero value.
func inParallel[In, Out any](ctx context.Context, inputs []In, job func(context.Context, In) (Out, error)) ([]Out, error) {
	results := make([]Out, len(inputs))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(maxParallel)
	for i, input := range inputs {
		group.Go(func() (err error) {
			if ctx.Err() != nil {
				return ctx.Err()
			}
			results[i], err = job(ctx, input)
			return err
		})
	}
	return results, group.Wait()
}

// forEach is inParallel for jobs without a result.
func forEach[In any](ctx context.Context, inputs []In, job func(context.Context, In) error) error {
	_, err := inParallel(ctx, inputs, func(ctx context.Context, input In) (struct{}, error) { return struct{}{}, job(ctx, input) })
	return err
}
