CREATE TABLE public.plugbus_clients (
    id bigint NOT NULL,
    name text NOT NULL,
    max_backlog bigint NOT NULL,
    at_most_once boolean NOT NULL,
    paused boolean DEFAULT false NOT NULL,
    revision bigint DEFAULT 1 NOT NULL,
    former_names text DEFAULT ''::text NOT NULL
);
ALTER TABLE public.plugbus_clients ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.plugbus_clients_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE public.plugbus_dead (
    id bigint NOT NULL,
    client bigint NOT NULL,
    seq bigint NOT NULL,
    topic text NOT NULL,
    attempts bigint NOT NULL,
    died_at bigint NOT NULL,
    error bytea NOT NULL,
    stack bytea NOT NULL
);
ALTER TABLE public.plugbus_dead ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.plugbus_dead_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE public.plugbus_events (
    seq bigint NOT NULL,
    event_id bytea NOT NULL,
    topic text NOT NULL,
    part integer NOT NULL,
    dated bigint NOT NULL,
    missed_by text NOT NULL,
    envelope bytea NOT NULL
);
ALTER TABLE public.plugbus_events ALTER COLUMN seq ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.plugbus_events_seq_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE public.plugbus_inbox (
    event_id bytea NOT NULL,
    client text NOT NULL,
    done_at bigint NOT NULL
);
CREATE TABLE public.plugbus_keys (
    hash bytea NOT NULL,
    expires_at bigint NOT NULL
);
CREATE TABLE public.plugbus_leases (
    id bigint NOT NULL,
    expires_at bigint NOT NULL
);
CREATE TABLE public.plugbus_members (
    lease bigint NOT NULL,
    client bigint NOT NULL,
    topics text NOT NULL,
    elsewhere boolean NOT NULL,
    runs boolean NOT NULL,
    parts bigint NOT NULL
);
CREATE TABLE public.plugbus_outbox (
    id bigint NOT NULL,
    due bigint NOT NULL,
    event_id bytea NOT NULL,
    topic text NOT NULL,
    part integer NOT NULL,
    dated bigint NOT NULL,
    missed_by text NOT NULL,
    envelope bytea NOT NULL
)
WITH (autovacuum_vacuum_scale_factor='0', autovacuum_vacuum_threshold='2000', vacuum_truncate='false');
ALTER TABLE public.plugbus_outbox ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.plugbus_outbox_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE public.plugbus_queue (
    client bigint NOT NULL,
    seq bigint NOT NULL,
    revision bigint DEFAULT 0 NOT NULL,
    retry_at bigint DEFAULT 0 NOT NULL,
    attempts bigint DEFAULT 0 NOT NULL,
    part integer NOT NULL,
    topic text NOT NULL
)
WITH (autovacuum_vacuum_scale_factor='0.02', autovacuum_vacuum_threshold='2000', vacuum_truncate='false');
CREATE TABLE public.plugbus_relay (
    id bigint NOT NULL,
    due bigint NOT NULL,
    message_id text NOT NULL,
    envelope bytea NOT NULL
)
WITH (autovacuum_vacuum_scale_factor='0', autovacuum_vacuum_threshold='2000', vacuum_truncate='false');
ALTER TABLE public.plugbus_relay ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.plugbus_relay_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE public.plugbus_schema (
    version integer NOT NULL,
    token text DEFAULT md5(((random())::text || (clock_timestamp())::text)) NOT NULL
);
CREATE TABLE public.plugbus_streams (
    name text NOT NULL,
    partitions integer NOT NULL
);
CREATE TABLE public.plugbus_subscriptions (
    id bigint NOT NULL,
    client bigint NOT NULL,
    topic text NOT NULL
);
ALTER TABLE public.plugbus_subscriptions ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.plugbus_subscriptions_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
INSERT INTO public.plugbus_clients OVERRIDING SYSTEM VALUE VALUES (1, 'c', 1048576, false, true, 3, '');
INSERT INTO public.plugbus_dead OVERRIDING SYSTEM VALUE VALUES (1, 1, 3, 'a', 1, 1798225232340698, '\x62726f6b656e', '\x');
INSERT INTO public.plugbus_events OVERRIDING SYSTEM VALUE VALUES (1, '\x019b5a3e7c007a419f3b000000000001', 'a', 54, 1798225232288707, '', '\x01019b5a3e7c007a419f3b00000000000100000000000000000000000000000000019b5a3e7c007a419f3b00000000000101a0f5f5b20deec9aa9302ffdb8ff9ce030002610c736f75726365026b0269007b226b6579223a226b222c2274657874223a22646f6e65227d');
INSERT INTO public.plugbus_events OVERRIDING SYSTEM VALUE VALUES (2, '\x019b5a3e7c007a419f3b000000000002', 'a', 54, 1798225232321104, '', '\x01019b5a3e7c007a419f3b000000000002019b5a3e7c007a419f3b000000000001019b5a3e7c007a419f3b00000000000101a0f5f5b20decb09db202ffdb8ff9ce030002610c736f75726365026b00007b226b6579223a226b222c2274657874223a22656666656374227d');
INSERT INTO public.plugbus_events OVERRIDING SYSTEM VALUE VALUES (3, '\x019b5a3e7c007a419f3b000000000003', 'a', 54, 1798225232330375, '', '\x01019b5a3e7c007a419f3b000000000003019b5a3e7c007a419f3b000000000002019b5a3e7c007a419f3b00000000000101a0f5f5b20db2ff88bb02ffdb8ff9ce030002610c736f75726365026b00007b226b6579223a226b222c2274657874223a2264656164227d');
INSERT INTO public.plugbus_events OVERRIDING SYSTEM VALUE VALUES (4, '\x01a2ae9381ca763e8928632900e2ce93', 'a', 54, 1798225232330390, '', '\x0101a2ae9381ca763e8928632900e2ce93019b5a3e7c007a419f3b000000000002019b5a3e7c007a419f3b00000000000100a0f5f5b20decec8abb02ffdb8ff9ce030002610c736f75726365026b0002026802767b226b6579223a226b222c2274657874223a227265747279696e67227d');
INSERT INTO public.plugbus_events OVERRIDING SYSTEM VALUE VALUES (5, '\x01a2ae9381ca76d4960df26a61924733', 'a', 54, 1798225232330426, '', '\x0101a2ae9381ca76d4960df26a61924733019b5a3e7c007a419f3b000000000002019b5a3e7c007a419f3b00000000000100a0f5f5b20dd4a88fbb02ffdb8ff9ce030002610c736f75726365026b00007b226b6579223a226b222c2274657874223a22717565756564227d');
INSERT INTO public.plugbus_inbox VALUES ('\x019b5a3e7c007a419f3b000000000001', '#1', 1798225232315429);
INSERT INTO public.plugbus_inbox VALUES ('\x019b5a3e7c007a419f3b000000000002', '#1', 1798225232329072);
INSERT INTO public.plugbus_inbox VALUES ('\x019b5a3e7c007a419f3b000000000003', '#1', 1798225232338596);
INSERT INTO public.plugbus_keys VALUES ('\x88fec9c8ee4b1900d05cb17a0874f6be0136441799e6046bf2e4a7f180936958', 9000000000000000);
INSERT INTO public.plugbus_outbox OVERRIDING SYSTEM VALUE VALUES (6, 1, '\x01a2ae9381f17de3a69eea664fcd416d', 'a', 54, 1798225292369868, '', '\x0101a2ae9381f17de3a69eea664fcd416d0000000000000000000000000000000001a2ae9381f17de3a69eea664fcd416d00a0f5f5b20dd4f3dde00298f6f5b20dd4f3dde00202610c736f75726365026b00007b226b6579223a226b222c2274657874223a2264656c61796564227d');
INSERT INTO public.plugbus_queue VALUES (1, 5, 0, 0, 0, 54, 'a');
INSERT INTO public.plugbus_queue VALUES (1, 4, 0, 1, 1, 54, 'a');
INSERT INTO public.plugbus_schema VALUES (1, 'f0e7eb746dd34d9e0fb685a8a198c85e');
INSERT INTO public.plugbus_subscriptions OVERRIDING SYSTEM VALUE VALUES (1, 1, 'a');
SELECT pg_catalog.setval('public.plugbus_clients_id_seq', 1, true);
SELECT pg_catalog.setval('public.plugbus_dead_id_seq', 1, true);
SELECT pg_catalog.setval('public.plugbus_events_seq_seq', 5, true);
SELECT pg_catalog.setval('public.plugbus_outbox_id_seq', 6, true);
SELECT pg_catalog.setval('public.plugbus_relay_id_seq', 1, false);
SELECT pg_catalog.setval('public.plugbus_subscriptions_id_seq', 1, true);
ALTER TABLE ONLY public.plugbus_clients
    ADD CONSTRAINT plugbus_clients_name_key UNIQUE (name);
ALTER TABLE ONLY public.plugbus_clients
    ADD CONSTRAINT plugbus_clients_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.plugbus_dead
    ADD CONSTRAINT plugbus_dead_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.plugbus_dead
    ADD CONSTRAINT plugbus_dead_seq_client_key UNIQUE (seq, client);
ALTER TABLE ONLY public.plugbus_events
    ADD CONSTRAINT plugbus_events_pkey PRIMARY KEY (seq);
ALTER TABLE ONLY public.plugbus_inbox
    ADD CONSTRAINT plugbus_inbox_pkey PRIMARY KEY (event_id, client);
ALTER TABLE ONLY public.plugbus_keys
    ADD CONSTRAINT plugbus_keys_pkey PRIMARY KEY (hash);
ALTER TABLE ONLY public.plugbus_leases
    ADD CONSTRAINT plugbus_leases_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.plugbus_members
    ADD CONSTRAINT plugbus_members_pkey PRIMARY KEY (lease, client);
ALTER TABLE ONLY public.plugbus_outbox
    ADD CONSTRAINT plugbus_outbox_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.plugbus_queue
    ADD CONSTRAINT plugbus_queue_pkey PRIMARY KEY (client, seq);
ALTER TABLE ONLY public.plugbus_relay
    ADD CONSTRAINT plugbus_relay_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.plugbus_schema
    ADD CONSTRAINT plugbus_schema_pkey PRIMARY KEY (version);
ALTER TABLE ONLY public.plugbus_streams
    ADD CONSTRAINT plugbus_streams_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public.plugbus_subscriptions
    ADD CONSTRAINT plugbus_subscriptions_client_topic_key UNIQUE (client, topic);
ALTER TABLE ONLY public.plugbus_subscriptions
    ADD CONSTRAINT plugbus_subscriptions_pkey PRIMARY KEY (id);
CREATE INDEX plugbus_dead_client ON public.plugbus_dead USING btree (client, id);
CREATE INDEX plugbus_events_event_id ON public.plugbus_events USING btree (event_id);
CREATE INDEX plugbus_inbox_done_at ON public.plugbus_inbox USING btree (done_at);
CREATE INDEX plugbus_keys_expires_at ON public.plugbus_keys USING btree (expires_at);
CREATE INDEX plugbus_outbox_due ON public.plugbus_outbox USING btree (due, id);
CREATE INDEX plugbus_relay_due ON public.plugbus_relay USING btree (due, id);
