-- name: register_matcher
-- Prefer its previous slot, then slot 0 (only for a centre), then the one longest unused.
INSERT INTO matchers (seat, name, is_management)
SELECT seat, %(name)s, %(is_management)s
FROM generate_series(%(first)s::integer, %(last)s::integer) AS seat LEFT JOIN matchers USING (seat)
WHERE name IS NULL OR name = %(name)s OR seen_at < now() - %(timeout)s
ORDER BY name IS DISTINCT FROM %(name)s, seat > 0, seen_at NULLS FIRST, seat
LIMIT 1
ON CONFLICT (seat) DO UPDATE
SET name = excluded.name, is_management = excluded.is_management,
    started_at = now(), seen_at = now(), is_answering = false
RETURNING seat;

-- name: update_matcher_heartbeat
UPDATE matchers SET seen_at = now(), is_answering = %s WHERE seat = %s AND name = %s;

-- name: unregister_matcher
DELETE FROM matchers WHERE name = %s;

-- name: list_matchers
SELECT name, started_at, seen_at,
    CASE
        WHEN seen_at < now() - %s THEN 'lost' WHEN is_answering THEN 'answering' ELSE 'waiting'
    END AS state,
    ARRAY(SELECT duty FROM leases WHERE holder = name AND ends_at > now() ORDER BY duty) AS leads
FROM matchers
WHERE seen_at > now() - interval '1 day' AND NOT is_management
ORDER BY name;

-- name: renew_lease
INSERT INTO leases VALUES (%(name)s, %(holder)s, now() + %(duration)s)
ON CONFLICT (duty) DO UPDATE SET holder = excluded.holder, ends_at = excluded.ends_at
WHERE leases.holder = excluded.holder
    OR leases.ends_at NOT BETWEEN now() AND now() + 2 * %(duration)s;

-- name: release_lease
DELETE FROM leases WHERE duty = %s AND holder = %s;
