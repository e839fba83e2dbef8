-- +goose Up
CREATE TABLE commerce_shops (
    shop_id    TEXT   NOT NULL PRIMARY KEY,
    last_order BIGINT NOT NULL
);

CREATE TABLE commerce_orders (
    shop_id         TEXT NOT NULL,
    order_id        TEXT NOT NULL,
    email           TEXT NOT NULL,
    items           TEXT NOT NULL, -- JSON, which escapes the NUL that PostgreSQL refuses
    idempotency_key TEXT,
    PRIMARY KEY (shop_id, order_id),
    UNIQUE (shop_id, idempotency_key)
);
