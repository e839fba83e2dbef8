-- +goose Up
-- Format 2 of plugbus's tables. It alters no table of format 1, so it waits for
-- no transaction, and processes that know only format 1 go on beside it.

INSERT INTO plugbus_schema (version) VALUES (2);

-- One row. This schema's advisory locks are (1886156135, base + n).
-- Format 1 used base 0 in every schema, so tables that it has used keep that.
CREATE TABLE plugbus_locks (
    base INTEGER PRIMARY KEY
);
INSERT INTO plugbus_locks (base) SELECT CASE
    WHEN current_schema() = 'public'
        OR EXISTS (SELECT 1 FROM plugbus_clients) OR EXISTS (SELECT 1 FROM plugbus_events)
        OR EXISTS (SELECT 1 FROM plugbus_outbox) OR EXISTS (SELECT 1 FROM plugbus_streams)
    THEN 0
    ELSE ('x' || left(md5(current_schema()), 6) || '00')::bit(32)::integer
END;

-- At most one row. PostgreSQL empties an unlogged table whenever it recovers
-- from a crash, so a new token tells the processes that commits may be lost.
CREATE UNLOGGED TABLE plugbus_uptime (
    id    INTEGER PRIMARY KEY,
    token TEXT NOT NULL DEFAULT md5(random()::text || clock_timestamp()::text)
);

-- Copies of the clients' records in JetStream, from which natsstore restores one that the server loses.
CREATE TABLE plugbus_records (
    stream TEXT NOT NULL,
    client TEXT NOT NULL,
    record TEXT NOT NULL, -- JSON
    PRIMARY KEY (stream, client)
);

-- The clients that are switched off. They get no event after last_seq.
CREATE TABLE plugbus_off (
    client   BIGINT PRIMARY KEY,
    last_seq BIGINT NOT NULL
);

-- The last error of each queued event that has failed. A row outlasts its queue row until the next pruning.
CREATE TABLE plugbus_failures (
    client   BIGINT NOT NULL,
    seq      BIGINT NOT NULL,
    revision BIGINT NOT NULL,
    error    BYTEA NOT NULL,
    PRIMARY KEY (client, seq)
);

-- As bits, the partitions whose owner ended without giving them up, until the next owner
-- has read this. It had no event after last_seq. That owner marks attempts with a negative
-- retry_at in plugbus_queue: minus the crashes that the event will have seen if the attempt never ends.
CREATE TABLE plugbus_crashed (
    client   BIGINT PRIMARY KEY,
    parts    BIGINT NOT NULL,
    last_seq BIGINT NOT NULL
);

-- Floors let queries pass over deleted rows, which stay in the indexes while an older transaction
-- is open. A floor holds only on the instance of the database that it names. Deleting one is safe.
--
-- At most one row. Each event in the outbox has an id above first_id if its due is 0.
-- Otherwise it has a due from first_due on, or an id above last_id.
CREATE TABLE plugbus_outbox_floor (
    id        INTEGER PRIMARY KEY,
    instance  TEXT NOT NULL,
    first_id  BIGINT NOT NULL,
    first_due BIGINT NOT NULL,
    last_id   BIGINT NOT NULL
);

-- While the client has this revision, each row of its queue is above seq.
CREATE TABLE plugbus_queue_floors (
    client   BIGINT PRIMARY KEY,
    instance TEXT NOT NULL,
    revision BIGINT NOT NULL,
    seq      BIGINT NOT NULL
);

-- Pending timers. When one falls due it moves to plugbus_outbox, or with its message_id to plugbus_relay.
-- scope is the oldest name of the topic that its publisher knew.
CREATE TABLE plugbus_timers (
    name       BYTEA NOT NULL,
    scope      TEXT NOT NULL,
    topic      TEXT NOT NULL,
    source     TEXT NOT NULL,
    due        BIGINT NOT NULL,
    part       INTEGER NOT NULL,
    event_id   BYTEA NOT NULL,
    message_id TEXT NOT NULL,
    envelope   BYTEA NOT NULL,
    PRIMARY KEY (name, scope)
) WITH (autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_threshold = 2000, vacuum_truncate = false);
CREATE INDEX plugbus_timers_due ON plugbus_timers (due);
CREATE INDEX plugbus_timers_source ON plugbus_timers (source, due);

-- An event that is neither queued nor dead was handled if a span covers it, unless it has a row here.
-- kind is 'discarded', 'dropped', 'redriven' (handled once it has left the queue) or 'unknown'.
-- A drop without an error came with the end of a subscription, whose backlog may be large.
CREATE TABLE plugbus_fates (
    client   BIGINT NOT NULL,
    seq      BIGINT NOT NULL,
    kind     TEXT NOT NULL,
    dated    BIGINT NOT NULL,
    attempts BIGINT NOT NULL,
    error    BYTEA NOT NULL,
    PRIMARY KEY (client, seq)
);

-- The topic's events that were queued for the client: those after after_seq, up to last_seq and dated from
-- since on, unless their missed_by has missed_as. last_seq is the largest number while the subscription lasts.
CREATE TABLE plugbus_spans (
    client    BIGINT NOT NULL,
    topic     TEXT NOT NULL,
    after_seq BIGINT NOT NULL,
    last_seq  BIGINT NOT NULL,
    since     BIGINT NOT NULL,
    missed_as BIGINT NOT NULL
);
CREATE INDEX plugbus_spans_client ON plugbus_spans (client, topic);

-- One row. A process of format 1, which writes neither of those two tables, may have settled the
-- events up to last_seq. That is the largest number until a later process finds none running.
CREATE TABLE plugbus_unrecorded (
    last_seq BIGINT PRIMARY KEY
);
INSERT INTO plugbus_unrecorded (last_seq) VALUES (9223372036854775807);

-- An index of the events by flow (kind 1), key (2) and the key's last word (3). tags has a
-- CRC-32 of that, big-endian, for each of the 2,000 seqs from first_seq on. Emptying it is safe.
CREATE TABLE plugbus_tags (
    kind      INTEGER NOT NULL,
    first_seq BIGINT NOT NULL,
    tags      BYTEA NOT NULL,
    PRIMARY KEY (kind, first_seq)
);
ALTER TABLE plugbus_tags ALTER tags SET STORAGE MAIN; -- a row then takes one page
