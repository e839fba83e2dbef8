package natsstore

import (
	"context"
	"encoding/json"
	"fmt"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// pull is the limits of one request for messages.
type pull struct {
	messages int
	bytes    int // zero for one message of any size
}

func (p pull) large() bool { return p.bytes == 0 }

// pullResult is how a pull has ended. It is zero for one that got all that it asked for.
type pullResult struct {
	expired     bool // the consumer had no more
	nextExceeds int  // the next message is larger than this
}

// puller makes a consumer's pulls, one at a time. nats.go's iterator would not do,
// as it has one size for all pulls, and does not tell of a message that is larger.
type puller struct {
	conn     *nats.Conn
	subject  string
	maxBatch int
	inbox    *nats.Subscription
	replies  chan *nats.Msg
}

// newPuller returns a puller, which the caller must close.
func (s server) newPuller(consumer *jetstream.ConsumerInfo) (p *puller, err error) {
	const statuses = 16 // space for the heartbeats and the end of a pull, beside its messages
	p = &puller{
		conn: s.conn, subject: jetstream.DefaultAPIPrefix + "CONSUMER.MSG.NEXT." + consumer.Stream + "." + consumer.Name,
		maxBatch: consumer.Config.MaxRequestBatch, replies: make(chan *nats.Msg, maxAhead+statuses),
	}
	p.inbox, err = s.conn.ChanSubscribe(s.conn.NewInbox(), p.replies)
	return p, err
}

func (p *puller) close() {
	_ = p.inbox.Unsubscribe() // fails only if the connection is closed
}

// pull asks for messages, and passes on each as it comes, until the server will send no more.
func (p *puller) pull(ctx context.Context, limits pull, receive func(*nats.Msg) error) (pullResult, error) {
	if p.maxBatch > 0 {
		limits.messages = min(limits.messages, p.maxBatch)
	}
	if err := p.request(limits); err != nil {
		return pullResult{}, err
	}
	silence := time.NewTimer(maxPullSilence)
	defer silence.Stop()
	for {
		var m *nats.Msg
		select {
		case m = <-p.replies:
			silence.Reset(maxPullSilence)
		case <-silence.C:
			return pullResult{}, fmt.Errorf("the server does not answer: %w", context.DeadlineExceeded)
		case <-ctx.Done():
			return pullResult{}, ctx.Err()
		}
		if m.Reply == "" { // an event may have a header Status too, but it comes with a subject for its acknowledgement
			result, ended, err := readStatus(m)
			if ended {
				return result, err
			}
			continue
		}
		limits.messages--
		limits.bytes -= m.Size() // as the server counts
		if err := receive(m); err != nil || limits.messages == 0 || limits.bytes == 0 {
			return pullResult{}, err
		}
	}
}

func (p *puller) request(limits pull) error {
	request := struct {
		Batch     int           `json:"batch"`
		MaxBytes  int           `json:"max_bytes,omitzero"`
		Expires   time.Duration `json:"expires"`
		Heartbeat time.Duration `json:"idle_heartbeat,omitzero"`
	}{limits.messages, limits.bytes, pullExpiry, pullHeartbeat}
	if limits.large() {
		request.Expires, request.Heartbeat = largePullExpiry, 0
	}
	body, err := json.Marshal(request)
	if err != nil {
		return err
	}
	return p.conn.PublishRequest(p.subject, p.inbox.Subject, body)
}

// readStatus reports whether a status from the server ends the pull, and how.
func readStatus(m *nats.Msg) (result pullResult, ended bool, err error) {
	const heartbeat, timeout = "100", "408"
	status, description := m.Header.Get("Status"), m.Header.Get("Description")
	switch {
	case status == heartbeat, description == "Batch Completed": // that follows the last message of the previous pull
		return result, false, nil
	case status == timeout:
		result.expired = true
	case description == "Message Size Exceeds MaxBytes":
		result.nextExceeds, err = strconv.Atoi(m.Header.Get("Nats-Pending-Bytes"))
	default:
		err = statusError(m)
	}
	return result, true, err
}
