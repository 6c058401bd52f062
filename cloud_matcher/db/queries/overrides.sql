-- name: list_door_names
SELECT id, name, zone_id FROM doors WHERE revoked_at IS NULL ORDER BY name;

-- name: dump_person_names
SELECT coalesce(json_agg(json_build_array(id, name, staff_id) ORDER BY id), '[]')::text
FROM people WHERE removed_at IS NULL;

-- name: list_logins
SELECT encode(digest, 'hex') AS digest, expires_at, operator_id, name, role
FROM (
    SELECT digest, expires_at, operator_id FROM sessions
    UNION ALL SELECT digest, expires_at, operator_id FROM tokens
) AS logins JOIN operators ON operators.id = operator_id
ORDER BY 1;

-- name: list_committed_overrides
SELECT details::json ->> 'override' FROM audit
WHERE action IN ('lockdown.begin', 'person.restrict') AND position > %s AND position <= %s
    AND strpos(details, '"override": ') > 0;

-- name: is_override_committed
SELECT EXISTS (
    SELECT FROM audit
    WHERE (person_id = %(person)s::text OR action = 'lockdown.begin' AND %(person)s::text IS NULL)
        AND details::json ->> 'override' = %(id)s
);

-- name: has_override_since
SELECT EXISTS (
    SELECT FROM audit
    WHERE (person_id = %(person)s::text OR action = 'lockdown.begin' AND %(person)s::text IS NULL)
        AND (details::json ->> 'requested_at')::timestamptz BETWEEN %(since)s AND %(now)s
);
