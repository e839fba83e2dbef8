-- PostgreSQL. common.sql explains the format, and what every dialect defines.

-- setting: Placeholder
$
-- setting: LeaseLength
10000000
-- fragment: Now
(extract(epoch FROM clock_timestamp()) * 1000000)::bigint
-- fragment: Array (list)
string_to_array(btrim(@1::text, '[]'), ',')::bigint[]
-- fragment: In
= ANY((SELECT {Array @1})::bigint[])
-- fragment: Contains
position(@2::bytea IN @1) > 0
-- fragment: Listed
(SELECT unnest({Array @1}) AS value)

---- Opening

-- name: Detect
SELECT current_setting('server_version')
-- name: Settings
-- Format 1 kept its tables wherever the search_path found them, so those stay in use.
SELECT kind, message FROM coalesce(current_schema()::text, '') here, coalesce(nullif($1::text, ''),
    (SELECT n.nspname::text FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE c.oid = to_regclass('plugbus_schema')), here) chosen,
LATERAL (VALUES (TRUE, 'schema', chosen),
    (chosen = '', 'error', 'the search_path has no schema that exists and that this role may use; name one in Options.Schema'),
    ($1 = '' AND chosen <> here, 'warning', format('the bus uses its tables in schema %1$s, not in the current schema %2$s, and so shares events
        with every app that uses them; set Options.Schema to %2$s for a bus of its own, or to %1$s to go on', to_json(chosen), to_json(here))),
    (current_setting('synchronous_commit') = 'off', 'warning',
        'PostgreSQL''s synchronous_commit is off, so a crash can lose events that were published, and work that was acknowledged; turn it on')
) checks (applies, kind, message) WHERE applies
-- name: HasTables
SELECT EXISTS (SELECT 1 FROM pg_tables WHERE tablename = 'plugbus_schema' AND schemaname = $1)
-- name: SchemaIsMissing (schema). CREATE SCHEMA IF NOT EXISTS would need the right to make one even where it exists.
SELECT NOT EXISTS (SELECT 1 FROM pg_namespace WHERE nspname = $1)
-- name: CreateSchema
CREATE SCHEMA {schema}
-- name: UseSchema (quoted schema). Migrations name no schema, so that any tool can apply them anywhere.
SELECT set_config('search_path', $1, true)
-- name: AfterUpgradeFrom1. Migration 2 can only guess from their rows whether a process of format 1 has these tables.
UPDATE plugbus_locks SET base = 0

---- Failovers

-- fragment: Identity. A copy of the database has the same token, but another name.
(SELECT token || current_database() FROM plugbus_schema WHERE version = 1)
-- fragment: InstanceName
-- Another or a restarted server has another start time, a copied database another oid, and a restored row another xmin.
(SELECT concat_ws(' ', (extract(epoch FROM pg_postmaster_start_time()) * 1000000)::bigint,
    (SELECT oid FROM pg_database WHERE datname = current_database()), xmin) FROM plugbus_schema WHERE version = 1)
-- fragment: LastSeq. Inserts need no right to the sequence, so the role may have none.
(SELECT coalesce(pg_sequence_last_value(s::regclass), 0) FROM pg_get_serial_sequence(pg_typeof(NULL::plugbus_events)::text, 'seq') s
    WHERE has_sequence_privilege(s, 'SELECT, USAGE'))
-- name: ReadInstance
SELECT {InstanceName}, {Identity}, (SELECT base FROM plugbus_locks), ''
-- fragment: ReadOnly
current_setting('transaction_read_only') = 'on'
-- name: EndIfReadOnly ends the server's side of the connection, which a pooler would otherwise keep in use.
SELECT pg_terminate_backend(pg_backend_pid()) WHERE {ReadOnly}
-- name: MarkUptime stores a token in an unlogged table, which a recovery from a crash empties.
INSERT INTO plugbus_uptime (id) VALUES (1) ON CONFLICT DO NOTHING
-- fragment: ServerMark. The database can go back only by a change of instance or a crash recovery, and both change this.
{InstanceName} || (SELECT token FROM plugbus_uptime WHERE id = 1)
-- fragment: LeaseCheck
id = $1 AND expires_at >= $2 AND {ServerMark} = $3

---- Faults

-- name: IsRunning (start of a statement, whether any slow one will do) reports whether the server may be running it.
-- Another role's sessions show only their locks. If this one does not show as active, nothing is known.
SELECT EXISTS (SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND CASE
    WHEN pid = pg_backend_pid() THEN state IS DISTINCT FROM 'active'
    WHEN state IS NULL THEN $2::boolean AND pid IN (SELECT pid FROM pg_locks WHERE NOT granted)
    ELSE state = 'active' AND (strpos(lower(query), lower($1::text)) > 0 OR $2::boolean AND query_start < now() - interval '1 second') END)
-- name: CountEndedSessions. PostgreSQL 13 lacks the column.
SELECT coalesce((to_jsonb(d) ->> 'sessions_killed')::bigint, 0) FROM pg_stat_database d WHERE datname = current_database()
-- name: AtConnectionLimit reports whether the server, this database or this role has all the sessions that it may.
SELECT (count(*) >= current_setting('max_connections')::int - current_setting('superuser_reserved_connections')::int
        - coalesce(current_setting('reserved_connections', true)::int, 0)
    OR count(*) FILTER (WHERE datname = current_database()) >= (SELECT nullif(datconnlimit, -1) FROM pg_database WHERE datname = current_database())
    OR count(*) FILTER (WHERE usename = session_user) >= (SELECT nullif(rolconnlimit, -1) FROM pg_roles WHERE rolname = session_user)) IS TRUE
FROM pg_stat_activity WHERE datid IS NOT NULL AND usesysid IS NOT NULL

---- Plans
-- Queue tables swing between empty and huge faster than their statistics. Every plan then looks free,
-- and one cached for an empty table would scan it whole. So the store's transactions allow only indexes
-- and prefer those that give the order, and the forms below leave no other choice. One plan serves all calls.

-- fragment: UseIndexes
SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; SET LOCAL enable_hashjoin = off; SET LOCAL enable_mergejoin = off;
SET LOCAL enable_sort = off; SET LOCAL plan_cache_mode = force_generic_plan; SET LOCAL jit = off;
-- name: PreferIndexes is for the store's last statements in a transaction of the app's. A plan
-- that was cached while a table was nearly empty would otherwise go on scanning all of it.
SET LOCAL enable_seqscan = off
-- name: BeginWrite
BEGIN ISOLATION LEVEL READ COMMITTED; {UseIndexes} SELECT {IdleLimit};
-- name: BeginScript. The statements of one message are one transaction, which ends with the message.
SET TRANSACTION ISOLATION LEVEL READ COMMITTED; {UseIndexes}
-- name: BeginRead
{BeginWrite}
-- fragment: Lookup
CROSS JOIN LATERAL (SELECT * FROM @1 @2 WHERE @3 OFFSET 0) @2
-- fragment: InRows
= ANY(ARRAY(@1))
-- fragment: Among
ctid {InRows SELECT ctid FROM @2}
-- fragment: ByID
{Among id | @1 WHERE id {In @2} ORDER BY id}
-- name: Acknowledge. Given a list for the key's second column, PostgreSQL may scan the client's whole backlog.
DELETE FROM plugbus_queue WHERE revision = $2 AND ctid {InRows SELECT (SELECT ctid FROM plugbus_queue WHERE client = $1 AND seq = n) FROM unnest({Array $3}) n}
-- name: RecordUnsubscribedQueue also deletes the rows. Between two statements, another process could acknowledge one that is recorded as dropped.
WITH gone AS ({DeleteClientQueue} AND NOT {Subscribed plugbus_queue} RETURNING client, seq)
{SaveFates SELECT client, seq, 'dropped', $2, 0, '' FROM gone}
-- name: DeleteUnsubscribedQueue
-- name: ReleaseDue
{Release ctid {InRows SELECT ctid FROM {Outbox ctid, due, id | $1 | $2} o ORDER BY due, id LIMIT $2}}
-- name: ReleaseUndelayed (limit) takes less time to plan, which a script does at each call.
{Release ctid {InRows SELECT ctid FROM {Undelayed coalesce((SELECT first_id FROM {OutboxFloor}), 0)} LIMIT $1}}
-- fragment: Release (condition) also deletes the events from the outbox, and queues them.
WITH taken AS (DELETE FROM plugbus_outbox WHERE @1 RETURNING *),
    numbered AS (INSERT INTO plugbus_events ({EventColumns}) SELECT {EventColumns} FROM taken ORDER BY due, id RETURNING seq, part, topic, missed_by),
    concerned AS MATERIALIZED (SELECT client, topic FROM plugbus_subscriptions s WHERE {Concerned numbered}),
    queued AS ({FanOut concerned s, numbered e WHERE TRUE} ORDER BY s.client, e.seq ON CONFLICT DO NOTHING)
SELECT 1 FROM numbered
-- name: DeleteTimers locks the rows in the order of their names, as SetTimers does. A plain DELETE may take any order, and deadlock.
-- It finds them again by name, as a row that it has waited for has a new ctid.
WITH locked AS (SELECT name FROM plugbus_timers WHERE {OfTopic} AND name IN {?} ORDER BY name, scope FOR UPDATE)
DELETE FROM plugbus_timers WHERE {OfTopic} AND name {InRows SELECT name FROM locked}
-- fragment: FireTimers skips a timer that an open transaction is moving or cancelling.
WITH fired AS (DELETE FROM plugbus_timers WHERE {Among ctid | {DueTimers $1 | $2} ORDER BY due LIMIT $3 {SkipLocked}} RETURNING *)
@1 FROM fired ORDER BY due

---- Floors
-- Migration 2 says what they mean, and sqlstore/floor.go when they rise.

-- fragment: OutboxFloor
plugbus_outbox_floor WHERE id = 1 AND instance = {InstanceName}
-- fragment: Undelayed (floor). Given "due = 0", PostgreSQL may use the primary key, and pass over every delayed event.
plugbus_outbox WHERE (due, id) > (0, @1) AND due <= 0 ORDER BY due, id
-- fragment: Outbox. Its last part is the delayed events that are newer than the floor, and due before it.
(WITH f AS (SELECT coalesce(sum(first_id), 0)::bigint AS first_id, coalesce(sum(first_due), 1)::bigint AS first_due, sum(last_id)::bigint AS last_id FROM {OutboxFloor})
    (SELECT @1 FROM {Undelayed (SELECT first_id FROM f)} LIMIT @3)
    UNION ALL (SELECT @1 FROM plugbus_outbox WHERE due >= (SELECT first_due FROM f) AND due <= @2 ORDER BY due, id LIMIT @3)
    UNION ALL (SELECT @1 FROM plugbus_outbox WHERE id > (SELECT last_id FROM f) AND due + 0 BETWEEN 1 AND least(@2, (SELECT first_due - 1 FROM f)) ORDER BY id))
-- fragment: WholeOutbox
{Outbox @1 | {Never} | ALL}
-- name: InsertOutboxMark returns the row's id, the table's oid and the ServerMark.
INSERT INTO plugbus_outbox ({EventColumns}, due) VALUES ('', '', 0, 0, '', '', 0) RETURNING id, tableoid::bigint, {ServerMark}
-- fragment: Writers is the other transactions that may have changed the table with the oid $1.
pg_locks WHERE relation::bigint = $1 AND mode = 'RowExclusiveLock' AND pid IS DISTINCT FROM pg_backend_pid()
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
-- name: OutboxWriters (oid)
SELECT coalesce(string_agg(virtualtransaction, ','), '') FROM {Writers}
-- name: AnyStillWriting (oid, writers). One that has been prepared for a two-phase commit has no process, and may have another name.
SELECT {Exists {Writers} AND (pid IS NULL OR virtualtransaction = ANY(string_to_array($2, ',')))}
-- name: RaiseOutboxFloor (id up to which no more events can appear, ServerMark)
INSERT INTO plugbus_outbox_floor (id, instance, first_id, first_due, last_id)
SELECT 1, {InstanceName}, least($1, min(id) FILTER (WHERE due = 0) - 1), coalesce(min(due) FILTER (WHERE due > 0), {Never}), $1
FROM {Outbox due, id | {Never} | 1} o HAVING {ServerMark} = $2
ON CONFLICT (id) DO UPDATE SET instance = excluded.instance, first_id = excluded.first_id, first_due = excluded.first_due, last_id = excluded.last_id
-- name: DeleteWrongOutboxFloor
DELETE FROM plugbus_outbox_floor f WHERE {Exists plugbus_outbox o WHERE o.due < f.first_due AND o.id + 0 <= CASE o.due WHEN 0 THEN f.first_id ELSE f.last_id END}

-- fragment: QueueFloor. Whatever queues an event again also raises the client's revision.
coalesce((SELECT f.seq FROM plugbus_queue_floors f WHERE f.client = c.id AND f.revision = c.revision AND f.instance = {InstanceName}), 0)
-- fragment: QueueSizes
SELECT c.id AS client, size, head FROM plugbus_clients c, LATERAL (SELECT count(*) AS size, min(seq) AS head FROM {Queue}) n WHERE size > 0
-- name: RaiseQueueFloors (clients, least rise). Events are queued in order, so an empty queue gets none up to the newest.
INSERT INTO plugbus_queue_floors (client, instance, revision, seq)
SELECT c.id, {InstanceName}, c.revision, raised.seq FROM plugbus_clients c,
    LATERAL (SELECT coalesce((SELECT seq - 1 FROM {Queue} ORDER BY seq LIMIT 1), (SELECT seq FROM {Newest})) AS seq OFFSET 0) raised
WHERE c.id {In $1} AND raised.seq >= {QueueFloor} + $2 ORDER BY c.id
ON CONFLICT (client) DO UPDATE SET instance = excluded.instance, revision = excluded.revision, seq = excluded.seq
-- name: DeleteFormerQueueFloors
DELETE FROM plugbus_queue_floors f WHERE NOT {Exists plugbus_clients c WHERE c.id = f.client}

---- Locks
-- The named ones are appended to BeginWrite, with the schema's base as {?}. Their numbers are part of the stored format.

-- fragment: LockSpace spells "plug".
1886156135
-- name: LockOutbox
SELECT pg_advisory_xact_lock({LockSpace}, {?} + 1);
-- name: LockQueues. Processes of format 1 share it while they store outcomes. Later ones lock only the rows.
SELECT pg_advisory_xact_lock({LockSpace}, {?} + 2);
-- name: LockClaims
SELECT pg_advisory_xact_lock({LockSpace}, {?} + 3);
-- name: LimitWaits is for a transaction that has a lock of the whole bus. It must neither wait long for
-- a frozen process, nor keep the lock long if its own freezes.
SELECT set_config('lock_timeout', '250ms', true), set_config('idle_in_transaction_session_timeout', '2s', true);
-- name: LimitOutcomeWaits is for a transaction that stores outcomes. It gives up even sooner, as it is cheap to repeat.
SELECT set_config('lock_timeout', '100ms', true);
-- fragment: IdleLimit ends the transaction of a frozen process, whose locks would hold up the others for ever.
set_config('idle_in_transaction_session_timeout', '10s', true)
-- name: LimitIdling
SELECT {IdleLimit}
-- name: LockLease (checkpoint). A key lock conflicts with the deletion and not with renewals, at every isolation level.
SELECT {IdleLimit} FROM plugbus_leases WHERE {LeaseCheck} FOR KEY SHARE
-- fragment: SkipLocked
FOR UPDATE SKIP LOCKED
-- name: MarkOnce also takes a shared lock named after the lease, by which EndOnces finds the transaction.
INSERT INTO plugbus_inbox (event_id, client, done_at) SELECT $1, $2, $3 FROM pg_advisory_xact_lock_shared($4) ON CONFLICT DO NOTHING
-- fragment: MarkLock
pg_advisory_xact_lock_shared(@1),
-- fragment: PackedID
substr($1::bytea, n.value::int, 16)
-- name: EndOnces (leases)
SELECT pg_terminate_backend(pid) FROM pg_locks WHERE locktype = 'advisory' AND objsubid = 1 AND ((classid::bigint << 32) | objid::bigint) {In $1}
    AND database = (SELECT oid FROM pg_database WHERE datname = current_database())

---- Savepoints
-- The counter is a setting of the transaction, as a row would make all publishers wait for each other.
-- RESET ALL clears it just as a rollback does, but leaves the lock that came with its first value.

-- name: RaiseCounter
SELECT set_config('plugbus.published', (coalesce(nullif(current_setting('plugbus.published', true), ''), '0')::bigint + 1)::text, true)::bigint
-- name: RaiseCounterFrom sets a new value if the counter has the expected one.
-- The app may have rows open. pgx then refuses a statement without parameters, where a query would also ruin those rows.
SELECT set_config('plugbus.published', '{?}', true) WHERE current_setting('plugbus.published', true) = '{?}'
-- name: TakeCounterLock. Nobody waits for it.
SELECT pg_advisory_xact_lock_shared({LockSpace}, 0)
-- name: HasCounterLock
SELECT EXISTS (SELECT 1 FROM pg_locks WHERE pid = pg_backend_pid() AND locktype = 'advisory' AND (classid, objid, objsubid) = ({LockSpace}, 0, 2))
