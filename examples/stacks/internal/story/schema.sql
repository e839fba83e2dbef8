CREATE TABLE IF NOT EXISTS orders (
    id   text PRIMARY KEY,
    item text NOT NULL
);

-- Nothing here keeps an order from being shipped twice. That is left to Once.
CREATE TABLE IF NOT EXISTS shipments (
    id       bigserial PRIMARY KEY,
    order_id text NOT NULL
);
