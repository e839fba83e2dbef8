package sqlstore

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus/internal/dispatch"
	"github.com/plugbus/plugbus/bus/internal/driver"
)

// withBusyPartition makes a queue that has all partitions, and a pending ack in the first.
// kept shares with a newcomer, and returns how many the queue still claims.
func withBusyPartition() (s *store, kept func() int) {
	const me, newcomer = 1, 2
	s = &store{acks: []ack{{partition: 0}}}
	q := &queue{store: s, handlers: driver.Subscriptions{"a": {}}, hasWorkers: true}
	q.dispatcher = dispatch.New(q, dispatch.Options[rowRef]{})
	r := &record{members: []member{{lease: me, parts: ^partitions(0)}, {lease: newcomer, topics: "a", runs: true, live: true}}}
	return s, func() int {
		q.rebalance(r, me)
		return r.members[0].parts.size()
	}
}

func TestIdlePartitionsLeaveTogetherWithBusyOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, kept := withBusyPartition()
		require.Equal(t, partitionCount, kept())
		time.Sleep(revokeWait / 2)
		require.Equal(t, partitionCount, kept())
		s.acks = nil
		require.Equal(t, partitionCount/2, kept())
	})
}

func TestIdlePartitionsDoNotWaitForEver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, kept := withBusyPartition()
		require.Equal(t, partitionCount, kept())
		time.Sleep(revokeWait)
		require.Equal(t, partitionCount/2+1, kept())
	})
}

// Otherwise two processes that each lack a handler pass the partition back and forth, and neither reads it.
func TestPartitionThatIsHandedBackIsReadAgain(t *testing.T) {
	t.Parallel()
	const me, other, all = 1, 2, ^partitions(0)
	q := &queue{store: &store{}, handlers: driver.Subscriptions{"a": {}}, hasWorkers: true, owned: all, unroutable: map[partitions]string{}}
	q.dispatcher = dispatch.New(q, dispatch.Options[rowRef]{Partitions: partitionCount})
	q.dispatcher.Add(&message{Event: &driver.Event{Origin: &driver.Origin{Topic: "b"}}, Seq: 1, Unroutable: true})
	r := &record{members: []member{{lease: me, parts: all}, {lease: other, topics: "b", runs: true, live: true}}}
	q.rebalance(r, me)
	require.Equal(t, partitions(1), r.members[1].parts)
	q.useClaims()

	r.members[0].parts, r.members[1].parts = all, 0
	q.rebalance(r, me)
	require.Equal(t, all, q.wanted)
}
