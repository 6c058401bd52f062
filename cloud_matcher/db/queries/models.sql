-- name: get_site_model
SELECT version, previous FROM site_model;

-- name: set_site_model
UPDATE site_model SET version = %s, previous = %s;

-- name: approve_bundle
INSERT INTO cleared_bundles VALUES (%s) ON CONFLICT DO NOTHING;

-- name: is_bundle_approved
SELECT EXISTS (SELECT FROM cleared_bundles WHERE version = %s);

-- name: list_desired_versions
SELECT version FROM wanted_bundles;

-- name: list_running_versions
SELECT version, name AS door, seen_at > now() - %s AS online FROM running_bundles ORDER BY name;

-- name: list_retired_bundles
SELECT version, replaced_by, now() - retired_at AS age, deleted FROM retired_bundles;

-- name: replace_bundle
WITH approved AS (
        INSERT INTO cleared_bundles SELECT %(new)s FROM cleared_bundles WHERE version = %(old)s
    ),
    site AS (
        UPDATE site_model
        SET version = CASE version WHEN %(old)s THEN %(new)s ELSE version END,
            previous = CASE previous WHEN %(old)s THEN %(new)s ELSE previous END
    ),
    pins AS (UPDATE doors SET pinned_bundle = %(new)s WHERE pinned_bundle = %(old)s),
    active_rollout AS (
        UPDATE rollouts
        SET source = CASE source WHEN %(old)s THEN %(new)s ELSE source END,
            target = CASE target WHEN %(old)s THEN %(new)s ELSE target END,
            watched_since = NULL
        WHERE ended_at IS NULL AND %(old)s IN (source, target)
    )
INSERT INTO retired_bundles (version, replaced_by) VALUES (%(old)s, %(new)s);

-- name: retire_bundle
INSERT INTO retired_bundles (version, deleted) VALUES (%(version)s, %(deleted)s)
ON CONFLICT (version) DO UPDATE SET deleted = retired_bundles.deleted OR excluded.deleted;

-- name: set_pinned_version
UPDATE doors SET pinned_bundle = %s WHERE id = %s;

-- name: has_photos
SELECT EXISTS (TABLE photos);

-- name: has_deleted_photos
SELECT count(*) < cardinality(%(ids)s::text[]) FROM photos WHERE id = ANY (%(ids)s::text[]);

-- name: count_enrolled_people
SELECT count(*) FROM consents;

-- name: count_people_with_templates
SELECT count(DISTINCT person_id) FROM photos JOIN templates ON photo_id = id
WHERE feature_space = %s;

-- name: get_rebuild_progress
SELECT count(*) FILTER (
        WHERE EXISTS (SELECT FROM templates WHERE photo_id = id AND feature_space = %(space)s)
        OR EXISTS (SELECT FROM unusable_photos WHERE photo_id = id AND feature_space = %(space)s)
    ) AS processed_count,
    count(*) AS photo_count
FROM photos;

-- name: list_missing_templates
SELECT people.id AS person_id, name, staff_id, min(problem) AS problem
FROM unusable_photos
JOIN photos ON photos.id = photo_id
JOIN people ON people.id = person_id
WHERE feature_space = %s
GROUP BY people.id
HAVING count(*) = (SELECT count(*) FROM photos WHERE person_id = people.id)
ORDER BY folded_name;

-- name: delete_feature_space
WITH no_templates AS (DELETE FROM templates WHERE feature_space = %(space)s)
DELETE FROM unusable_photos WHERE feature_space = %(space)s;

-- name: list_offline_face_doors
SELECT name FROM doors
WHERE offline = 'faces' AND revoked_at IS NULL AND pinned_bundle IS NULL
ORDER BY name;

-- name: load_offline_face_versions
SELECT json_object_agg(door_id, models -> 'running')
FROM door_status JOIN doors ON doors.id = door_id
WHERE offline = 'faces' AND revoked_at IS NULL AND models ->> 'running' IS NOT NULL;

-- name: list_served_bundles
SELECT version, version IN (TABLE cleared_bundles) AS is_approved
FROM (TABLE wanted_bundles UNION SELECT version FROM running_bundles) AS served
WHERE version NOT IN (SELECT version FROM retired_bundles WHERE deleted);

-- name: delete_bundle_copy
DELETE FROM bundle_copies WHERE version = %s;
