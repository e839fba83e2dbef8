package natsstore

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

// substituteSuffix is added to a message ID that the server has made unusable.
const substituteSuffix = "+"

// send stores a message. ErrFull means that it was not stored; after any other
// error it may have been. It may change the message's ID.
//
// It works around a fault in clusters of 2.11. These remember the ID of a message that
// they have refused, and for the whole duplicate window answer that it is "in process".
// Every process then switches to the same substitute ID, so repeats are still recognised.
func (s server) send(ctx context.Context, m *nats.Msg) (response, error) {
	const idInProcess = 10158
	for flushed := false; ; flushed = !flushed {
		ack, err := s.request(ctx, m)
		if full := asNoSpace(ack.Stream, err); full != nil {
			return ack, full
		}
		if !hasCode(err, idInProcess) {
			return ack, err
		}
		if flushed { // nothing is under way, so the ID is that of a refused message
			m.Header.Set(jetstream.MsgIDHeader, m.Header.Get(jetstream.MsgIDHeader)+substituteSuffix)
			continue
		}
		if err := s.flushOldCluster(ctx, ack.Stream, m, err); err != nil {
			return ack, err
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
		return &noSpaceError{stream: stream, reason: "maximum bytes exceeded"} // another refusal would make the substitute ID unusable too
	}
	// Send a message that is sure to be refused. 2.11 refuses it only after it has dealt with all earlier ones.
	impossible := nats.Header{jetstream.ExpectedLastSeqHeader: {strconv.FormatInt(1<<60, 10)}}
	_, err = s.request(ctx, &nats.Msg{Subject: m.Subject, Header: impossible})
	if hasCode(err, jetstream.JSErrCodeStreamWrongLastSequence) {
		return nil
	}
	return errors.Join(conflict, err)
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

// pruningHelps reports whether pruning events frees the space that is lacking.
func (e *noSpaceError) pruningHelps() bool { return e.shared || isEventStream(e.stream) }

func (e *noSpaceError) Error() string {
	remedy := "let the subscribers catch up, or raise natsstore's MaxBytes or the server's limit"
	if !e.pruningHelps() {
		remedy = enlargeRemedy(e.stream)
	}
	return fmt.Sprintf("%v: JetStream has no room in stream %q (%s); %s", driver.ErrFull, e.stream, e.reason, remedy)
}

func (*noSpaceError) Unwrap() error { return driver.ErrFull }

// enlargeRemedy is the advice for a full stream whose size no option sets.
func enlargeRemedy(stream string) string { return fmt.Sprintf("raise max_bytes of stream %q", stream) }

// compareAndSet stores data under the subject only if its latest message is seq, or it has none and seq is zero.
func (s server) compareAndSet(ctx context.Context, subject string, seq uint64, header nats.Header, data []byte) (stored bool, err error) {
	next, err := s.replace(ctx, subject, seq, header, data)
	return next > 0, err
}

// replace is compareAndSet, but returns the number of the new message, or zero.
func (s server) replace(ctx context.Context, subject string, seq uint64, header nats.Header, data []byte) (uint64, error) {
	const changed, changing = jetstream.JSErrCodeStreamWrongLastSequence, 10164
	header.Set(jetstream.ExpectedLastSubjSeqHeader, strconv.FormatUint(seq, 10))
	ack, err := s.send(ctx, &nats.Msg{Subject: subject, Header: header, Data: data})
	switch {
	case hasCode(err, changed), hasCode(err, changing):
		return 0, nil
	case err != nil:
		return 0, err
	}
	return ack.Seq, nil
}
