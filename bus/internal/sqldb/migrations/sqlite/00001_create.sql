-- +goose Up
-- Format 1 of plugbus's tables. Times are microseconds since 1970.

-- One row for each migration. The token tells this database from others.
CREATE TABLE plugbus_schema (
    version INTEGER PRIMARY KEY,
    token   TEXT NOT NULL DEFAULT (hex(randomblob(16)))
);
INSERT INTO plugbus_schema (version) VALUES (1);

-- Events that are committed and not yet released. due is 0 unless delayed.
-- missed_by lists the AtMostOnce clients that had no room, as ",3,5,".
CREATE TABLE plugbus_outbox (
    id        INTEGER PRIMARY KEY AUTOINCREMENT,
    due       INTEGER NOT NULL,
    event_id  BLOB NOT NULL,
    topic     TEXT NOT NULL,
    part      INTEGER NOT NULL,
    dated     INTEGER NOT NULL,
    missed_by TEXT NOT NULL,
    envelope  BLOB NOT NULL
);
CREATE INDEX plugbus_outbox_due ON plugbus_outbox (due, id);

-- The marks of Once. client is the id that its store gave it, which a rename keeps.
CREATE TABLE plugbus_inbox (
    event_id BLOB NOT NULL,
    client   TEXT NOT NULL,
    done_at  INTEGER NOT NULL,
    PRIMARY KEY (event_id, client)
) WITHOUT ROWID;
CREATE INDEX plugbus_inbox_done_at ON plugbus_inbox (done_at);

-- Hashes of a topic with an idempotency key.
CREATE TABLE plugbus_keys (
    hash       BLOB PRIMARY KEY,
    expires_at INTEGER NOT NULL
) WITHOUT ROWID;
CREATE INDEX plugbus_keys_expires_at ON plugbus_keys (expires_at);

-- Released events, in order. dated is when one was published, or fell due.
CREATE TABLE plugbus_events (
    seq       INTEGER PRIMARY KEY AUTOINCREMENT,
    event_id  BLOB NOT NULL,
    topic     TEXT NOT NULL,
    part      INTEGER NOT NULL,
    dated     INTEGER NOT NULL,
    missed_by TEXT NOT NULL,
    envelope  BLOB NOT NULL
);
CREATE INDEX plugbus_events_event_id ON plugbus_events (event_id);

-- revision rises with each change that makes a process read the queue afresh.
-- former_names has commas between them.
CREATE TABLE plugbus_clients (
    id           INTEGER PRIMARY KEY AUTOINCREMENT,
    name         TEXT NOT NULL UNIQUE,
    max_backlog  INTEGER NOT NULL,
    at_most_once BOOLEAN NOT NULL,
    paused       BOOLEAN NOT NULL DEFAULT FALSE,
    revision     INTEGER NOT NULL DEFAULT 1,
    former_names TEXT NOT NULL DEFAULT ''
);

-- The topic "*" is every topic. A renamed topic has a row for each name.
CREATE TABLE plugbus_subscriptions (
    id     INTEGER PRIMARY KEY AUTOINCREMENT,
    client INTEGER NOT NULL,
    topic  TEXT NOT NULL,
    UNIQUE (client, topic)
);

-- What each client has yet to handle. revision is 0, or the client's at the
-- redrive or replay that put the event here.
CREATE TABLE plugbus_queue (
    client   INTEGER NOT NULL,
    seq      INTEGER NOT NULL,
    revision INTEGER NOT NULL DEFAULT 0,
    retry_at INTEGER NOT NULL DEFAULT 0,
    attempts INTEGER NOT NULL DEFAULT 0,
    part     INTEGER NOT NULL,
    topic    TEXT NOT NULL,
    PRIMARY KEY (client, seq)
) WITHOUT ROWID;

CREATE TABLE plugbus_dead (
    id       INTEGER PRIMARY KEY AUTOINCREMENT,
    client   INTEGER NOT NULL,
    seq      INTEGER NOT NULL,
    topic    TEXT NOT NULL,
    attempts INTEGER NOT NULL,
    died_at  INTEGER NOT NULL,
    error    BLOB NOT NULL,
    stack    BLOB NOT NULL,
    UNIQUE (seq, client)
);
CREATE INDEX plugbus_dead_client ON plugbus_dead (client, id);

-- A process holds its claims for as long as its lease has a row here.
CREATE TABLE plugbus_leases (
    id         INTEGER PRIMARY KEY,
    expires_at INTEGER NOT NULL
);

-- What a process declares of a client, and as bits the partitions that it claims.
CREATE TABLE plugbus_members (
    lease     INTEGER NOT NULL,
    client    INTEGER NOT NULL,
    topics    TEXT NOT NULL,
    elsewhere BOOLEAN NOT NULL,
    runs      BOOLEAN NOT NULL,
    parts     INTEGER NOT NULL,
    PRIMARY KEY (lease, client)
) WITHOUT ROWID;

-- natsstore's outbox: events on their way to JetStream. due is 0 unless delayed.
CREATE TABLE plugbus_relay (
    id         INTEGER PRIMARY KEY AUTOINCREMENT,
    due        INTEGER NOT NULL,
    message_id TEXT NOT NULL,
    envelope   BLOB NOT NULL
);
CREATE INDEX plugbus_relay_due ON plugbus_relay (due, id);

-- The JetStream streams that natsstore has opened, so that it can start while NATS is down.
CREATE TABLE plugbus_streams (
    name       TEXT PRIMARY KEY,
    partitions INTEGER NOT NULL
);
