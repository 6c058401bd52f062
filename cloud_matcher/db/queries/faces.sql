-- name: upsert_consent
WITH unblocked AS (UPDATE people SET imported = imported - 'withdrawn' WHERE id = %(person)s)
INSERT INTO consents (person_id, statement) VALUES (%(person)s, %(statement)s)
ON CONFLICT (person_id) DO UPDATE SET statement = excluded.statement, recorded_at = now();

-- name: delete_photos
DELETE FROM photos WHERE person_id = %s;

-- name: insert_photo
INSERT INTO photos (id, person_id, encrypted_crop) VALUES (%s, %s, %s);

-- name: load_crop
SELECT encrypted_crop FROM photos WHERE id = %s;

-- name: upsert_template
-- Inserts nothing if the photo has been deleted concurrently.
INSERT INTO templates (photo_id, feature_space, views, encrypted_vectors)
SELECT id, %s, %s, %s FROM photos WHERE id = %s FOR KEY SHARE
ON CONFLICT (photo_id, feature_space) DO UPDATE
SET views = excluded.views, encrypted_vectors = excluded.encrypted_vectors;

-- name: list_photos_after
SELECT position, id, person_id FROM photos WHERE position > %s ORDER BY position;

-- name: find_enrolled_name
SELECT name FROM people JOIN consents ON person_id = id WHERE id = %s;

-- name: list_person_photos
SELECT id, person_id AS person FROM photos WHERE person_id = %s ORDER BY position;

-- name: load_templates
-- The ids are one space-separated string, which is much faster to send than an array. The subquery
-- hides their number from the planner, which would otherwise scan the whole table for each batch.
SELECT photo_id, views AS view_count, encrypted_vectors FROM templates
WHERE feature_space = %s AND photo_id = ANY ((SELECT string_to_array(%s, ' '))::text[]);

-- name: list_feature_spaces
SELECT DISTINCT feature_space FROM templates JOIN photos ON id = photo_id WHERE person_id = %s;

-- name: list_photos
SELECT id, person_id AS person FROM photos ORDER BY person_id, id;

-- name: list_unusable_photos
SELECT id, person_id AS person FROM unusable_photos JOIN photos ON id = photo_id WHERE feature_space = %s;

-- name: mark_unusable
INSERT INTO unusable_photos SELECT %s, id, %s FROM photos WHERE id = %s FOR KEY SHARE
ON CONFLICT DO NOTHING;

-- name: find_classifier
SELECT encrypted_arrays FROM classifiers WHERE bundle = %s AND fingerprint = %s;

-- name: delete_classifier
DELETE FROM classifiers WHERE bundle = %s;

-- name: lock_photos
SELECT count(*) FROM (SELECT FROM photos WHERE id = ANY (%s::text[]) FOR KEY SHARE) AS locked;

-- name: insert_classifier
INSERT INTO classifiers (bundle, fingerprint, encrypted_arrays) VALUES (%s, %s, %s)
ON CONFLICT DO NOTHING;

-- name: list_photo_templates
SELECT feature_space, encrypted_vectors FROM templates WHERE photo_id = %s;
