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

-- The subscriptions that natsstore has made in JetStream, so that it notices if the server loses one.
CREATE TABLE plugbus_subscribed (
    stream TEXT NOT NULL,
    client TEXT NOT NULL,
    topic  TEXT NOT NULL,
    id     INTEGER NOT NULL,
    PRIMARY KEY (stream, client, topic)
) WITHOUT ROWID;
