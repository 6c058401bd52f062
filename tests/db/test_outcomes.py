"""Commands and routes report whether a change took effect, whichever step fails."""

import asyncio
import errno
import sys
from contextlib import closing, contextmanager, suppress
from unittest.mock import Mock

import httpx
import psycopg
import pytest

from cloud_matcher.access.enums import Role
from cloud_matcher.api.app import create_app
from cloud_matcher.db import audit, connection
from cloud_matcher.db.audit import get_last_entry
from cloud_matcher.errors import DatabaseError, StorageError, UnknownCommitError
from cloud_matcher.metrics import Metrics, ReadinessChecks
from cloud_matcher.services import access_rules, context, door_commands, doors, operators, people
from infra.cli import main
from infra.site.context import create_context
from tests.harness.waiting import wait_until

DISK_FULL = OSError(errno.ENOSPC, "No space left on device")
OUTAGE = DatabaseError("database: connection refused")


@pytest.fixture
def person_id(empty_site, request):
    return people.add_person(empty_site.context, {"name": request.node.name[-50:]}).id


def is_suspended(site, person_id):
    return people.get_person(site.database, person_id).status == "suspended"


def drop_connection_at_commit(monkeypatch, *, is_committed):
    """Make the next audited transaction lose its connection just after or before its COMMIT."""
    append = audit.AuditLog.append

    def append_and_disconnect(audit_log, transaction, *arguments):
        head = append(audit_log, transaction, *arguments)
        if is_committed:
            transaction.connection.execute("COMMIT")
        terminate = "SELECT pg_terminate_backend(pg_backend_pid())"
        transaction.connection.pgconn.send_query(terminate.encode())
        transaction.connection.pgconn.get_result()
        return head

    monkeypatch.setattr(audit.AuditLog, "append", append_and_disconnect)


def fail_door_reads_after_commit(site, monkeypatch):
    last_entry, list_doors = get_last_entry(site.database), doors.list_doors

    def list_doors_or_fail(*arguments):
        if get_last_entry(site.database) != last_entry:
            raise OUTAGE
        return list_doors(*arguments)

    monkeypatch.setattr(doors, "list_doors", list_doors_or_fail)


@contextmanager
def set_read_only(site):
    with psycopg.connect(site.database_url, autocommit=True) as session:
        statement = f"ALTER DATABASE {session.info.dbname} {{}} default_transaction_read_only {{}}"
        session.execute(statement.format("SET", "= on"))
        try:
            yield
        finally:
            session.execute(statement.format("RESET", ""))


def test_suspend_succeeds_when_head_file_and_door_check_fail(empty_site, person_id, monkeypatch):
    audit_log = empty_site.context.audit
    with monkeypatch.context() as patch:
        patch.setattr(audit, "write_atomically", Mock(side_effect=DISK_FULL))
        patch.setattr(door_commands, "list_stale_doors", Mock(side_effect=OUTAGE))
        assert "Suspended" in empty_site.invoke_cli("people", "suspend", person_id)
    assert is_suspended(empty_site, person_id)
    assert audit_log.load_head() < get_last_entry(empty_site.database)
    audit_log.advance_head(empty_site.database)
    assert audit_log.load_head() == get_last_entry(empty_site.database)


def test_advance_head_ignores_forged_entry(empty_site, person_id):
    head = empty_site.context.audit.load_head()
    with empty_site.database.transaction(commit=False) as transaction:
        transaction.connection.execute(
            "INSERT INTO audit SELECT position + 1, at, actor, action, person_id, details, seal"
            " FROM audit ORDER BY position DESC LIMIT 1"
        )
        empty_site.context.audit.advance_head(transaction)
    assert empty_site.context.audit.load_head() == head


@pytest.mark.parametrize("is_committed", [True, False])
def test_lost_commit_is_resolved(empty_site, person_id, monkeypatch, is_committed):
    drop_connection_at_commit(monkeypatch, is_committed=is_committed)
    check = Mock(wraps=context.is_entry_committed)
    monkeypatch.setattr(context, "is_entry_committed", check)
    empty_site.invoke_cli("people", "set", person_id, "--name", person_id, succeeds=is_committed)
    check.assert_called()
    assert (people.get_person(empty_site.database, person_id).name == person_id) == is_committed
    assert empty_site.context.audit.load_head() == get_last_entry(empty_site.database)


def test_lost_commit_is_unknown_during_outage(empty_site, monkeypatch):
    drop_connection_at_commit(monkeypatch, is_committed=True)
    monkeypatch.setattr(context, "is_entry_committed", Mock(side_effect=OUTAGE))
    monkeypatch.setattr(context, "_COMMIT_CHECK_TIMEOUT_SECONDS", 0)
    with pytest.raises(UnknownCommitError, match="unknown whether the change took effect"):
        access_rules.add_group(empty_site.context, "Unknown")


def test_command_names_change_that_preceded_failure(empty_site, monkeypatch, capsys):
    doors.add_door(empty_site.context, {"name": "Front"})
    fail_door_reads_after_commit(empty_site, monkeypatch)
    arguments = ["door", "revoke", "Front", "--site", str(empty_site.site.directory)]
    monkeypatch.setattr(sys, "argv", ["doorward", *arguments])
    for name in ("gc", "atexit", "logs"):  # main() configures the whole process
        monkeypatch.setattr(main, name, Mock())
    monkeypatch.setattr(sys, "excepthook", sys.excepthook)
    with pytest.raises(SystemExit, match="3"):
        main.main()
    assert "(door.revoke) took effect" in capsys.readouterr().err


def test_route_reports_whether_change_took_effect(empty_site, monkeypatch):
    doors.add_door(empty_site.context, {"name": "Back"})
    operators.add_operator(empty_site.context, "Admin", Role.ADMINISTRATOR)
    token = empty_site.invoke_cli("token", "add", "Admin").strip()
    app = create_app(empty_site.context, Metrics().registry, ReadinessChecks({}))
    http = httpx.AsyncClient(
        transport=httpx.ASGITransport(app), headers={"authorization": f"Bearer {token}"}
    )

    def rename_door():
        return asyncio.run(http.patch("http://localhost/api/v1/doors/Back", json={"name": "Rear"}))

    with monkeypatch.context() as patch:
        patch.setattr(doors, "_apply_update", Mock(side_effect=DISK_FULL))
        response = rename_door()
    assert (response.status_code, response.json().get("took_effect")) == (507, None)
    fail_door_reads_after_commit(empty_site, monkeypatch)
    response = rename_door()
    assert (response.status_code, response.json()["took_effect"]) == (500, True)


def test_read_only_database_serves_reads_and_recovers(empty_site, person_id, monkeypatch):
    site = empty_site.site
    with set_read_only(site):
        assert person_id in empty_site.invoke_cli("people", "list")
        database = connection.Database(site.database_url)
        site_context = create_context(site, database, "Tester")
        with pytest.raises(StorageError, match="read-only"):
            access_rules.add_group(site_context, "Contractors")
        assert database.is_rejecting_writes

    def try_add_group():
        with suppress(StorageError):  # each attempt discards one read-only connection
            return access_rules.add_group(site_context, "Contractors") or True

    with closing(database):
        wait_until(try_add_group)
        monkeypatch.setattr(connection, "_STORAGE_ERROR_SECONDS", 0)
        assert not database.is_rejecting_writes
