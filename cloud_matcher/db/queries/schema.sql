-- name: lock_migrations
SELECT pg_advisory_xact_lock(hashtext('doorward migrations'));

-- name: create_migrations_table
CREATE TABLE IF NOT EXISTS migrations (
    version integer PRIMARY KEY,
    applied_at timestamptz NOT NULL DEFAULT now()
);

-- name: get_schema_version
SELECT coalesce(max(version), 0) FROM migrations;

-- name: insert_migration
INSERT INTO migrations (version) VALUES (%s);

-- name: acquire_advisory_lock
SELECT pg_advisory_xact_lock(hashtext('doorward ' || %s));

-- name: set_idle_timeout
SELECT set_config('idle_in_transaction_session_timeout', %s, true);

-- name: set_tcp_timeouts
-- Not start-up options, which a pooler would reject.
SELECT set_config('tcp_keepalives_idle', %(keepalives_idle)s::text, false),
    set_config('tcp_keepalives_interval', %(keepalives_interval)s::text, false),
    set_config('tcp_user_timeout', %(tcp_user_timeout)s::text, false);

-- name: read_one_snapshot
SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY;

-- name: get_start_time
SELECT now();

-- name: require_primary
-- This fails on a standby.
SET TRANSACTION READ WRITE;
