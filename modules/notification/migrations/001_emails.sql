-- +goose Up
CREATE TABLE notification_addresses (
    shop_id  TEXT NOT NULL,
    order_id TEXT NOT NULL,
    address  TEXT NOT NULL,
    PRIMARY KEY (shop_id, order_id)
);

CREATE TABLE notification_emails (
    shop_id   TEXT NOT NULL,
    order_id  TEXT NOT NULL,
    kind      TEXT NOT NULL, -- confirmation or shipping
    id        TEXT NOT NULL, -- a UUIDv7, which sorts by time
    recipient TEXT NOT NULL,
    subject   TEXT NOT NULL,
    body      TEXT NOT NULL,
    PRIMARY KEY (shop_id, order_id, kind),
    UNIQUE (shop_id, id)
);
