-- The SQL that all dialects share. A dialect's file adds to it, and replaces entries of the same name.
--
-- To add a dialect, write queries/<dialect>.sql and migrations/<dialect>/. Start from sqlite.sql. Open
-- takes the first file, by name, whose Detect returns a row. queries_test.go lists what a file lacks.
--
-- "-- name: X (a, b)" begins a query that Go runs, with the parameters $1 = a and $2 = b. It may leave
-- the last ones unused. A query without text is skipped: it changes nothing and returns no row.
-- "-- fragment: X" begins text that others include as {X}, or as {X a | b}, where @1 is a and @2 is b.
-- "-- setting: X" is a fragment that Go reads. One without text is off.
-- {?} is filled for each call. {schema} is the quoted schema, which is also put before each plugbus_
-- that does not follow a quote. Comments need lines of their own. Times are microseconds since 1970.
--
-- Every dialect defines:
--   Detect          returns a row of one column on this kind of database alone
--   Settings        (Options.Schema, whether the pool has one connection) returns rows of a kind and a
--                   text: the 'schema' of the tables, a 'warning' to log, or an 'error' that fails Open
--   HasTables       (schema) reports whether plugbus_schema exists
--   ReadInstance    returns InstanceName, Identity, the base of the lock numbers and the file to watch
--   BeginWrite, BeginRead   begin a transaction of the store's own
--   RaiseCounter    adds 1 to a counter that a rollback to a savepoint takes back, and returns it
--   ReleaseDue      (now, limit) numbers the outbox's due events, in order, and changes or returns a row for each
--   FireTimers      (insertion) completes an INSERT … SELECT with the first $3 of {DueTimers $1 | $2}, and deletes them or has DeleteFiredTimers
--   LastSeq         the highest seq that an event has been given, even if it is pruned, or NULL if this role may not see it
--   Placeholder     the sign before a parameter's number
--   LeaseLength     how long a lease lasts without a renewal
--   Now             the database's clock
--   Contains        tests whether the bytes @1 have the bytes @2 in them
--   In              tests for one of the numbers in @1, a JSON array: "seq {In $1}"
--   Listed          a table of those numbers, in a column named value
--   Identity        a text that tells databases apart, but not a server from its standby
--   InstanceName    a text that changes with a failover or a restore
--   LeaseCheck      tests a row of plugbus_leases: see "leases" below

---- Settings, and steps that only some dialects have. Their files explain them.

-- setting: OneWriter
-- setting: RollsBackItself
-- name: SchemaIsMissing
-- name: CreateSchema
-- name: UseSchema
-- name: AfterUpgradeFrom1
-- name: EndIfReadOnly
-- name: IsRunning
-- name: CountEndedSessions
-- name: AtConnectionLimit
-- name: LockOutbox
-- name: LockQueues
-- name: LockClaims
-- name: LimitWaits
-- name: LimitOutcomeWaits
-- name: LimitIdling
-- name: PreferIndexes
-- name: BeginScript
-- name: ReleaseUndelayed
-- name: RaiseCounterFrom
-- name: TakeCounterLock
-- name: HasCounterLock
-- name: DeleteReleased
-- name: DeleteFiredTimers
-- name: FanOutNewest
-- name: MarkUptime
-- name: LockLease
-- name: RaiseLease
-- name: NewestEvent
-- name: VerifyLeaseAndEvent
-- name: RenewLeaseAndEvent
-- name: RaiseLeaseAndEvent
-- name: EndOnces
-- name: InsertOutboxMark
-- name: OutboxWriters
-- name: AnyStillWriting
-- name: RaiseOutboxFloor
-- name: RaiseQueueFloors
-- name: DeleteWrongOutboxFloor
-- name: DeleteFormerQueueFloors

---- Fragments

-- fragment: ReadOnly
FALSE
-- fragment: ServerMark
''
-- fragment: SkipLocked
-- fragment: Greatest
greatest
-- fragment: Lookup (table | alias | condition) finds the table's rows by an index, for each row before it.
CROSS JOIN @1 @2 ON @3
-- fragment: ByID (table | list) tests the primary key, where another index has that column too.
id {In @2}
-- fragment: InRows (query)
IN (@1)
-- fragment: Exists (tables and condition) runs for each row, and never as a join.
EXISTS (SELECT 1 FROM @1 LIMIT 1 OFFSET 0)
-- fragment: Subscribed (table) tests that client $1 subscribes to the row's topic.
{Exists plugbus_subscriptions s WHERE s.client = $1 AND s.topic IN (@1.topic, '*')}
-- fragment: Outbox (columns | last due time | limit) is a table with at least that many of the first events due by then.
(SELECT @1 FROM plugbus_outbox WHERE due <= @2)
-- fragment: WholeOutbox (columns)
plugbus_outbox
-- fragment: QueueFloor is a seq below all the rows of client c.
0
-- fragment: Queue is the rows q of client c.
plugbus_queue q WHERE q.client = c.id AND q.seq > {QueueFloor}
-- fragment: QueueSizes
SELECT client, count(*) AS size, min(seq) AS head FROM plugbus_queue GROUP BY client
-- fragment: EventColumns
event_id, topic, part, dated, missed_by, envelope
-- fragment: Never is the largest number.
9223372036854775807
-- fragment: Head is the start of an envelope, which has the longest key that an event can have.
substr(envelope, 1, 1280)

---- The database and its transactions

-- name: SchemaVersion
SELECT coalesce(max(version), 0) FROM plugbus_schema
-- name: CheckInstance
SELECT {InstanceName}, (SELECT max(version) FROM plugbus_schema), {ReadOnly}
-- name: CheckIdentity
SELECT {Identity}, {ReadOnly}
-- name: Commit
COMMIT
-- name: Rollback
ROLLBACK
-- name: Savepoint runs on any database that a transaction may be on, so its name needs no quotes.
SAVEPOINT check_by_plugbus
-- name: RollbackToSavepoint
ROLLBACK TO SAVEPOINT check_by_plugbus
-- name: ReleaseSavepoint
RELEASE SAVEPOINT check_by_plugbus

---- Idempotency keys and Once marks

-- name: ClaimKey (hash, expiry, now) changes no row if the key is taken.
INSERT INTO plugbus_keys (hash, expires_at) VALUES ($1, $2)
ON CONFLICT (hash) DO UPDATE SET expires_at = excluded.expires_at WHERE plugbus_keys.expires_at <= $3
-- name: KeyTaken (hash, now)
SELECT EXISTS (SELECT 1 FROM plugbus_keys WHERE hash = $1 AND expires_at > $2)
-- name: MarkOnce (event ID, owner, now, lease) changes no row if the mark exists.
INSERT INTO plugbus_inbox (event_id, client, done_at) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING
-- name: AddMarks (IDs, their offsets, owner, now, lease) returns the IDs that had no mark.
INSERT INTO plugbus_inbox (event_id, client, done_at) SELECT {PackedID}, $3, $4 FROM {MarkLock $5} {Listed $2} n
    WHERE TRUE ON CONFLICT DO NOTHING RETURNING event_id
-- fragment: MarkLock (lease) is for dialects that have EndOnces.
-- name: DeleteMarks (IDs, their offsets, owner)
DELETE FROM plugbus_inbox WHERE event_id {InRows SELECT {PackedID} FROM {Listed $2} n} AND client = $3
-- fragment: PackedID is the ID in $1 that begins at n.value.
substr($1, n.value, 16)
-- name: MoveMarks (old owner, new owner)
UPDATE plugbus_inbox SET client = $2 WHERE client = $1 AND NOT {Exists plugbus_inbox o WHERE o.event_id = plugbus_inbox.event_id AND o.client = $2}
-- name: PruneKeys (before, limit)
-- A row may be renewed meanwhile, so its time is tested again. "+ 0" keeps that test off the index.
DELETE FROM plugbus_keys WHERE expires_at + 0 < $1 AND {Among hash | plugbus_keys WHERE expires_at < $1 LIMIT $2}
-- name: PruneMarks (before, limit)
DELETE FROM plugbus_inbox WHERE done_at + 0 < $1 AND {Among event_id, client | plugbus_inbox WHERE done_at < $1 LIMIT $2}
-- fragment: Among (key columns | table and condition)
(@1) IN (SELECT @1 FROM @2)

---- Timers

-- name: SetTimers (rows)
INSERT INTO plugbus_timers (name, scope, topic, source, due, part, event_id, message_id, envelope) VALUES {?}
ON CONFLICT (name, scope) DO UPDATE SET topic = excluded.topic, source = excluded.source, due = excluded.due, part = excluded.part,
    event_id = excluded.event_id, message_id = excluded.message_id, envelope = excluded.envelope
-- name: DeleteTimers (the topic's names as for AmongNames, a scope to leave alone, one row of timers' names)
DELETE FROM plugbus_timers WHERE {OfTopic} AND name IN {?}
-- fragment: OfTopic tests a timer against the first two arguments of DeleteTimers.
({AmongNames topic | $1} OR {AmongNames scope | $1}) AND scope <> $2
-- fragment: AmongNames (column | list) tests for one of the names in a list such as ",paid,shipped,".
replace(@2, ',' || @1 || ',', '') <> @2
-- fragment: DueTimers (after | now) is the timers that have fallen due between those times.
plugbus_timers WHERE due > @1 AND due <= @2
-- name: TimersToOutbox (after, now, limit)
{FireTimers INSERT INTO plugbus_outbox ({EventColumns}, due) SELECT event_id, topic, part, due, '', envelope, 0}
-- name: TimersToRelay (the same)
{FireTimers INSERT INTO plugbus_relay (due, message_id, envelope) SELECT 0, message_id, envelope}
-- name: CountTimers
SELECT source, count(*) FROM plugbus_timers GROUP BY source
-- name: NextTimers (limit)
SELECT name, event_id, topic, {Head} FROM plugbus_timers ORDER BY due LIMIT $1
-- name: NextTimersOf (limit, source)
SELECT name, event_id, topic, {Head} FROM plugbus_timers WHERE source = $2 ORDER BY source, due LIMIT $1

---- sqlstore: publishing

-- name: InsertOutbox (rows)
INSERT INTO plugbus_outbox ({EventColumns}, due) VALUES {?}
-- name: InsertEvents (rows)
INSERT INTO plugbus_events ({EventColumns}) VALUES {?}
-- name: PollEvents (now, an event's seq, its time, where the search for timers begins)
-- Returns the newest event's seq and time, whether the given seq is now another event's, and whether any in the outbox, and any timer, is due.
SELECT coalesce((SELECT seq FROM {Newest}), 0), coalesce((SELECT dated FROM {Newest}), 0),
    coalesce((SELECT dated FROM plugbus_events WHERE seq = $2) <> $3, FALSE), {Exists {Outbox 1 | $1 | 1} o}, {Exists {DueTimers $4 | $1}}
-- name: AnyDue (now) returns the last two of those.
SELECT {Exists {Outbox 1 | $1 | 1} o}, {Exists {DueTimers 0 | $1}}
-- fragment: Newest
plugbus_events ORDER BY seq DESC LIMIT 1
-- name: TopicsBetween (after, last seq)
SELECT DISTINCT topic FROM plugbus_events WHERE seq > $1 AND seq <= $2
-- fragment: FanOut (subscriptions s and events e) puts events in their subscribers' queues, except those that are switched off.
-- Its transaction holds LockOutbox, so a reader that has seen one row has seen all before it.
-- Just after a failover, an id in missed_by may belong to another client, so only AtMostOnce clients are left out.
INSERT INTO plugbus_queue (client, seq, part, topic) SELECT s.client, e.seq, e.part, e.topic FROM @1
AND s.topic IN (e.topic, '*') AND s.client NOT IN (SELECT client FROM plugbus_off) AND (e.missed_by = '' OR e.missed_by NOT LIKE '%,' || s.client || ',%'
    OR NOT (SELECT at_most_once FROM plugbus_clients WHERE id = s.client))
-- fragment: Concerned (events) tests a subscription s. No index has its topic, so this searches once for all the events.
(s.topic = '*' OR s.topic IN (SELECT topic FROM @1))

---- sqlstore: queues

-- name: ReadQueue (client, after, partitions as bits, limit)
SELECT q.seq, q.revision, q.part, q.attempts, q.retry_at, e.event_id, e.topic, e.envelope FROM plugbus_queue q {Lookup plugbus_events | e | e.seq = q.seq}
WHERE q.client = $1 AND q.seq > $2 AND (CAST($3 AS BIGINT) >> q.part) & 1 = 1 ORDER BY q.seq LIMIT $4
-- name: ReadListed (client, seqs, partitions as bits)
SELECT q.seq, q.revision, q.part, q.attempts, q.retry_at, e.event_id, e.topic, e.envelope FROM {Listed $2} n
{Lookup plugbus_queue | q | q.client = $1 AND q.seq = n.value} {Lookup plugbus_events | e | e.seq = q.seq} WHERE (CAST($3 AS BIGINT) >> q.part) & 1 = 1
-- name: NewestSeq
SELECT {SeqOfNewest}
-- fragment: SeqOfNewest
coalesce((SELECT seq FROM {Newest}), 0)
-- name: UpdateQueued (client, seq, revision, retry_at, attempts to add)
UPDATE plugbus_queue SET attempts = attempts + $5, retry_at = $4 WHERE client = $1 AND seq = $2 AND revision = $3
-- name: Acknowledge (client, revision, seqs)
DELETE FROM plugbus_queue WHERE revision = $2 AND client = $1 AND seq {In $3}
-- name: AnythingLeft (subscription ids, now) reports whether any of them has an event due or queued.
SELECT {Exists {Outbox topic | $2 | ALL} o WHERE {Exists plugbus_subscriptions s WHERE s.id {In $1} AND s.topic IN (o.topic, '*')}}
    OR {Exists {DueTimers 0 | $2} AND {Exists plugbus_subscriptions s WHERE s.id {In $1} AND s.topic IN (plugbus_timers.topic, '*')}}
    OR {Exists {ListedSubscriptions} AND {Exists {Queue} AND s.topic IN (q.topic, '*')}}
-- fragment: ListedSubscriptions is the subscriptions s whose ids are in $1, with their clients c.
plugbus_subscriptions s {Lookup plugbus_clients | c | c.id = s.client} WHERE s.id {In $1}
-- name: CountBacklogs (ids of the subscriptions that take no capacity, now)
-- Each row has a client (0 in the outbox), a topic and missed_by; the numbers of events that are due, exempt
-- from the limit, dead and delayed; and the time of the oldest due one.
SELECT client, '', '', size, 0, 0, 0, coalesce((SELECT dated FROM plugbus_events WHERE seq = q.head), 0)
    FROM ({QueueSizes}) q
UNION ALL SELECT s.client, '', '', 0, (SELECT count(*) FROM {Queue} AND q.topic = s.topic), 0, 0, 0 FROM {ListedSubscriptions}
UNION ALL SELECT client, '', '', 0, 0, count(*), 0, 0 FROM plugbus_dead GROUP BY client
UNION ALL SELECT 0, topic, missed_by, count(*) FILTER (WHERE due <= $2), 0, 0, count(*) FILTER (WHERE due > $2),
    coalesce(min(dated) FILTER (WHERE due <= $2), 0) FROM {WholeOutbox topic, missed_by, due, dated} o GROUP BY topic, missed_by

-- fragment: Requeue (condition) puts retained events e in client $1's queue, at their old places and with fresh attempts.
INSERT INTO plugbus_queue (client, seq, revision, part, topic)
SELECT c.id, e.seq, c.revision, e.part, e.topic FROM plugbus_clients c CROSS JOIN plugbus_events e WHERE c.id = $1 AND @1
ON CONFLICT (client, seq) DO UPDATE SET revision = excluded.revision, attempts = 0, retry_at = 0
-- name: RequeueRange (client, a topic or '' for all that it subscribes to, after, last seq, since)
{Requeue e.seq > $3 AND e.seq <= $4 AND e.dated >= $5 AND ($2 IN (e.topic, '*') OR $2 = '' AND {Subscribed e})}
-- name: TopicAmongNewest (topic, number of events)
SELECT EXISTS (SELECT 1 FROM plugbus_events WHERE seq > (SELECT max(seq) FROM plugbus_events) - $2 AND topic = $1)
-- name: RequeueListed (client, seqs)
{Requeue e.seq {In $2} AND {Subscribed e}}

---- sqlstore: the feed of PerProcess clients

-- name: FeedStart
SELECT seq, event_id FROM {Newest}
-- name: LastSeqUsed
SELECT {LastSeq}
-- name: FeedRewind (time, number of events) returns the event before the first since that time, among so many newest.
SELECT seq, event_id FROM plugbus_events WHERE seq < coalesce((SELECT seq FROM plugbus_events
    WHERE seq > (SELECT max(seq) FROM plugbus_events) - $2 AND dated >= $1 ORDER BY seq LIMIT 1), {Never}) ORDER BY seq DESC LIMIT 1
-- name: CheckFeed (seq) returns that event's ID, the InstanceName, and whether the seq has been given out.
SELECT (SELECT event_id FROM plugbus_events WHERE seq = $1), {InstanceName}, {SeqIsUsed}
-- fragment: SeqIsUsed tests $1. It is for a dialect whose InstanceName does not show every restore.
TRUE
-- name: ReadFeed (after, topics as for AmongNames, limit) has no envelope for the events of other topics.
SELECT seq, event_id, topic, CASE WHEN {AmongNames topic | $2} OR {AmongNames '*' | $2} THEN envelope END
FROM plugbus_events WHERE seq > $1 ORDER BY seq LIMIT $3

---- sqlstore: waiting events and crashes

-- name: SaveFailure (client, seq, revision, error)
INSERT INTO plugbus_failures (client, seq, revision, error) VALUES ($1, $2, $3, $4)
ON CONFLICT (client, seq) DO UPDATE SET revision = excluded.revision, error = excluded.error
-- fragment: StillQueued (failure) tests that q is the queue row of the failure.
q.client = @1.client AND q.seq = @1.seq AND q.revision = @1.revision
-- fragment: WithQueued joins each failure f with its queue row q.
{Lookup plugbus_queue | q | {StillQueued f}}
-- name: CountWaiting
SELECT f.client, count(*) FROM plugbus_failures f {WithQueued} GROUP BY f.client
-- name: ReadWaiting (client, after, limit)
SELECT f.seq, q.attempts, q.retry_at, f.error, e.event_id, e.topic, e.envelope
FROM plugbus_failures f {WithQueued} {Lookup plugbus_events | e | e.seq = f.seq} WHERE f.client = $1 AND f.seq > $2 ORDER BY f.seq LIMIT $3
-- name: FindWaiting (client, one row of event IDs)
SELECT e.seq FROM plugbus_events e {Lookup plugbus_failures | f | f.client = $1 AND f.seq = e.seq} {WithQueued} WHERE e.event_id IN {?}
-- name: EndWaits (client, seqs, now)
UPDATE plugbus_queue SET retry_at = $3 WHERE client = $1 AND seq {In $2} AND retry_at > $3
-- name: GiveUpWaiting (client, seqs, now, the start of the error, stack)
INSERT INTO plugbus_dead (client, seq, topic, attempts, died_at, error, stack)
SELECT f.client, f.seq, q.topic, q.attempts, $3, $4 || f.error, $5 FROM {Listed $2} n {Lookup plugbus_failures | f | f.client = $1 AND f.seq = n.value} {WithQueued}
WHERE TRUE ON CONFLICT DO NOTHING
-- name: PruneFailures
DELETE FROM plugbus_failures WHERE NOT {Exists plugbus_queue q WHERE {StillQueued plugbus_failures}}

-- name: RecordCrash (lease) notes the partitions that it has claimed.
INSERT INTO plugbus_crashed (client, parts, last_seq)
SELECT client, parts, coalesce((SELECT max(seq) FROM plugbus_events), 0) FROM plugbus_members WHERE lease = $1 AND parts <> 0
ON CONFLICT (client) DO UPDATE SET parts = plugbus_crashed.parts | excluded.parts, last_seq = excluded.last_seq
-- name: ReadCrashed (client, partitions as bits)
SELECT parts & $2, last_seq FROM plugbus_crashed WHERE client = $1 AND parts & $2 <> 0
-- name: ClearCrashed (client, partitions as bits)
UPDATE plugbus_crashed SET parts = parts & ~CAST($2 AS BIGINT) WHERE client = $1
-- name: LowerMark (client, seq, revision, retry_at)
UPDATE plugbus_queue SET retry_at = $4 WHERE client = $1 AND seq = $2 AND revision = $3 AND retry_at < $4

---- sqlstore: dead letters and retained events

-- name: InsertDeadLetter (client, seq, topic, attempts, now, error, stack)
INSERT INTO plugbus_dead (client, seq, topic, attempts, died_at, error, stack) VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT DO NOTHING
-- name: ReadDeadLetters (client, after, limit)
SELECT d.id, d.attempts, d.error, d.stack, d.died_at, e.event_id, e.topic, e.envelope
FROM plugbus_dead d {Lookup plugbus_events | e | e.seq = d.seq} WHERE d.client = $1 AND d.id > $2 ORDER BY d.id LIMIT $3
-- name: AllDeadLetters (client)
SELECT seq FROM plugbus_dead WHERE client = $1
-- name: FindDeadLetters (client, one row of event IDs)
SELECT e.seq FROM plugbus_events e {Lookup plugbus_dead | d | d.seq = e.seq} WHERE d.client = $1 AND e.event_id IN {?}
-- name: DeleteDeadLetters (client, seqs)
DELETE FROM plugbus_dead WHERE client = $1 AND seq {In $2}
-- name: DeleteRedrivenLetters (client, seqs)
{DeleteDeadLetters} AND {Subscribed plugbus_dead}
-- name: DeleteRequeuedLetters (client)
DELETE FROM plugbus_dead WHERE client = $1 AND {Exists plugbus_queue q WHERE q.client = $1 AND q.seq = plugbus_dead.seq}

-- name: FindPrunable (after, cutoff, limit) returns each event's seq, whether it is old, and whether a client needs it.
WITH batch AS MATERIALIZED (SELECT seq, dated FROM plugbus_events WHERE seq > $1 ORDER BY seq LIMIT $3)
SELECT seq, dated < $2, {Needed $1 | (SELECT max(seq) FROM batch)} FROM batch e ORDER BY seq
-- fragment: Needed (after | last seq) tests an event e in that range. It looks into each client's queue once for all of them.
(e.seq {InRows SELECT q.seq FROM plugbus_clients c {Lookup plugbus_queue | q | q.client = c.id AND q.seq > @1 AND q.seq <= @2} GROUP BY q.seq}
    OR {Exists plugbus_dead d WHERE d.seq = e.seq})
-- fragment: Unused tests the listed events again, as a replay or a failover may have come since they were found.
e.seq {In $4} AND e.dated < $3 AND NOT {Needed $1 | $2}
-- name: DeleteMarksOfEvents (after, last seq, cutoff, seqs) keeps a mark while another event has the same ID.
WITH unused AS MATERIALIZED (SELECT seq, event_id FROM plugbus_events e WHERE {Unused})
DELETE FROM plugbus_inbox WHERE event_id {InRows SELECT u.event_id FROM unused u
    WHERE NOT {Exists plugbus_events o WHERE o.event_id = u.event_id AND NOT o.seq {InRows SELECT seq FROM unused}}}
-- name: DeleteEvents (the same)
DELETE FROM plugbus_events AS e WHERE {Unused}

---- sqlstore: what became of events. Migration 2 describes the tables.

-- fragment: SaveFates (query)
INSERT INTO plugbus_fates (client, seq, kind, dated, attempts, error) @1
ON CONFLICT (client, seq) DO UPDATE SET kind = excluded.kind, dated = excluded.dated, attempts = excluded.attempts, error = excluded.error
-- name: RecordQueued (client, seqs, revision, kind, now, error) leaves out an event that has been queued again.
{SaveFates SELECT c.id, n.value, $4, $5, 0, $6 FROM plugbus_clients c, {Listed $2} n
    WHERE c.id = $1 AND NOT {Exists plugbus_queue q WHERE q.client = $1 AND q.seq = n.value AND q.revision <> $3}}
-- name: RecordUnsubscribedQueue (client, now)
{SaveFates SELECT client, seq, 'dropped', $2, 0, '' FROM plugbus_queue WHERE client = $1 AND NOT {Subscribed plugbus_queue}}
-- fragment: Discarded (condition)
{SaveFates SELECT client, seq, 'discarded', $2, attempts, error FROM plugbus_dead WHERE client = $1 AND @1}
-- name: RecordDiscarded (client, now, seqs)
{Discarded seq {In $3}}
-- name: RecordUnsubscribedLetters (client, now)
{Discarded NOT {Subscribed plugbus_dead}}
-- name: RecordRedriven (client, now, seqs)
{SaveFates SELECT client, seq, 'redriven', $2, 0, '' FROM plugbus_dead WHERE client = $1 AND seq {In $3} AND {Subscribed plugbus_dead}}
-- name: DeleteRequeuedFates (client)
DELETE FROM plugbus_fates WHERE client = $1 AND kind <> 'redriven' AND {Exists plugbus_queue q WHERE q.client = $1 AND q.seq = plugbus_fates.seq}
-- name: DeleteDrops (client, first seq, last seq, seqs). "+ 0" makes the range, and not the list, bound the search.
DELETE FROM plugbus_fates WHERE client = $1 AND seq BETWEEN $2 AND $3 AND seq + 0 {In $4} AND kind IN ('dropped', 'unknown')
-- name: DeleteFatesOfEvents (after, last seq)
DELETE FROM plugbus_fates WHERE client {InRows SELECT id FROM plugbus_clients} AND seq > $1 AND seq <= $2
    AND NOT {Exists plugbus_events e WHERE e.seq = plugbus_fates.seq}

-- fragment: InsertSpans
INSERT INTO plugbus_spans (client, topic, after_seq, last_seq, since, missed_as)
-- fragment: Receives (table) tests that a row's client now gets the new events of its topic.
{Exists plugbus_subscriptions r WHERE r.client = @1.client AND r.topic = @1.topic} AND @1.client NOT IN (SELECT client FROM plugbus_off)
-- fragment: Open (condition on the subscription s)
{InsertSpans} SELECT s.client, s.topic, {SeqOfNewest}, {Never}, -{Never}, s.client FROM plugbus_subscriptions s
WHERE @1 AND {Receives s} AND NOT {Exists plugbus_spans p WHERE p.client = s.client AND p.topic = s.topic AND p.last_seq = {Never}}
-- name: OpenSpans (client)
{Open s.client = $1}
-- name: OpenAllSpans
{Open TRUE}
-- name: CloseSpans (client)
UPDATE plugbus_spans SET last_seq = {SeqOfNewest} WHERE client = $1 AND last_seq = {Never} AND NOT ({Receives plugbus_spans})
-- name: InsertRequeuedSpans (as RequeueRange)
{InsertSpans} SELECT client, topic, $3, $4, $5, 0 FROM plugbus_subscriptions WHERE client = $1 AND $2 IN (topic, '')
-- name: PruneSpans
DELETE FROM plugbus_spans WHERE last_seq <> {Never}
    AND NOT {Exists plugbus_events e WHERE e.seq > plugbus_spans.after_seq AND e.seq <= plugbus_spans.last_seq}

-- name: ReadUnrecorded (the range of the leases of this format) also reports whether a process of format 1 is running.
SELECT last_seq, {Exists plugbus_leases WHERE id NOT BETWEEN $1 AND $2 AND expires_at >= {Now}} FROM plugbus_unrecorded
-- name: BeginUnrecorded
UPDATE plugbus_unrecorded SET last_seq = {Never}
-- name: EndUnrecorded
UPDATE plugbus_unrecorded SET last_seq = {SeqOfNewest}
-- name: DeleteAllSpans
DELETE FROM plugbus_spans
-- name: DeleteSettledRedrives
DELETE FROM plugbus_fates WHERE kind = 'redriven' AND NOT {Exists plugbus_queue q WHERE q.client = plugbus_fates.client AND q.seq = plugbus_fates.seq}

-- name: FindEvents (one row of event IDs)
SELECT seq, event_id, topic, dated, missed_by FROM plugbus_events WHERE event_id IN {?}
-- name: ReadSpans (first seq, last seq)
SELECT client, topic, after_seq, last_seq, since, missed_as FROM plugbus_spans WHERE last_seq >= $1 AND after_seq < $2
-- name: ReadFates (seqs) is one statement, so that it sees an event which moves between the tables.
-- Each row has a seq, a client, a kind, a time, attempts, an error and a stack.
SELECT d.seq, d.client, 'dead', d.died_at, d.attempts, d.error, d.stack FROM {Listed $1} n {Lookup plugbus_dead | d | d.seq = n.value}
UNION ALL SELECT e.seq, 0, 'retained', 0, 0, NULL, NULL FROM {Listed $1} n {Lookup plugbus_events | e | e.seq = n.value}
UNION ALL SELECT q.seq, q.client, 'queued', q.retry_at, q.attempts, (SELECT error FROM plugbus_failures f WHERE {StillQueued f}), NULL
    FROM {EachClient plugbus_queue | q}
UNION ALL SELECT f.seq, f.client, f.kind, f.dated, f.attempts, f.error, NULL FROM {EachClient plugbus_fates | f}
-- fragment: EachClient (table | alias) is its rows for the listed events.
plugbus_clients c CROSS JOIN {Listed $1} n {Lookup @1 | @2 | @2.client = c.id AND @2.seq = n.value}

---- sqlstore: finding events

-- fragment: Heads
SELECT seq, event_id, topic, {Head} FROM plugbus_events
-- name: NewestHeads (from seq, limit)
{Heads} WHERE seq >= $1 ORDER BY seq DESC LIMIT $2
-- name: HeadsFrom (seq, limit)
{Heads} WHERE seq >= $1 ORDER BY seq LIMIT $2
-- name: ListedHeads (seqs)
{Heads} WHERE seq {In $1}
-- name: EventsWithID (ID, limit)
SELECT seq, event_id, topic, envelope FROM plugbus_events WHERE event_id = $1 ORDER BY seq + 0 DESC LIMIT $2
-- name: OutboxHeads (limit)
SELECT 0, event_id, topic, {Head} FROM {Outbox due, id, event_id, topic, envelope | {Never} | $1} o ORDER BY due, id LIMIT $1
-- fragment: TaggedBefore is the seq at which the index ends, given the size of its blocks as $1.
coalesce((SELECT first_seq + $1 FROM plugbus_tags WHERE kind = 1 ORDER BY first_seq DESC LIMIT 1), 0)
-- name: ReadTaggedBefore (size of a block)
SELECT {TaggedBefore}
-- name: FindUntagged (size of a block) returns the first event beyond the index, or 0, and the newest.
SELECT coalesce((SELECT seq FROM plugbus_events WHERE seq >= {TaggedBefore} ORDER BY seq LIMIT 1), 0), {SeqOfNewest}
-- name: InsertTags (kind, first seq, tags, the seq and ID of a later event) does nothing if a failover has lost that event.
INSERT INTO plugbus_tags (kind, first_seq, tags) SELECT $1, $2, $3 FROM plugbus_events WHERE seq = $4 AND event_id = $5 ON CONFLICT DO NOTHING
-- name: FindTags (kind, before seq, tag)
SELECT first_seq, tags FROM plugbus_tags WHERE kind = $1 AND first_seq < $2 AND {Contains tags | $3} ORDER BY first_seq
-- name: PruneTags (size of a block, before seq)
DELETE FROM plugbus_tags WHERE first_seq < $2
    AND NOT {Exists plugbus_events e WHERE e.seq >= plugbus_tags.first_seq AND e.seq < plugbus_tags.first_seq + $1}

---- sqlstore: clients and subscriptions

-- name: ReadClients
SELECT c.id, c.revision, c.name, c.former_names, c.max_backlog, c.at_most_once, c.paused, c.id IN (SELECT client FROM plugbus_off), s.id, s.topic
FROM plugbus_clients c LEFT JOIN plugbus_subscriptions s ON s.client = c.id
-- name: ReadClient (client)
{ReadClients} WHERE c.id = $1
-- name: ReadRevision (client)
SELECT revision, paused FROM plugbus_clients WHERE id = $1
-- name: FindClient (id, name) prefers the id, as a newer replica may have renamed the client.
SELECT id FROM plugbus_clients WHERE id = $1 OR name = $2 ORDER BY id <> $1 LIMIT 1
-- name: FindRenamed (name between commas) returns the newest client that had it before a rename.
SELECT coalesce(max(id), 0) FROM plugbus_clients WHERE former_names <> '' AND replace(',' || former_names || ',', $1, '') <> ',' || former_names || ','
-- name: FindNamed (name)
SELECT coalesce((SELECT id FROM plugbus_clients WHERE name = $1), 0)
-- name: InsertClient (name, former names, backlog limit, at most once)
INSERT INTO plugbus_clients (name, former_names, max_backlog, at_most_once) VALUES ($1, $2, $3, $4) RETURNING id
-- name: UpdateClient (the same, client)
UPDATE plugbus_clients SET name = $1, former_names = $2, max_backlog = $3, at_most_once = $4 WHERE id = $5
-- name: SetPaused (client, paused)
UPDATE plugbus_clients SET paused = $2 WHERE id = $1
-- name: IsOff (client)
SELECT EXISTS (SELECT 1 FROM plugbus_off WHERE client = $1)
-- name: OffAfter (client) returns the last event that it gets, which is Never unless it is switched off.
SELECT coalesce((SELECT last_seq FROM plugbus_off WHERE client = $1), {Never})
-- name: SwitchOff (client)
INSERT INTO plugbus_off (client, last_seq) VALUES ($1, coalesce((SELECT max(seq) FROM plugbus_events), 0))
-- name: SwitchOn (client)
DELETE FROM plugbus_off WHERE client = $1
-- name: RaiseRevision (client)
UPDATE plugbus_clients SET revision = revision + 1 WHERE id = $1

-- name: Subscribe (client, topic)
INSERT INTO plugbus_subscriptions (client, topic) VALUES ($1, $2) ON CONFLICT DO NOTHING
-- name: Unsubscribe (client, topic), where the topic '*' ends every subscription.
DELETE FROM plugbus_subscriptions WHERE client = $1 AND $2 IN (topic, '*')
-- name: ForgetSubscription (client, topic)
DELETE FROM plugbus_subscriptions WHERE client = $1 AND topic = $2
-- name: DeleteUnsubscribedQueue (client)
{DeleteClientQueue} AND NOT {Subscribed plugbus_queue}
-- name: DeleteUnsubscribedLetters (client)
{DeleteClientLetters} AND NOT {Subscribed plugbus_dead}

-- name: MergeSubscriptions (from client, into client)
INSERT INTO plugbus_subscriptions (client, topic)
SELECT c.id, s.topic FROM plugbus_clients c, plugbus_subscriptions s WHERE s.client = $1 AND c.id = $2 ON CONFLICT DO NOTHING
-- name: MergeQueue (from client, into client)
INSERT INTO plugbus_queue (client, seq, revision, part, topic)
SELECT c.id, q.seq, c.revision, q.part, q.topic FROM plugbus_clients c, plugbus_queue q WHERE q.client = $1 AND c.id = $2 ON CONFLICT DO NOTHING
-- name: MergeLetters (from client, into client)
UPDATE plugbus_dead SET client = $2 WHERE client = $1 AND NOT EXISTS (SELECT 1 FROM plugbus_dead o WHERE o.seq = plugbus_dead.seq AND o.client = $2)
-- name: MergeFates (from client, into client)
UPDATE plugbus_fates SET client = $2 WHERE client = $1 AND NOT {Exists plugbus_fates o WHERE o.client = $2 AND o.seq = plugbus_fates.seq}
-- name: MergeSpans (from client, into client)
UPDATE plugbus_spans SET client = $2 WHERE client = $1
-- name: DeleteClientFates (client)
DELETE FROM plugbus_fates WHERE client = $1
-- name: DeleteClientSpans (client)
DELETE FROM plugbus_spans WHERE client = $1
-- name: DeleteClientSubscriptions (client)
DELETE FROM plugbus_subscriptions WHERE client = $1
-- name: DeleteClientQueue (client)
DELETE FROM plugbus_queue WHERE client = $1
-- name: DeleteClientLetters (client)
DELETE FROM plugbus_dead WHERE client = $1
-- name: DeleteClient (client)
DELETE FROM plugbus_clients WHERE id = $1

---- sqlstore: leases
-- A checkpoint is five parameters: the lease, its expiry, the ServerMark, and the seq and hex ID of the
-- newest event read. LeaseCheck is true for that lease's row, unless the database has gone back before it.

-- name: InsertLease (lease)
INSERT INTO plugbus_leases (id, expires_at) VALUES ($1, {Now} + {LeaseLength}) RETURNING expires_at, {ServerMark}
-- name: VerifyLease (checkpoint)
SELECT 1 FROM plugbus_leases WHERE {LeaseCheck}
-- name: RenewLease (checkpoint)
{Renew {LeaseCheck}}
-- fragment: Renew (condition)
-- An expiry only rises, so a renewal cannot shorten a lease that a fast clock made too long. If the clock
-- has gone back by more than two seconds, the renewal fails instead, and the process takes a new lease.
UPDATE plugbus_leases SET expires_at = {Greatest}(expires_at + 1, {Now} + {LeaseLength})
WHERE @1 AND expires_at < {Now} + {LeaseLength} + 2000000 RETURNING expires_at
-- name: HasRenewal (lease, expiry)
SELECT EXISTS (SELECT 1 FROM plugbus_leases WHERE id = $1 AND expires_at >= $2)
-- name: DeleteLease (lease)
DELETE FROM plugbus_leases WHERE id = $1
-- name: AnyExpiredLease
SELECT EXISTS (SELECT 1 FROM plugbus_leases WHERE expires_at < {Now})
-- name: DeleteExpiredLeases (own lease) skips those that a commit has locked.
DELETE FROM plugbus_leases WHERE id IN (SELECT id FROM plugbus_leases WHERE id <> $1 AND expires_at < {Now} {SkipLocked}) RETURNING id

-- name: ReadMembers
{Members TRUE}
-- name: ReadClientMembers (client)
{Members m.client = $1}
-- fragment: Members (condition)
SELECT m.client, m.lease, m.topics, m.elsewhere, m.runs, m.parts, l.expires_at >= {Now}
FROM plugbus_leases l {Lookup plugbus_members | m | m.lease = l.id AND @1} ORDER BY l.id
-- name: SaveMember (lease, client, topics, elsewhere, runs, partitions as bits)
INSERT INTO plugbus_members (lease, client, topics, elsewhere, runs, parts) VALUES ($1, $2, $3, $4, $5, $6)
ON CONFLICT (lease, client) DO UPDATE SET topics = excluded.topics, runs = excluded.runs, parts = excluded.parts
-- name: MoveMembers (new lease, former lease)
UPDATE plugbus_members SET lease = $1 WHERE lease = $2
-- name: DeleteFormerMembers
DELETE FROM plugbus_members WHERE lease NOT IN (SELECT id FROM plugbus_leases)

---- natsstore

-- name: InsertRelay (rows)
INSERT INTO plugbus_relay (due, message_id, envelope) VALUES {?}
-- name: NextRelayDue (after) includes the timers, and also reports whether one is due by then.
SELECT min(due), {Exists {DueTimers 0 | $1}} FROM ({NextDue plugbus_relay} UNION ALL {NextDue plugbus_timers}) d
-- fragment: NextDue (table). For min(due), PostgreSQL reads every later row of a table that it thinks empty.
SELECT (SELECT due FROM @1 WHERE due > $1 ORDER BY due LIMIT 1) AS due
-- name: ReadRelay (now, limit)
SELECT id, message_id, envelope FROM plugbus_relay WHERE due <= $1 ORDER BY due, id LIMIT $2
-- name: RelayHeads (the due of rows that are set aside, limit)
SELECT {Head} FROM plugbus_relay WHERE due < $1 ORDER BY due, id LIMIT $2
-- name: RelayTokens (ids)
SELECT id, message_id FROM plugbus_relay WHERE {ByID plugbus_relay | $1}
-- name: SetRelayAside (ids) makes the rows never fall due.
UPDATE plugbus_relay SET due = {Never} WHERE {ByID plugbus_relay | $1}
-- name: DeleteRelay (ids)
DELETE FROM plugbus_relay WHERE {ByID plugbus_relay | $1}

-- name: ReadStream (stream)
SELECT partitions FROM plugbus_streams WHERE name = $1
-- name: SaveStream (stream, partitions)
INSERT INTO plugbus_streams (name, partitions) VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET partitions = excluded.partitions
-- name: ReadRecords (stream)
SELECT client, record FROM plugbus_records WHERE stream = $1 ORDER BY client
-- name: SaveRecord (stream, client, record)
INSERT INTO plugbus_records (stream, client, record) VALUES ($1, $2, $3) ON CONFLICT (stream, client) DO UPDATE SET record = excluded.record

-- name: InsertMarks (rows) returns those that are new.
INSERT INTO plugbus_inbox (event_id, client, done_at) VALUES {?} ON CONFLICT DO NOTHING RETURNING event_id, client
-- name: OtherMarks (event ID, owner)
SELECT client FROM plugbus_inbox WHERE event_id = $1 AND client <> $2
-- name: DeleteMark (event ID, owner)
DELETE FROM plugbus_inbox WHERE event_id = $1 AND client = $2
-- name: KeepMarks (time, event ID, length of the prefix, owner's prefix). "+ 0" keeps the planner off the index on done_at.
UPDATE plugbus_inbox SET done_at = $1 WHERE event_id = $2 AND substr(client || ' ', 1, $3) = $4 AND done_at + 0 < $1

---- The handover from sqlstore to another store

-- name: AnyLiveLease
SELECT EXISTS (SELECT 1 FROM plugbus_leases WHERE expires_at > {Now})
-- name: ReadFirstClient returns a row for each of its subscriptions.
SELECT c.id, c.name, c.max_backlog, c.at_most_once, c.paused, coalesce(s.topic, '')
FROM plugbus_clients c LEFT JOIN plugbus_subscriptions s ON s.client = c.id WHERE c.id = (SELECT min(id) FROM plugbus_clients)
-- name: HandOverMarks (client, old owner, new owner, time for the marks of unhandled events)
UPDATE plugbus_inbox SET client = $3, done_at = CASE WHEN event_id IN (SELECT event_id FROM plugbus_events
    WHERE seq IN (SELECT seq FROM plugbus_queue WHERE client = $1 UNION SELECT seq FROM plugbus_dead WHERE client = $1)) THEN $4 ELSE done_at END
WHERE client = $2 AND NOT EXISTS (SELECT 1 FROM plugbus_inbox other WHERE other.event_id = plugbus_inbox.event_id AND other.client = $3)
-- fragment: ClientEvents (table)
@1 x JOIN plugbus_events e ON e.seq = x.seq WHERE x.client = $1
-- name: HandOverLetters (client, limit)
SELECT x.seq, e.topic, e.event_id, e.envelope, x.attempts, x.error, x.stack FROM {ClientEvents plugbus_dead} ORDER BY x.seq LIMIT $2
-- name: HandOverQueue (client, limit)
SELECT x.seq, e.topic, e.event_id, e.envelope, 0, '', '' FROM {ClientEvents plugbus_queue} ORDER BY x.seq LIMIT $2
-- name: ClientHasEvents (client)
SELECT {Exists {ClientEvents plugbus_queue}} OR {Exists {ClientEvents plugbus_dead}}
-- name: EventTokens (seqs)
SELECT seq, event_id FROM plugbus_events WHERE seq {In $1}
-- name: DeleteQueued (client, seqs)
DELETE FROM plugbus_queue WHERE client = $1 AND seq {In $2}

-- name: AnyEvents
SELECT EXISTS (SELECT 1 FROM plugbus_outbox) OR EXISTS (SELECT 1 FROM plugbus_events)
-- name: FirstInOutbox (limit)
SELECT id FROM plugbus_outbox ORDER BY id LIMIT $1
-- name: CopyOutboxToRelay (ids, prefix of the message IDs)
INSERT INTO plugbus_relay (due, message_id, envelope) SELECT due, CAST($2 AS TEXT) || id, envelope FROM plugbus_outbox WHERE {ByID plugbus_outbox | $1} ORDER BY id
-- name: DeleteOutbox (ids)
DELETE FROM plugbus_outbox WHERE {ByID plugbus_outbox | $1}
-- name: DeleteEventsIfNoClients
DELETE FROM plugbus_events WHERE NOT EXISTS (SELECT 1 FROM plugbus_clients)
-- name: DeleteTagsIfNoEvents
DELETE FROM plugbus_tags WHERE NOT EXISTS (SELECT 1 FROM plugbus_events)
