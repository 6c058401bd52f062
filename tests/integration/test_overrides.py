"""Lockdowns and suspensions while Postgres is down, frozen or full."""

import re
import subprocess
import sys
import threading
from contextlib import contextmanager
from datetime import UTC, datetime
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest

from broker.offline_list import OfflineListRequest
from broker.runtime import start_call
from cloud_matcher.db.audit import list_audit_entries
from cloud_matcher.door_server import offline_lists
from cloud_matcher.services import door_commands, operators, overrides
from infra.runtime.standby import run_centre_or_standby
from infra.site.directory import Site
from infra.site.settings import DatabaseSettings
from tests.harness.console import create_http_client, open_session
from tests.harness.fakes.tcp_proxy import FaultyTcpProxy
from tests.harness.matchers import run_second_matcher, suspend_subscription
from tests.harness.postgres import create_database, execute_statement
from tests.harness.site import SiteHarness
from tests.harness.waiting import wait_until

LOCKDOWN_PATH = "/api/v1/lockdown"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    url = create_database()
    port = urlsplit(url).port
    with FaultyTcpProxy(port) as proxy, pytest.MonkeyPatch.context() as monkeypatch:
        # A command then returns once every door has confirmed, however slow the machine.
        monkeypatch.setattr(overrides, "DATABASE_TIMEOUT_SECONDS", 60)
        database = DatabaseSettings(url=url.replace(f":{port}/", f":{proxy.port}/"))
        with SiteHarness(tmp_path_factory.mktemp("overrides"), database=database) as harness:
            harness.proxy, harness.direct_url = proxy, url
            harness.door = harness.add_door()
            yield harness


@contextmanager
def interrupt_postgres(site, fault="disconnect"):
    """Inject `fault` during the block, and then wait until every override is committed."""
    store = site.context.overrides
    names = {row[0] for row in site.execute_sql("SELECT name FROM people")}
    wait_until(lambda: {person.name for person in store.person_names.read().people} == names)
    wait_until(lambda: store.site_names.read().doors)
    getattr(site.proxy, fault)()
    try:
        wait_until(lambda: site.database.is_unavailable)
        yield
    finally:
        restore_postgres(site)
    wait_until(lambda: not (site.database.is_unavailable or store.list_pending()))
    site.wait_for_cache_sync()


def restore_postgres(site):
    site.proxy.restore()
    site.database._pool.check()  # otherwise the next query could time out on dead connections


def get_mode(door):
    return door.agent.controller.get_state().door.effective_mode


def get_last_entry(site, action):
    entries = list_audit_entries(site.database, None, None, None)
    return next(entry for entry in entries if entry.action == action)


def lift_lockdown(site):
    door_commands.set_lockdown(site.context, lift=True)
    wait_until(lambda: get_mode(site.door) == "normal")


@pytest.mark.parametrize("fault", ["disconnect", "stall"])
def test_lockdown_reaches_the_door_and_is_audited_when_postgres_returns(site, fault):
    _, card = site.issue_card()
    with site.door.run_until_online() as door:
        with interrupt_postgres(site, fault):
            started_at = datetime.now(UTC)
            output = site.invoke_cli("lockdown", "--door", door.path.stem)
            assert "Postgres is unavailable" in output
            assert f"Confirmed by: {door.path.stem}" in output
            assert door.present_and_read_outbox(card=card)[1] == "lockdown"
            ended_at = datetime.now(UTC)
        entry = get_last_entry(site, "lockdown.begin")
        assert entry.actor.endswith("(command line)")
        assert started_at < datetime.fromisoformat(entry.details["requested_at"]) < ended_at
        assert site.cache.doors[door.id].lockdown == "this door"
        lift_lockdown(site)


def test_suspension_reaches_a_remote_matcher_and_the_offline_list(site):
    (person_id, card), (_, other_card) = site.issue_card("Mallory"), site.issue_card()
    with run_second_matcher(site) as remote, site.door.run_until_online() as door:
        list_store = door.agent.controller._list_store
        wait_until(lambda: list_store.cached and list_store.cached.offline_list.entries)
        entry_count = len(site.cache.cardholders)
        with interrupt_postgres(site):
            assert "Confirmed by" in site.invoke_cli("people", "suspend", "mallory")
            wait_until(lambda: remote.cache.cardholders[person_id].suspended)
            assert door.present_and_read_outbox(card=card)[1] == "suspended"
            assert door.present_and_read_outbox(card=other_card)[1] == "recognised"
            assert (
                len(wait_until(lambda: list_store.cached).offline_list.entries) == entry_count - 1
            )
            site.invoke_cli("people", "resume", "Mallory", succeeds=False)
            [pending] = site.context.overrides.list_pending()
        assert get_last_entry(site, "person.restrict").person_id == person_id

        # Neither a replayed message nor a restored file undoes a later resumption.
        site.invoke_cli("people", "resume", "Mallory")
        wait_until(lambda: not remote.cache.cardholders[person_id].suspended)
        assert remote.cache.wait_until_current(60)
        remote.cache.apply_overrides([pending.override])
        assert not remote.cache.cardholders[person_id].suspended
        site.context.overrides.add_pending(pending)
        overrides.commit_pending_overrides(site.context)
        assert site.execute_sql("SELECT suspended FROM people WHERE id = %s", person_id) == [
            (False,)
        ]


def test_lockdown_reaches_a_door_that_no_matcher_answers(site):
    with site.door.run_until_online() as door:
        with suspend_subscription(site.centre), pytest.MonkeyPatch.context() as monkeypatch:
            monkeypatch.setattr(overrides, "_commit_override", _raise_database_error)
            assert "Confirmed by" in site.invoke_cli("lockdown")
            assert get_mode(door) == "lockdown"
        lift_lockdown(site)


def _raise_database_error(*_):
    raise overrides.DatabaseError("database: could not extend file")


def test_console_and_tokens_keep_only_their_emergency_controls(site):
    site.issue_card("Trudy")
    with (
        site.door.run_until_online() as door,
        open_session(site, "Ada", timeout=60) as administrator,
        open_session(site, "Gus", "guard", timeout=60) as guard,
        open_session(site, "Val", "viewer", timeout=60) as viewer,
        open_session(site, "Old", "guard", timeout=60) as expired,
        create_http_client(site, timeout=60) as program,
    ):
        execute_statement(
            site.direct_url,
            "UPDATE sessions SET expires_at = now() FROM operators"
            " WHERE operators.id = operator_id AND name = 'Old'",
        )
        valid, revoked = (operators.issue_token(site.context, "Gus") for _ in range(2))
        operators.revoke_token(site.context, revoked.id)

        def post_with_token(token):
            return program.post(LOCKDOWN_PATH, headers={"authorization": f"Bearer {token.secret}"})

        def update_person(client, **changes):
            return client.patch("/api/v1/people/Trudy", json=changes).status_code

        with interrupt_postgres(site, "stall"):
            assert viewer.post(LOCKDOWN_PATH).status_code == 403
            assert guard.post(LOCKDOWN_PATH, headers={"x-csrf-token": "0"}).status_code == 403
            assert expired.post(LOCKDOWN_PATH).status_code == 401
            assert post_with_token(revoked).status_code == 401
            assert update_person(guard, suspended=True) == 403
            assert update_person(administrator, suspended=False) == 503
            assert guard.post(f"{LOCKDOWN_PATH}/lift", json={}).status_code == 503
            assert not site.context.overrides.list_pending()
            assert "Lock down" not in viewer.get("/").text
            assert "Suspend" in administrator.get("/").text

            page = guard.get("/").text
            assert ("Lock down" in page, "Suspend" in page) == (True, False)
            headers = {"x-csrf-token": re.search(r'data-csrf="(\w+)', page)[1]}
            result = guard.post(LOCKDOWN_PATH, headers=headers).json()
            assert (result["pending"], result["confirmed"]) == (True, [door.path.stem])
            assert post_with_token(valid).status_code == 200
            assert update_person(administrator, suspended=True) == 202
        assert get_last_entry(site, "lockdown.begin").actor == "Gus"
        assert get_last_entry(site, "person.restrict").actor == "Ada"
        lift_lockdown(site)


def test_centre_that_starts_without_postgres_locks_down_and_then_recovers(site, monkeypatch):
    # The harness holds the site's lock.
    monkeypatch.setattr("infra.runtime.standby.open_site_database", Site.open_database)
    started, stop, store = threading.Event(), threading.Event(), site.context.overrides
    # Only leaving standby may commit, since nothing relays overrides while the centre starts.
    monkeypatch.setattr("cloud_matcher.jobs.overrides.commit_pending_overrides", lambda _: None)

    def run_centre():
        with run_centre_or_standby(site.site, stop):
            started.set()
            stop.wait()

    wait_until(lambda: store.site_names.read().doors)
    site.stop_centre()
    site.proxy.disconnect()
    (thread := threading.Thread(target=run_centre)).start()
    try:
        with site.door.run_controller() as door:
            assert "Confirmed by" in site.invoke_cli("lockdown")
            assert get_mode(door) == "lockdown"
            restore_postgres(site)
            wait_until(started.is_set)
            assert not store.list_pending()
            assert site.execute_sql("SELECT scope FROM lockdowns") == [("site",)]
            lift_lockdown(site)
    finally:
        site.proxy.restore()
        stop.set()
        thread.join()
        site.start_centre()


def test_list_request_on_frozen_postgres_releases_the_admission_lock(site, monkeypatch):
    thawed = threading.Event()
    monkeypatch.setattr(offline_lists, "get_offline_list_revision", lambda _: thawed.wait())
    monkeypatch.setattr(offline_lists, "_QUERY_TIMEOUT_SECONDS", 0.01)
    builder = offline_lists.OfflineListBuilder(
        SimpleNamespace(is_unavailable=False),
        site.site.keys,
        SimpleNamespace(doors={}),
        lambda _door_id: None,
    )
    body = OfflineListRequest(nonce=bytes(16)).pack()
    try:
        request = start_call(lambda: builder.build_response(site.door.id, body))
        assert request.result(60) is None
    finally:
        thawed.set()


def test_override_commands_import_no_unrelated_service():
    script = "import sys, infra.cli.lockdown, infra.cli.people; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    services = ("dashboard", "door_commands", "models", "privacy")
    assert not {"numpy", *(f"cloud_matcher.services.{name}" for name in services)} & set(modules)
