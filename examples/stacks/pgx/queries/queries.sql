-- name: InsertOrder :exec
INSERT INTO orders (id, item) VALUES ($1, $2);

-- name: InsertShipment :exec
INSERT INTO shipments (order_id) VALUES ($1);
