package natsstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// The server's codes for what its limits, or an account's, do not allow.
const (
	codeNoPeers          jetstream.ErrorCode = 10005
	codeMaxConsumers     jetstream.ErrorCode = 10026
	codeMaxStreams       jetstream.ErrorCode = 10027
	codeMaxStorage       jetstream.ErrorCode = 10047
	codeNotClustered     jetstream.ErrorCode = 10074
	codeMaxBytesRequired jetstream.ErrorCode = 10113
	codeNoTier           jetstream.ErrorCode = 10120
	codeMaxStreamBytes   jetstream.ErrorCode = 10122
)

const (
	// largestDefaultSize bounds the stream of events where the account requires a size and Options has none.
	largestDefaultSize = 1 << 30
	consumersRemedy    = "each client needs one for each partition, so raise max_consumers, or make the bus with fewer Options.Partitions"
)

// explain adds the remedy to an error that a limit or a permission has caused.
func (s server) explain(err error) error {
	var remedy string
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		// The server reports these two as an error on the connection, so the request only times out.
		switch refusal := s.conn.LastError(); {
		case errors.Is(refusal, nats.ErrPermissionViolation):
			remedy = fmt.Sprintf("the connection's latest error is [%v], so give its user that permission", refusal)
		case errors.Is(refusal, nats.ErrMaxSubscriptionsExceeded):
			remedy = "the connection has reached max_subscriptions, so raise that to 100 more than clients times partitions"
		}
	case hasCode(err, codeMaxConsumers):
		remedy = "the limit on consumers is reached: " + consumersRemedy
	case hasCode(err, codeMaxStreams):
		remedy = "a bus needs four streams, so raise the account's max_streams"
	case hasCode(err, codeMaxStorage):
		remedy = "lower Options.MaxBytes, or raise the account's max_file or the server's max_file_store"
	case hasCode(err, codeMaxStreamBytes):
		remedy = "lower Options.MaxBytes, or raise the account's disk_max_stream_bytes"
	case hasCode(err, codeNoPeers), hasCode(err, codeNotClustered):
		remedy = "Options.Replicas, by default 3 in a cluster, must not exceed the servers that run and have room"
	case hasCode(err, codeNoTier):
		remedy = "set Options.Replicas to a number that the account has a tier for"
	}
	if remedy == "" {
		return err
	}
	return fmt.Errorf("%w; %s", err, remedy)
}

// createStream creates the stream. If the server refuses one of the store's defaults, it tries
// again without that. requiredSize supplies MaxBytes if the account requires one.
func (s server) createStream(ctx context.Context, config jetstream.StreamConfig, requiredSize func(replicas int) (int64, error)) (jetstream.Stream, error) {
	// This is only a guess, as a leaf node has a cluster name even when it is alone.
	replicasGuessed := config.Replicas == 0 && s.conn.ConnectedClusterName() != ""
	if replicasGuessed {
		config.Replicas = clusterReplicas
	}
	for {
		stream, err := s.js.CreateStream(ctx, config)
		switch {
		case hasCode(err, codeNotClustered) && replicasGuessed:
			config.Replicas, replicasGuessed = 1, false
		case hasCode(err, codeMaxConsumers) && config.MaxConsumers != 0:
			config.MaxConsumers = 0 // the account's limit then applies
		case hasCode(err, codeMaxBytesRequired) && config.MaxBytes == 0:
			config.MaxBytes, err = requiredSize(max(config.Replicas, 1))
			if err != nil {
				return nil, err
			}
		default:
			return stream, err
		}
	}
}

// defaultSize returns a size for the stream of events that leaves the account space for the other three.
func (s server) defaultSize(ctx context.Context, replicas int) (int64, error) {
	account, err := s.js.AccountInfo(ctx)
	if err != nil {
		return 0, err
	}
	// A tier's limit is for one replica, and that of an account without tiers for all together.
	tier, tiered := account.Tiers[tierName(replicas)]
	used, copies := int64(max(tier.ReservedStore, tier.Store/uint64(replicas))), int64(1)
	if !tiered {
		tier = account.Tier
		used, copies = int64(max(tier.ReservedStore, tier.Store)), int64(replicas)
	}
	size := int64(largestDefaultSize)
	if limit := tier.Limits.MaxStore; limit >= 0 {
		size = min(size, (limit-used)/copies/2)
	}
	if limit := tier.Limits.StoreMaxStreamBytes; limit > 0 {
		size = min(size, limit)
	}
	if size < minPayload {
		return 0, errors.New("the account requires a size for each stream, and has no room for the largest event; raise its max_file or disk_max_stream_bytes")
	}
	return size, nil
}

func tierName(replicas int) string { return fmt.Sprint("R", replicas) }

// checkLimits refuses a limit under which some partitions would never be read,
// and warns of one that weakens a guarantee. It ignores limits that it cannot read.
func (s *store) checkLimits(ctx context.Context) error {
	stream, err := s.server.info(ctx, s.layout.events())
	if err != nil {
		return nil
	}
	if window := stream.Config.Duplicates; window < duplicateWindow {
		s.Log.Warn("natsstore: the server soon forgets what it was sent, so a crash or an outage may repeat events; raise the stream's duplicate_window to 2m",
			"stream", s.layout.events(), "duplicate_window", window)
	}

	needed := 0
	for _, q := range s.allQueues() {
		if !q.Elsewhere && q.recordID() != "" {
			needed += s.layout.partitions
		}
	}
	for _, limit := range []int{stream.Config.MaxConsumers, s.server.accountConsumers(ctx, stream.Config.Replicas)} {
		if limit > 0 && needed > limit {
			return fmt.Errorf("natsstore: the clients of this process need %d consumers, but max_consumers is %d; %s", needed, limit, consumersRemedy)
		}
	}
	return nil
}

// accountConsumers returns the account's limit on the consumers of one stream. It is not positive if none is known.
func (s server) accountConsumers(ctx context.Context, replicas int) int {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	account, err := s.js.AccountInfo(ctx)
	if err != nil {
		return 0
	}
	return cmp.Or(account.Limits.MaxConsumers, account.Tiers[tierName(1)].Limits.MaxConsumers, account.Tiers[tierName(replicas)].Limits.MaxConsumers)
}
