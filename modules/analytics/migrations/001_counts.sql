-- +goose Up
CREATE TABLE analytics_counted (
    shop_id  TEXT NOT NULL,
    order_id TEXT NOT NULL,
    step     TEXT NOT NULL, -- placed or shipped
    PRIMARY KEY (shop_id, order_id, step)
);

CREATE TABLE analytics_totals (
    shop_id TEXT   NOT NULL,
    step    TEXT   NOT NULL,
    orders  BIGINT NOT NULL,
    PRIMARY KEY (shop_id, step)
);
