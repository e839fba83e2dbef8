-- +goose Up
-- Format 2 of plugbus's tables. It alters no table of format 1, so processes
-- that know only format 1 go on beside it.

INSERT INTO plugbus_schema (version) VALUES (2);

-- One row. It counts the events published in transactions that the app began.
-- A savepoint that rolls back takes the count back, which shows the events to drop.
CREATE TABLE plugbus_published (
    events INTEGER NOT NULL
);
INSERT INTO plugbus_published (events) VALUES (0);

-- Copies of the clients' records in JetStream, from which natsstore restores one that the server loses.
CREATE TABLE plugbus_records (
    stream TEXT NOT NULL,
    client TEXT NOT NULL,
    record TEXT NOT NULL, -- JSON
    PRIMARY KEY (stream, client)
);

-- The clients that are switched off. They get no event after last_seq.
CREATE TABLE plugbus_off (
    client   INTEGER PRIMARY KEY,
    last_seq INTEGER NOT NULL
);

-- The last error of each queued event that has failed. A row outlasts its queue row until the next pruning.
CREATE TABLE plugbus_failures (
    client   INTEGER NOT NULL,
    seq      INTEGER NOT NULL,
    revision INTEGER NOT NULL,
    error    BLOB NOT NULL,
    PRIMARY KEY (client, seq)
);

-- As bits, the partitions whose owner ended without giving them up, until the next owner
-- has read this. It had no event after last_seq. That owner marks attempts with a negative
-- retry_at in plugbus_queue: minus the crashes that the event will have seen if the attempt never ends.
CREATE TABLE plugbus_crashed (
    client   INTEGER PRIMARY KEY,
    parts    INTEGER NOT NULL,
    last_seq INTEGER NOT NULL
);

-- Pending timers. When one falls due it moves to plugbus_outbox, or with its message_id to plugbus_relay.
-- scope is the oldest name of the topic that its publisher knew.
CREATE TABLE plugbus_timers (
    name       BLOB NOT NULL,
    scope      TEXT NOT NULL,
    topic      TEXT NOT NULL,
    source     TEXT NOT NULL,
    due        INTEGER NOT NULL,
    part       INTEGER NOT NULL,
    event_id   BLOB NOT NULL,
    message_id TEXT NOT NULL,
    envelope   BLOB NOT NULL,
    PRIMARY KEY (name, scope)
);
CREATE INDEX plugbus_timers_due ON plugbus_timers (due);
CREATE INDEX plugbus_timers_source ON plugbus_timers (source, due);

-- An event that is neither queued nor dead was handled if a span covers it, unless it has a row here.
-- kind is 'discarded', 'dropped', 'redriven' (handled once it has left the queue) or 'unknown'.
-- A drop without an error came with the end of a subscription, whose backlog may be large.
CREATE TABLE plugbus_fates (
    client   INTEGER NOT NULL,
    seq      INTEGER NOT NULL,
    kind     TEXT NOT NULL,
    dated    INTEGER NOT NULL,
    attempts INTEGER NOT NULL,
    error    BLOB NOT NULL,
    PRIMARY KEY (client, seq)
) WITHOUT ROWID;

-- The topic's events that were queued for the client: those after after_seq, up to last_seq and dated from
-- since on, unless their missed_by has missed_as. last_seq is the largest number while the subscription lasts.
CREATE TABLE plugbus_spans (
    client    INTEGER NOT NULL,
    topic     TEXT NOT NULL,
    after_seq INTEGER NOT NULL,
    last_seq  INTEGER NOT NULL,
    since     INTEGER NOT NULL,
    missed_as INTEGER NOT NULL
);
CREATE INDEX plugbus_spans_client ON plugbus_spans (client, topic);

-- One row. A process of format 1, which writes neither of those two tables, may have settled the
-- events up to last_seq. That is the largest number until a later process finds none running.
CREATE TABLE plugbus_unrecorded (
    last_seq INTEGER PRIMARY KEY
);
INSERT INTO plugbus_unrecorded (last_seq) VALUES (9223372036854775807);

-- An index of the events by flow (kind 1), key (2) and the key's last word (3). tags has a
-- CRC-32 of that, big-endian, for each of the 2,000 seqs from first_seq on. Emptying it is safe.
CREATE TABLE plugbus_tags (
    kind      INTEGER NOT NULL,
    first_seq INTEGER NOT NULL,
    tags      BLOB NOT NULL,
    PRIMARY KEY (kind, first_seq)
);
