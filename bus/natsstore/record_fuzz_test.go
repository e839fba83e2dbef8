package natsstore

import (
	"bytes"
	"encoding/json"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// storedIn returns the data of the fixtures' messages whose subjects have that prefix.
func storedIn(f testing.TB, prefix string) (all [][]byte) {
	for _, name := range []string{"format1", "format2"} {
		text, err := os.ReadFile("testdata/" + name + ".json")
		require.NoError(f, err)
		var dump struct {
			Streams []struct {
				Messages []struct{ Subject, Data string }
			}
		}
		require.NoError(f, json.Unmarshal(text, &dump))
		for _, stream := range dump.Streams {
			for _, m := range stream.Messages {
				if strings.HasPrefix(m.Subject, prefix) {
					all = append(all, []byte(m.Data))
				}
			}
		}
	}
	require.NotEmpty(f, all)
	return all
}

// Each process rewrites the records that it reads, so what it does not read is lost.
func TestStoredRecordsAndNotesAreReadWhole(t *testing.T) {
	t.Parallel()
	for prefix, empty := range map[string]func() any{
		"plugbus.client.":        func() any { return &record{} },
		"plugbus.redrive.@note.": func() any { return &note{} },
	} {
		for _, data := range storedIn(t, prefix) {
			decoder := json.NewDecoder(bytes.NewReader(data))
			decoder.DisallowUnknownFields()
			require.NoError(t, decoder.Decode(empty()))
		}
	}
}

func FuzzARecordIsRefusedOrUsable(f *testing.F) {
	for _, data := range storedIn(f, "plugbus.client.") {
		f.Add(data, uint64(7))
	}
	f.Add([]byte(`{"names":["c"],"members":{},"partitions":[{}],"history":{"changes":[{"kind":"ended","spans":{"-1":{"last":9}},"subscription":{"topic":"a"}}]}}`), uint64(1))
	f.Add([]byte(`{"names":["c"],"members":{},"history":{"changes":[],"pending":{}}}`), uint64(1))
	f.Fuzz(func(t *testing.T, data []byte, seq uint64) {
		r := &record{}
		if valid := r.decode(data); !valid {
			return
		}
		// Empty and nil mean the same, but omitzero leaves out only a history whose fields are nil.
		if len(r.History.Changes) == 0 {
			r.History.Changes = nil
		}
		if len(r.History.Pending) == 0 {
			r.History.Pending = nil
		}
		written, err := json.Marshal(r)
		if err != nil {
			return // a time whose zone is out of range
		}
		again := &record{}
		require.True(t, again.decode(written))
		rewritten, err := json.Marshal(again.clone())
		require.NoError(t, err)
		require.Equal(t, string(written), string(rewritten))

		topics := []string{redriveTopic, "a"}
		for _, c := range r.History.Changes {
			topics = append(topics, c.Subscription.Topic)
		}
		for _, s := range r.Subscriptions {
			topics = append(topics, s.Topic)
		}
		for p := range r.Partitions {
			r.assignee(p)
			for _, topic := range topics {
				require.Equal(t, seq, r.deliveryOf(place{topic, p, seq}).seq)
			}
		}
	})
}

// The bytes are pairs: the distance to a gap, and its length.
func FuzzGapsAndSpansAgree(f *testing.F) {
	f.Add([]byte{2, 3, 0, 1, 4, 4}, true, uint8(3), uint8(4), uint8(11))
	f.Add([]byte{}, false, uint8(0), uint8(9), uint8(2))
	f.Fuzz(func(t *testing.T, steps []byte, off bool, cursor, after, last uint8) {
		var all gaps
		var end uint64
		for step := range slices.Chunk(steps[:min(len(steps), 16)&^1], 2) {
			start := end + uint64(step[0]%16)
			end = start + uint64(step[1]%16)
			all = append(all, gap{span{start, end}, 1})
		}
		if off {
			all = append(all, gap{span{end, never}, 1})
		}
		s, wanted := subscription{ID: 1, Topic: "a"}, span{uint64(after), uint64(last)}
		gets, left := all.spansAfter(s, uint64(cursor)), all.without(wanted)
		for seq := uint64(1); seq < 300; seq++ {
			listed := slices.ContainsFunc(gets, func(each span) bool { return each.has(seq) })
			if listed != (seq > uint64(cursor) && !all.skips(s, seq)) || left.skips(s, seq) != (all.skips(s, seq) && !wanted.has(seq)) {
				t.Fatalf("message %d: the gaps %v give %v after %d, and are %v without %v", seq, all, gets, cursor, left, wanted)
			}
		}
		require.Equal(t, off, left.endless())
	})
}

func FuzzADeadLetterKeepsItsPayload(f *testing.F) {
	for _, data := range storedIn(f, "plugbus.dead.") {
		f.Add(data)
	}
	f.Add([]byte("{\"attempts\":\"x\"}\n\n\xff"))
	f.Fuzz(func(t *testing.T, data []byte) {
		e, info := readDeadLetter(&storedMessage{Data: data})
		if strings.Contains(string(info.Error), "the dead letter is damaged") && bytes.Equal(e.Data, data) {
			return
		}
		_, payload, _ := bytes.Cut(data, []byte("\n"))
		if e.malformed != nil { // or else the payload was a whole CloudEvent
			require.Equal(t, string(payload), string(e.Data))
		}
	})
}
