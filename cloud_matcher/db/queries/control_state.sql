-- name: load_recent_alarms
SELECT door_id, reason, acknowledged_at IS NOT NULL AS is_acknowledged, merges_until AS expires_at
FROM alarms
WHERE door_id IS NOT NULL AND cleared_at IS NULL AND merges_until > now();

-- name: load_open_enrolments
SELECT door_id, id, ends_at AS expires_at FROM enrolments
WHERE ends_at > now() AND cardinality(encrypted_crops) < %s;

-- name: load_door_assignments
SELECT door_id, run, shadow FROM assignments;

-- name: load_view_acceptances
SELECT door_id, id, expires_at FROM view_acceptances WHERE expires_at > now();

-- name: list_doors_to_unlock
WITH expired AS (DELETE FROM unlocks WHERE expires_at <= now())
SELECT DISTINCT door_id FROM unlocks WHERE expires_at > now();

-- name: claim_remote_unlocks
-- Each is claimed once, and an expired one is dropped: an unlock is never queued.
WITH claimed AS (DELETE FROM unlocks WHERE door_id = %s RETURNING *)
SELECT id, operator, expires_at - now() AS remaining_time FROM claimed WHERE expires_at > now();

-- name: save_door_statuses
-- In door order, so that two matchers cannot deadlock.
INSERT INTO door_status (
    door_id, seen_at, posture, unlocked, open, conditions, list_revision, list_expires_at, models,
    reader_sides, desired_state_issued_at
)
SELECT door, to_timestamp(at), posture, unlocked, open, conditions, revision, to_timestamp(expires),
    models, reader_sides, to_timestamp(issued)
FROM json_to_recordset(%s::json) AS received (
    door text, at float, posture text, unlocked boolean, open boolean, conditions text[],
    revision bigint, expires float, models jsonb, reader_sides text[], issued float
)
ORDER BY door
ON CONFLICT (door_id) DO UPDATE
SET seen_at = excluded.seen_at, posture = excluded.posture, unlocked = excluded.unlocked,
    open = excluded.open, conditions = excluded.conditions, missed = false,
    list_revision = excluded.list_revision, list_expires_at = excluded.list_expires_at,
    models = excluded.models, reader_sides = excluded.reader_sides,
    desired_state_issued_at = excluded.desired_state_issued_at
-- Another matcher may have stored a later status, or the clock may have been set back.
WHERE door_status.seen_at <= excluded.seen_at OR door_status.seen_at > now() + interval '1 s';

-- name: list_doors_with_later_state
SELECT door_id FROM door_status WHERE desired_state_issued_at > %s;

-- name: request_desired_states
SELECT pg_notify('resend', door_id) FROM unnest(%s::text[]) AS door_id;

-- name: raise_offline_alarms
WITH offline AS (
    UPDATE door_status SET missed = true
    WHERE NOT missed AND seen_at < %s
        AND door_id IN (SELECT id FROM doors WHERE revoked_at IS NULL)
    RETURNING door_id
)
SELECT raise_alarm(door_id, 'door_offline', NULL, now(), NULL) FROM offline;

-- name: raise_duress_alarm
SELECT raise_alarm(%s, 'duress', %s, now(), %s);
