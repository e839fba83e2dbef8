-- SQLite. common.sql explains the format, and what every dialect defines.

-- setting: Placeholder. To SQLite "$2" is a name, which some drivers fill in order of appearance.
?
-- setting: LeaseLength is short, as no network can be late, and a restart waits for it.
3000000
-- setting: OneWriter. BeginWrite stands for every lock, and a publisher can queue its own events.
on
-- setting: RollsBackItself. A ROLLBACK fails only if that has happened, so the connection stays usable.
on
-- fragment: Now
CAST((julianday('now') - 2440587.5) * 86400000000 AS INTEGER)
-- fragment: In
IN (SELECT value FROM json_each(@1))
-- fragment: Contains
instr(@1, @2) > 0
-- fragment: Listed
json_each(@1)
-- fragment: Greatest
max

---- Opening

-- name: Detect
SELECT sqlite_version()
-- name: Settings refuses those under which several connections fail at random, and warns of those under which a power cut loses events.
WITH s AS (SELECT * FROM pragma_database_list, pragma_busy_timeout, pragma_journal_mode, pragma_synchronous WHERE name = 'main')
SELECT 'error', 'option Schema is for PostgreSQL, and this database is SQLite; remove it, and give each bus a file of its own' WHERE $1 <> ''
UNION ALL SELECT 'error', 'this SQLite database has no file, so each connection sees its own; name a file, or call db.SetMaxOpenConns(1)'
    FROM s WHERE NOT $2 AND file = ''
UNION ALL SELECT 'error', 'SQLite has no busy timeout, so two writers at once would fail; call db.SetMaxOpenConns(1), or {SafeSettings}'
    FROM s WHERE NOT $2 AND timeout = 0
UNION ALL SELECT 'warning', 'SQLite has journal_mode=' || journal_mode || ' and synchronous=' || synchronous || '; without WAL readers hold up writers,
    and below FULL (2) a power cut can lose events that were published; {SafeSettings}' FROM s WHERE file <> '' AND (journal_mode <> 'wal' OR synchronous < 2)
-- fragment: SafeSettings. The two common drivers ignore each other's parameters.
open it with ?_pragma=busy_timeout(5000)&_pragma=journal_mode(WAL)&_pragma=synchronous(FULL)&_txlock=immediate for modernc.org/sqlite,
or with ?_busy_timeout=5000&_journal_mode=WAL&_synchronous=FULL&_txlock=immediate for mattn/go-sqlite3
-- name: HasTables
SELECT count(*) FROM sqlite_master WHERE name = 'plugbus_schema'

---- Writing

-- name: BeginWrite
BEGIN IMMEDIATE
-- name: BeginRead
BEGIN
-- name: RaiseCounter
UPDATE plugbus_published SET events = events + 1 RETURNING events
-- fragment: DueEvents
plugbus_outbox WHERE due <= $1 ORDER BY due, id LIMIT $2
-- name: ReleaseDue. SQLite cannot use an INSERT's rows in the same statement, so the next two follow it.
INSERT INTO plugbus_events ({EventColumns}) SELECT {EventColumns} FROM {DueEvents}
-- name: DeleteReleased (now, limit)
DELETE FROM plugbus_outbox WHERE id IN (SELECT id FROM {DueEvents})
-- fragment: FireTimers
@1 FROM {FirstTimers}
-- name: DeleteFiredTimers (after, now, limit)
DELETE FROM plugbus_timers WHERE rowid IN (SELECT rowid FROM {FirstTimers})
-- fragment: FirstTimers
{DueTimers $1 | $2} ORDER BY due, rowid LIMIT $3
-- name: FanOutNewest (number of events)
{FanOut plugbus_subscriptions s CROSS JOIN plugbus_events e WHERE e.{AmongNewest} AND {Concerned plugbus_events WHERE {AmongNewest}}} ON CONFLICT DO NOTHING
-- fragment: AmongNewest. The events of one transaction have consecutive numbers.
seq > (SELECT max(seq) FROM plugbus_events) - $1

---- Restores
-- Nothing marks a restored file. So each commit under a lease raises its expiry, and each read remembers the newest event.

-- fragment: Path
(SELECT file FROM pragma_database_list WHERE name = 'main')
-- fragment: Identity. A copy of the file has the same token, but another path.
(SELECT token || {Path} FROM plugbus_schema WHERE version = 1)
-- fragment: InstanceName
{Identity}
-- name: ReadInstance
SELECT {InstanceName}, {Identity}, 0, {Path}
-- name: RaiseLease (checkpoint)
UPDATE plugbus_leases SET expires_at = expires_at + 1 WHERE {LeaseCheck} RETURNING expires_at
-- name: NewestEvent
SELECT seq, hex(event_id) FROM plugbus_events ORDER BY seq DESC LIMIT 1
-- fragment: LastSeq
coalesce((SELECT seq FROM sqlite_sequence WHERE name = 'plugbus_events'), 0)
-- fragment: SeqIsUsed
{LastSeq} >= $1
-- fragment: LeaseCheck
id = $1 AND expires_at >= $2
-- fragment: EventCheck. An event that is gone was pruned, unless sqlite_sequence has gone back before its number.
-- This test doubles a statement's cost, so it has queries of its own, for an event that no commit covers yet.
coalesce((SELECT hex(event_id) = $5 FROM plugbus_events WHERE seq = $4), (SELECT seq >= $4 FROM sqlite_sequence WHERE name = 'plugbus_events'))
-- name: VerifyLeaseAndEvent
{VerifyLease} AND {EventCheck}
-- name: RenewLeaseAndEvent
{Renew {LeaseCheck} AND {EventCheck}}
-- name: RaiseLeaseAndEvent
UPDATE plugbus_leases SET expires_at = expires_at + 1 WHERE {LeaseCheck} AND {EventCheck} RETURNING expires_at
