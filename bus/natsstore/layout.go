package natsstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/sqldb"
)

const (
	format        = 1
	formatKey     = "plugbus.format"
	partitionsKey = "plugbus.partitions"

	// maxMessage fits the largest event. That event's dead letter, which adds the
	// error and the stack, still fits the server's default limit of 1 MiB.
	maxMessage   = 640 << 10
	maxConsumers = 100_000
)

// layout names the streams and subjects of one bus.
type layout struct {
	name       string
	partitions int
}

func (l layout) events() string  { return l.name }
func (l layout) clients() string { return l.name + "_clients" }
func (l layout) dead() string    { return l.name + "_dead" }
func (l layout) keys() string    { return l.name + "_keys" }

// isEventStream tells the stream of events from the bus's others. No bus's name has an underscore.
func isEventStream(stream string) bool { return !strings.Contains(stream, "_") }

// holdsEvents reports whether the stream is that of the events, or of the dead letters.
func holdsEvents(stream string) bool {
	return isEventStream(stream) || strings.HasSuffix(stream, "_dead")
}

// subject joins tokens below the bus's name. A dot within one becomes a tilde,
// which no name contains.
func (l layout) subject(tokens ...string) string {
	subject := l.name
	for _, token := range tokens {
		subject += "." + strings.ReplaceAll(token, ".", "~")
	}
	return subject
}

func (l layout) partitionOf(key string) int { return sqldb.Partition(key, l.partitions) }

// eventSubject is where a topic's events are published, for all its subscribers.
func (l layout) eventSubject(topic string, partition int) string {
	return l.subject("event", topic, strconv.Itoa(partition))
}

// redriveSubject is where events for one client alone are sent.
func (l layout) redriveSubject(client string, partition int) string {
	return l.subject("redrive", client, strconv.Itoa(partition))
}

// nameIn returns the topic or client in the third token of a subject.
func nameIn(subject string) string {
	_, rest, _ := strings.Cut(subject, ".")
	_, rest, _ = strings.Cut(rest, ".")
	token, _, _ := strings.Cut(rest, ".")
	return strings.ReplaceAll(token, "~", ".")
}

func (l layout) isRedrive(subject string) bool {
	return strings.HasPrefix(subject[len(l.name):], ".redrive.")
}

// topicOf returns the topic of a message in the stream of events, and the one through which a client gets it.
func (l layout) topicOf(subject string, header nats.Header) (topic, subscribed string) {
	if l.isRedrive(subject) {
		return header.Get("ce-type"), redriveTopic
	}
	return nameIn(subject), nameIn(subject)
}

// topicPartition is the messages of one subscription in one partition.
type topicPartition struct {
	subscription
	partition int
}

func (l layout) topicPartitions(subscriptions subscriptionList) (all []topicPartition) {
	for _, s := range subscriptions {
		for p := range l.partitions {
			all = append(all, topicPartition{s, p})
		}
	}
	return all
}

// filter returns the subject, which may have a wildcard, of a client's messages in a topic and partition.
func (l layout) filter(client string, at topicPartition) string {
	if at.Topic == redriveTopic {
		return l.redriveSubject(client, at.partition)
	}
	return l.eventSubject(at.Topic, at.partition)
}

// filterAll is filter for all partitions together.
func (l layout) filterAll(client string, s subscription) string {
	if s.Topic == redriveTopic {
		return l.subject("redrive", client, "*")
	}
	return l.subject("event", s.Topic, "*")
}

func (l layout) streams() []string { return []string{l.events(), l.clients(), l.dead(), l.keys()} }

// openStreams checks the streams that exist, creates the others, and returns the names of those that it created.
func (s *store) openStreams(ctx context.Context) (l layout, created []string, err error) {
	o := s.options
	o.Partitions = cmp.Or(s.layout.partitions, o.Partitions) // a layout that is in use cannot change
	l = layout{name: o.Name, partitions: cmp.Or(o.Partitions, s.backup.partitions, defaultPartitions)}
	open := func(want jetstream.StreamConfig, requiredSize func(replicas int) (int64, error)) (jetstream.StreamConfig, error) {
		want.Replicas, want.Discard = o.Replicas, jetstream.DiscardNew
		stream, isNew, err := s.server.findOrCreateStream(ctx, want, requiredSize)
		if err != nil {
			return want, err
		}
		if isNew {
			created = append(created, want.Name)
		}
		return s.server.checkStream(ctx, stream, want)
	}

	// Listing the partitions makes the server refuse a message that nobody would read.
	subjects := []string{l.subject("redrive", ">")}
	for p := range l.partitions {
		subjects = append(subjects, l.eventSubject("*", p))
	}
	events, err := open(jetstream.StreamConfig{
		Name: l.events(), Subjects: subjects, AllowDirect: true,
		MaxBytes: o.MaxBytes, MaxMsgSize: maxMessage, MaxConsumers: maxConsumers,
		Metadata: map[string]string{formatKey: strconv.Itoa(format), partitionsKey: strconv.Itoa(l.partitions)},
	}, func(replicas int) (int64, error) { return s.server.defaultSize(ctx, replicas) })
	if err != nil {
		return l, created, err
	}
	l.partitions, err = strconv.Atoi(events.Metadata[partitionsKey])
	switch {
	case err != nil || l.partitions < 1 || l.partitions > maxPartitions:
		return l, created, fmt.Errorf("natsstore: the metadata of stream %q has lost %q; restore it", l.events(), partitionsKey)
	case o.Partitions != 0 && o.Partitions != l.partitions:
		return l, created, fmt.Errorf("natsstore: option Partitions is %d, but stream %q was made with %d, and a change would break the order of keys; remove the option",
			o.Partitions, l.events(), l.partitions)
	}

	for _, other := range []struct {
		config  jetstream.StreamConfig
		divisor int64 // if the account requires a size, it is that of the events divided by this
	}{
		{jetstream.StreamConfig{Name: l.clients(), Subjects: []string{l.subject("client", "*")}, MaxMsgsPerSubject: 1}, 16},
		{jetstream.StreamConfig{Name: l.dead(), Subjects: []string{l.subject("dead", ">")}, AllowDirect: true}, 4},
		{jetstream.StreamConfig{Name: l.keys(), Subjects: []string{l.subject("key", "*")}, MaxAge: driver.IdempotencyWindow}, 4},
	} {
		config := other.config
		config.Metadata = map[string]string{formatKey: strconv.Itoa(format)}
		size := func(int) (int64, error) { return max(events.MaxBytes/other.divisor, minPayload), nil }
		if _, err := open(config, size); err != nil {
			return l, created, err
		}
	}
	return l, created, nil
}

func (s server) findOrCreateStream(ctx context.Context, want jetstream.StreamConfig, requiredSize func(replicas int) (int64, error)) (stream jetstream.Stream, created bool, err error) {
	stream, err = s.js.Stream(ctx, want.Name)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		stream, err = s.createStream(ctx, want, requiredSize)
		if err == nil {
			return stream, true, nil
		}
		// Another process may have just created it, and the error may be about a limit that this used up.
		if theirs, err := s.js.Stream(ctx, want.Name); err == nil {
			return theirs, false, nil
		}
	}
	switch {
	case errors.Is(err, nats.ErrNoResponders), hasCode(err, jetstream.JSErrCodeJetStreamNotEnabled), hasCode(err, jetstream.JSErrCodeJetStreamNotEnabledForAccount):
		err = fmt.Errorf("natsstore: opening stream %q: %w; enable JetStream on the server and for the account", want.Name, err)
	case err != nil:
		err = fmt.Errorf("natsstore: opening stream %q: %w", want.Name, s.explain(err))
	}
	return stream, false, err
}

// checkStream refuses a stream that the store cannot rely on, and returns its configuration.
// It changes only the replicas and the size, and those only if they are given.
func (s server) checkStream(ctx context.Context, stream jetstream.Stream, want jetstream.StreamConfig) (jetstream.StreamConfig, error) {
	have, size := stream.CachedInfo().Config, stream.CachedInfo().State.Bytes
	switch stored, err := strconv.Atoi(have.Metadata[formatKey]); {
	case err != nil:
		return have, fmt.Errorf("natsstore: stream %q was not made by plugbus; choose another Name", have.Name)
	case stored > format:
		return have, fmt.Errorf("natsstore: stream %q has format %d, and this program knows only format %d; upgrade plugbus", have.Name, stored, format)
	case have.Retention != jetstream.LimitsPolicy || have.Discard != jetstream.DiscardNew || have.MaxAge != want.MaxAge || have.MaxMsgsPerSubject > want.MaxMsgsPerSubject:
		return have, fmt.Errorf("natsstore: stream %q has been edited so that the server may discard what is still needed; restore retention=limits, discard=new, max_age=%v and max_msgs_per_subject=%d",
			have.Name, want.MaxAge, cmp.Or(want.MaxMsgsPerSubject, -1))
	case want.MaxBytes != 0 && want.MaxBytes != have.MaxBytes && uint64(want.MaxBytes) < size:
		return have, fmt.Errorf("natsstore: option MaxBytes is below the %d bytes in stream %q, so the server would discard events; shorten Retention first",
			size, have.Name)
	}
	changed := have
	changed.Replicas, changed.MaxBytes = cmp.Or(want.Replicas, have.Replicas), cmp.Or(want.MaxBytes, have.MaxBytes)
	if changed.Replicas != have.Replicas || changed.MaxBytes != have.MaxBytes {
		if _, err := s.js.UpdateStream(ctx, changed); err != nil {
			return have, fmt.Errorf("natsstore: applying Replicas and MaxBytes to stream %q: %w", have.Name, s.explain(err))
		}
	}
	return changed, nil
}
