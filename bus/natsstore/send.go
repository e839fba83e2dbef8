package natsstore

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

// substituteMark is added to a message ID that the server has made unusable.
const substituteMark = "+"

// send stores a message. ErrFull means that it was not stored; after any other
// error it may have been.
//
// A cluster of 2.11 remembers the ID of a message that it has refused, and for
// the whole duplicate window answers that this message is still being stored.
// Every process then takes the same substitute ID, so repeats are still known.
func (s server) send(ctx context.Context, m *nats.Msg) (answer, error) {
	const idInProcess = 10158
	for flushed := false; ; flushed = !flushed {
		a, err := s.call(ctx, m)
		if full := asNoSpace(a.Stream, err); full != nil {
			return a, full
		}
		if !hasCode(err, idInProcess) {
			return a, err
		}
		if flushed { // the ID is in process although nothing is under way
			m = withSubstituteID(m)
			continue
		}
		if err := s.flushOldCluster(ctx, a.Stream, m, err); err != nil {
			return a, err
		}
	}
}

// flushOldCluster waits until the stream has stored or refused all that was
// sent before, so that an ID which is still in process is one that it refused.
// It returns conflict on a later server, where such an ID is really under way.
func (s server) flushOldCluster(ctx context.Context, stream string, m *nats.Msg, conflict error) error {
	const messageOverhead = 34 // bytes that the server stores beside a message
	info, err := s.info(ctx, stream)
	switch limit := info.Config.MaxBytes; {
	case err != nil:
		return err
	case !strings.HasPrefix(info.Config.Metadata["_nats.ver"], "2.11."):
		return conflict
	case limit > 0 && int64(info.State.Bytes)+int64(m.Size()+messageOverhead) >= limit:
		return &noSpaceError{stream: stream, reason: "maximum bytes exceeded"} // a try would spoil the next ID too
	}
	// No stream has this sequence, and 2.11 finds that out in the order of arrival.
	impossible := nats.Header{jetstream.ExpectedLastSeqHeader: {strconv.FormatInt(1<<60, 10)}}
	_, err = s.call(ctx, &nats.Msg{Subject: m.Subject, Header: impossible})
	if hasCode(err, jetstream.JSErrCodeStreamWrongLastSequence) {
		return nil
	}
	return errors.Join(conflict, err)
}

func withSubstituteID(m *nats.Msg) *nats.Msg {
	header := maps.Clone(m.Header)
	header.Set(jetstream.MsgIDHeader, header.Get(jetstream.MsgIDHeader)+substituteMark)
	return &nats.Msg{Subject: m.Subject, Header: header, Data: m.Data}
}

// noSpaceError is JetStream's refusal of a message because a limit is reached.
type noSpaceError struct {
	stream, reason string
	shared         bool // the limit is the account's or the server's, not the stream's own
}

// asNoSpace returns nil unless the error is such a refusal.
func asNoSpace(stream string, err error) *noSpaceError {
	const accountFull, serverFull, storeFailed = 10002, 10023, 10077
	refusal, _ := errors.AsType[*jetstream.APIError](err)
	switch {
	case hasCode(err, accountFull), hasCode(err, serverFull):
		return &noSpaceError{stream: stream, reason: refusal.Description, shared: true}
	case hasCode(err, storeFailed) && strings.Contains(refusal.Description, "maximum"):
		return &noSpaceError{stream: stream, reason: refusal.Description}
	}
	return nil
}

// eventsTakeIt reports whether pruning events gives the room back.
func (e *noSpaceError) eventsTakeIt() bool { return e.shared || holdsEvents(e.stream) }

func (e *noSpaceError) Error() string {
	remedy := "let the subscribers catch up, or raise natsstore's MaxBytes or the server's limit"
	if !e.eventsTakeIt() {
		remedy = enlarge(e.stream)
	}
	return fmt.Sprintf("%v: JetStream has no room in stream %q (%s); %s", driver.ErrFull, e.stream, e.reason, remedy)
}

func (*noSpaceError) Unwrap() error { return driver.ErrFull }

// enlarge is the remedy for a stream that no option gives a size.
func enlarge(stream string) string { return fmt.Sprintf("raise max_bytes of stream %q", stream) }

// replace stores data under the subject, unless its latest message is another
// than seq, which is zero for none.
func (s server) replace(ctx context.Context, subject string, seq uint64, header nats.Header, data []byte) (stored bool, err error) {
	const changed, changing = jetstream.JSErrCodeStreamWrongLastSequence, 10164
	header.Set(jetstream.ExpectedLastSubjSeqHeader, strconv.FormatUint(seq, 10))
	_, err = s.send(ctx, &nats.Msg{Subject: subject, Header: header, Data: data})
	if hasCode(err, changed) || hasCode(err, changing) {
		return false, nil
	}
	return err == nil, err
}
