-- name: insert_door
INSERT INTO doors (id, name, zone_id) VALUES (%s, %s, %s);

-- name: update_door
UPDATE doors
SET name = coalesce(%(name)s, name),
    zone_id = coalesce(%(zone)s, zone_id),
    direction = coalesce(%(direction)s, direction),
    policy = coalesce(%(policy)s, policy),
    mode = coalesce(%(mode)s, mode),
    offline = coalesce(%(offline)s, offline),
    snapshots = coalesce(%(snapshots)s, snapshots),
    first_person = coalesce(%(first_person)s, first_person),
    free_exit = coalesce(%(free_exit)s, free_exit),
    panel = coalesce(%(panel)s, panel),
    schedule_id = CASE WHEN %(mode)s::text IS NULL THEN schedule_id ELSE %(schedule)s END
WHERE id = %(id)s;

-- name: revoke_door
UPDATE doors SET revoked_at = now(), mode = 'normal', schedule_id = NULL WHERE id = %s;

-- name: list_doors
-- A door's last status is valid only while the door is online.
SELECT doors.id, doors.name, zones.name AS zone, direction, free_exit, policy, mode,
    schedules.name AS schedule, offline, panel, snapshots, first_person, added_at, revoked_at,
    latest.seen_at,
    live.door_id IS NOT NULL AS online, live.posture AS reported_posture, live.unlocked, live.open,
    coalesce(live.conditions, '{}') AS conditions,
    coalesce(missed.count, 0) AS missed_revocations
FROM doors
LEFT JOIN zones ON zones.id = zone_id
LEFT JOIN schedules ON schedules.id = schedule_id
LEFT JOIN door_status AS latest ON latest.door_id = doors.id
LEFT JOIN door_status AS live
    ON live.door_id = doors.id AND live.seen_at > now() - %(silence)s AND revoked_at IS NULL
LEFT JOIN (
    SELECT door_id, count(*) FROM missed_revocations(%(actions)s::text[]) GROUP BY door_id
) AS missed ON missed.door_id = doors.id
WHERE %(id)s::text IS NULL OR doors.id = %(id)s::text
ORDER BY doors.name, added_at;

-- name: has_stale_online_door
SELECT EXISTS (
    SELECT FROM missed_revocations(%s::text[]) JOIN door_status USING (door_id)
    WHERE seen_at > now() - %s
);

-- name: set_hold
UPDATE doors SET hold = %s, hold_until = now() + %s, pending_open_until = NULL WHERE id = %s;

-- name: set_pending_open_hold
UPDATE doors SET pending_open_until = %s WHERE id = %s;

-- name: clear_pending_open_hold
UPDATE doors SET pending_open_until = NULL WHERE id = %s AND pending_open_until = %s;

-- name: insert_lockdown
INSERT INTO lockdowns VALUES (%(scope)s) ON CONFLICT DO NOTHING;

-- name: end_open_holds
UPDATE doors
SET hold = nullif(hold, 'open'), hold_until = CASE WHEN hold <> 'open' THEN hold_until END,
    pending_open_until = NULL
WHERE (hold = 'open' OR pending_open_until IS NOT NULL)
    AND %(scope)s IN ('site', zone_id::text, id::text);

-- name: list_missed_revocations
SELECT doors.name AS door, missed.at, action, people.name AS person, list_expires_at
FROM missed_revocations(%s::text[]) AS missed
JOIN doors ON doors.id = door_id
LEFT JOIN people ON people.id = person_id
ORDER BY doors.name, missed.sequence_number;

-- name: delete_lockdowns
DELETE FROM lockdowns WHERE scope = %(scope)s OR %(all)s;

-- name: set_commit_deadline
SELECT set_config('doorward.commit_deadline', %s, true);

-- name: insert_unlock
INSERT INTO unlocks (id, door_id, operator, expires_at) VALUES (%s, %s, %s, %s);

-- name: delete_unlock
DELETE FROM unlocks WHERE id = %s;

-- name: is_unlock_confirmed
SELECT unlocked FROM events WHERE door_id = %s AND request_digest = %s;

-- name: upsert_view_acceptance
INSERT INTO view_acceptances (door_id, id, expires_at) VALUES (%s, gen_random_uuid(), now() + %s)
ON CONFLICT (door_id) DO UPDATE SET id = excluded.id, expires_at = excluded.expires_at;
