-- name: load_cardholders
SELECT id, suspended, valid_from, valid_until,
    ARRAY(SELECT group_id::text FROM memberships WHERE person_id = people.id ORDER BY 1) AS groups,
    ARRAY(SELECT digest FROM cards WHERE person_id = people.id ORDER BY 1) AS cards,
    ARRAY(SELECT photos.id::text FROM photos WHERE person_id = people.id ORDER BY 1) AS photos,
    pin, duress_pin, encrypted_panel_number, has_extended_unlock
FROM people
WHERE removed_at IS NULL AND (%(ids)s::text[] IS NULL OR id = ANY (%(ids)s::text[]));

-- name: disable_jit
-- At 100,000 people, Postgres would spend longer compiling load_cardholders than it saves.
SET LOCAL jit = off;

-- name: load_access_levels
SELECT zone_id, group_id, groups.name AS group_name, schedule_id
FROM rules JOIN groups ON groups.id = group_id
ORDER BY groups.name, schedule_id NULLS FIRST;

-- name: load_door_policies
SELECT doors.id, zone_id, zones.name AS zone_name, anti_passback_hours, direction, policy, mode,
    schedule_id, hold, hold_until, pending_open_until, offline, panel, snapshots, first_person,
    (SELECT granted_at FROM first_entries WHERE door_id = doors.id AND NOT is_void) AS first_entry_at,
    free_exit, anti_passback_mode, anti_passback_outage, anti_passback_exempt_group_ids,
    CASE
        WHEN 'review' IN (SELECT scope FROM lockdowns) THEN 'the site, until its restore is reviewed'
        WHEN 'unconfirmed' IN (SELECT scope FROM lockdowns)
            THEN 'the site, until its doors confirm its restore'
        WHEN 'site' IN (SELECT scope FROM lockdowns) THEN 'the site'
        WHEN zone_id IN (SELECT scope FROM lockdowns) THEN zones.name
        WHEN doors.id IN (SELECT scope FROM lockdowns) THEN 'this door'
    END AS lockdown,
    EXISTS (SELECT FROM lockdowns WHERE scope IN ('review', 'unconfirmed')) AS is_restore_held
FROM doors JOIN zones ON zones.id = zone_id
WHERE revoked_at IS NULL;

-- name: count_recent_wrong_pins
SELECT count(*) FROM wrong_pins WHERE person_id = %s AND tried_at > now() - %s;

-- name: find_zone_entry_time
-- An entry is uncertain while another grant of the same opening may be the one that was used.
SELECT entered_at FROM presence
WHERE person_id = %(person)s AND zone_id = %(zone)s AND left_by IS NULL
    AND entered_at > now() - %(max_age)s AND request_digest <> %(request)s
    AND NOT EXISTS (
        SELECT FROM passages AS own JOIN passages AS other USING (opening_id)
        WHERE own.request_digest = presence.request_digest
            AND other.request_digest <> own.request_digest
    );

-- name: has_request_passed
-- Null for a new request, and false for one whose event is stored or whose passage is void.
SELECT CASE
    WHEN EXISTS (SELECT FROM events WHERE door_id = %(door)s AND request_digest = %(request)s)
        THEN false
    ELSE (SELECT NOT is_void FROM passages WHERE request_digest = %(request)s)
END;

-- name: write_wrong_pin
INSERT INTO wrong_pins (person_id, digest) SELECT id, %(pin)s FROM people WHERE id = %(person)s
ON CONFLICT (person_id, digest) DO UPDATE SET tried_at = now();

-- name: write_zone_entry
-- Entering again with no exit shows that the earlier grant was not the one used in its opening.
WITH unused AS (
    UPDATE passages SET opening_id = NULL FROM presence
    WHERE person_id = %(person)s AND zone_id = %(zone)s AND left_by IS NULL
        AND passages.request_digest = presence.request_digest AND opening_id IS NOT NULL
)
INSERT INTO presence (person_id, zone_id, request_digest)
SELECT id, %(zone)s, %(request)s FROM people WHERE id = %(person)s
ON CONFLICT (person_id, zone_id) DO UPDATE
SET entered_at = now(), request_digest = excluded.request_digest, left_by = NULL;

-- name: write_zone_exit
UPDATE presence SET left_by = %(request)s
WHERE person_id = %(person)s AND zone_id = %(zone)s AND left_by IS NULL;

-- name: write_passage
INSERT INTO passages (request_digest) VALUES (%(request)s) ON CONFLICT DO NOTHING;

-- name: load_holiday_dates
SELECT first_day + generate_series(0, last_day - first_day) FROM holidays;
