-- +goose Up
CREATE TABLE shipping_parcels (
    shop_id  TEXT NOT NULL,
    order_id TEXT NOT NULL,
    id       TEXT NOT NULL, -- a UUIDv7, which sorts by time
    PRIMARY KEY (shop_id, order_id),
    UNIQUE (shop_id, id)
);
