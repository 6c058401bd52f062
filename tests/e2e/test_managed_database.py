"""A site on a managed Postgres service: pooling, TLS, failover and database rollback."""

import shutil
import subprocess
import threading
from unittest.mock import patch

import psycopg
import pytest

from broker.reasons import Reason
from cloud_matcher.access.enums import Role
from cloud_matcher.db.audit import get_last_entry, list_restores
from cloud_matcher.db.connection import open_connection
from cloud_matcher.db.recovery import is_under_review
from cloud_matcher.errors import DatabaseError
from cloud_matcher.services import credentials, doors, models, operators, people
from cloud_matcher.services.audit import verify_audit_log
from infra.backup import journal_file
from infra.backup.journal_file import is_journal_behind
from infra.grafana.role import create_read_only_role
from infra.site.ca import CertificateAuthority
from infra.site.settings import DatabaseSettings
from tests.harness.managed_postgres import ManagedPostgres
from tests.harness.processes import run_cli_subprocess
from tests.harness.rollouts import start_test_rollout, train_bundle
from tests.harness.site import SiteHarness
from tests.harness.waiting import wait_until


@pytest.fixture
def postgres():
    with ManagedPostgres() as cluster:
        yield cluster


@pytest.fixture
def site(postgres, tmp_path):
    with SiteHarness(tmp_path, database=DatabaseSettings(url=postgres.url)) as harness:
        yield harness
        assert not harness.failed.is_set()


def wait_for_journal_sync(site):
    wait_until(
        lambda: not is_journal_behind(site.site, get_last_entry(site.database).sequence_number)
    )


def present_card(door, card):
    """Present `card`, and return whether the door unlocked, without reading the database."""
    door.written_events.clear()
    door.submit_card_read(card=card)
    events = wait_until(
        lambda: [event for event in door.written_events if event.unlocked is not None]
    )
    return events[0].unlocked


def get_person_status(site, person_id):
    return people.get_current_or_removed_person(site.context, person_id).status


def wait_for_database(predicate):
    """Wait until `predicate` is true, retrying after a DatabaseError."""

    def evaluate_predicate():
        try:
            return predicate()
        except DatabaseError:
            return None

    return wait_until(evaluate_predicate)


def test_site_works_through_session_pooler_without_superuser(postgres, tmp_path, orl):
    with (
        postgres.run_pooler("session") as url,
        SiteHarness(tmp_path, database=DatabaseSettings(url=url)) as site,
        site.add_door().run_until_online() as door,
    ):
        [person_id] = site.enrol_people({"Subject 5": orl[5][:3]}).values()
        assert door.present_face(site.build_request(orl[5][4])).granted
        people.remove_person(site.context, person_id)
        site.wait_for_cache_sync()
        assert not door.present_face(site.build_request(orl[5][4])).granted
        assert verify_audit_log(site.context).intact
        (passphrase_file := tmp_path / "passphrase").write_text("four unrelated words here")
        events = door.list_events()
        site.invoke_cli("backup", tmp_path / "backup", "--passphrase-file", passphrase_file)

    options = ("--database-url", postgres.create_database("moved"), "--site", tmp_path / "moved")
    result = run_cli_subprocess(
        "restore", tmp_path / "backup", "--passphrase-file", passphrase_file, *options
    )
    assert result.returncode == 0, result.stderr
    with SiteHarness.from_directory(tmp_path / "moved") as door.site_harness:
        # The door's `not_opened` notice may have arrived during the backup.
        assert door.list_events()[: len(events)] == events
        role = create_read_only_role(door.site_harness.site)
        login = f"{role.user}:{role.password}@{role.address}/{role.database}"
        with psycopg.connect(f"postgresql://{login}") as connection:
            assert connection.execute("SELECT count(*) FROM reports.doors").fetchone() == (1,)


def test_site_rejects_transaction_pooler(postgres, tmp_path):
    with postgres.run_pooler("transaction") as url:
        site = SiteHarness(tmp_path, database=DatabaseSettings(url=url))
        with pytest.raises(DatabaseError, match="pooler in session mode"):
            site.__enter__()
        site.close()


def test_remote_database_requires_verified_tls(postgres, tmp_path):
    def is_encrypted(url):
        with open_connection(url) as connection:
            return connection.pgconn.ssl_in_use

    url = postgres.build_url_for_host("db.example.org")
    with pytest.raises(DatabaseError, match="SSL was required"):
        is_encrypted(url)
    assert not is_encrypted(f"{url}&sslmode=disable")

    identity = CertificateAuthority.create("provider").issue_server_identity(
        "database", ["db.example.org"]
    )
    postgres.enable_tls(identity)
    (ca_path := tmp_path / "authority.pem").write_text(identity.authority)
    wait_for_database(lambda: is_encrypted(f"{url}&sslrootcert={ca_path}"))
    with pytest.raises(DatabaseError, match="root certificate file"):
        is_encrypted(f"{url}&sslrootcert={tmp_path}/missing")
    with pytest.raises(DatabaseError, match="does not match host name"):
        is_encrypted(f"{postgres.build_url_for_host('other.example.org')}&sslrootcert={ca_path}")


def test_failover_loses_no_event_and_blocks_no_decision(site, postgres):
    person_id, card = site.issue_card()
    with site.add_door().run_until_online() as door:
        assert door.present_credential(card=card).granted
        postgres.stop_primary()
        assert present_card(door, card)
        postgres.fail_over()
        wait_for_database(lambda: len(door.list_events()) == len(door.lock.list_pulse_times()) == 2)
        wait_for_database(lambda: people.remove_person(site.context, person_id))
        site.wait_for_cache_sync()
        assert not door.present_credential(card=card).granted
    assert verify_audit_log(site.context).intact


def test_failover_to_lagging_standby_keeps_revocations(site, postgres):
    (_, valid_card), (person_id, revoked_card) = site.issue_card(), site.issue_card()
    operators.add_operator(site.context, "Former guard", Role.GUARD)
    revoked_door = site.add_door()
    with site.add_door().run_until_online() as door:
        postgres.stop_replication()
        people.remove_person(site.context, person_id)
        operators.remove_operator(site.context, "Former guard")
        doors.revoke_door(site.context, revoked_door.id)
        site.wait_for_cache_sync()
        wait_for_journal_sync(site)

        may_recover, recover = threading.Event(), journal_file.recover_from_database_rollback

        def recover_when_allowed(*arguments):
            return may_recover.wait(60) and recover(*arguments)

        with patch.object(journal_file, "recover_from_database_rollback", recover_when_allowed):
            postgres.fail_over()
            wait_for_database(lambda: get_person_status(site, person_id) == "active")
            wait_until(lambda: site.cache.is_ahead_of_database)
            assert not present_card(door, revoked_card)
            may_recover.set()
            wait_until(lambda: get_person_status(site, person_id) == "removed")
        site.wait_for_cache_sync()
        wait_until(lambda: present_card(door, valid_card))
        assert not present_card(door, revoked_card)
    assert operators.list_operators(site.context) == []
    assert revoked_door.id not in site.cache.doors
    assert "are missing" in site.invoke_cli("audit", "verify", succeeds=False)


def test_rollback_with_stale_journal_rejects_changes_then_requires_review(site, postgres):
    person_id, _ = site.issue_card()
    wait_for_journal_sync(site)
    site.stop_centre()
    postgres.stop_replication()
    people.remove_person(site.context, person_id)
    postgres.fail_over()
    wait_for_database(lambda: people.get_current_or_removed_person(site.context, person_id))
    assert "restart the centre" in site.invoke_cli("people", "add", "Newcomer", succeeds=False)

    site.start_centre()
    assert is_under_review(site.database)
    assert "may have lost changes" in site.invoke_cli("review")
    wait_until(lambda: list(site.site.directory.glob("journal.before-*")))
    site.invoke_cli("review", "--approve")
    site.stop_centre()
    site.start_centre()
    assert not is_under_review(site.database)
    assert "are missing" in site.invoke_cli("audit", "verify", succeeds=False)


def test_rollback_with_unreadable_journal_requires_review(site, postgres):
    person_id, _ = site.issue_card()
    postgres.stop_replication()
    people.remove_person(site.context, person_id)
    wait_for_journal_sync(site)
    with patch.object(journal_file, "read_journal", side_effect=OSError("Stale file handle")):
        postgres.fail_over()
        wait_for_database(lambda: is_under_review(site.database))


def test_rollback_recovery_logs_unrecoverable_changes(site, postgres, caplog):
    person_id, _ = site.issue_card()
    credentials.set_pin(site.context, person_id, "739184")
    postgres.stop_replication()
    credentials.set_pin(site.context, person_id, "204875")
    for _ in range(2):
        start_test_rollout(site, latest_version := train_bundle(site, "sface"))
        wait_until(lambda: site.version == latest_version)
    models.prune_models(site.context, [1], 0)
    wait_for_journal_sync(site)
    postgres.fail_over()
    wait_until(lambda: f"doorward rollout start {latest_version} --force" in caplog.text)
    assert f"{person_id} needs their PIN again" in caplog.text
    site.invoke_cli("rollout", "start", latest_version, "--force")
    wait_until(lambda: site.version == latest_version)


_SELECT_ACTIVE_ALARMS = "SELECT ARRAY(SELECT reason FROM alarms WHERE is_active)"


def replace_directory(source, destination):
    shutil.rmtree(destination, ignore_errors=True)
    subprocess.run(["/bin/cp", "--archive", source, destination], check=True)


@pytest.fixture
def reverted_site(tmp_path):
    """A site directory reverted to a snapshot from before a removal, with a current journal."""
    (tmp_path / "mount").mkdir()
    with SiteHarness(
        tmp_path, own_postgres=True, journal=str(tmp_path / "mount" / "journal")
    ) as site:
        site.issue_card("Removed")
    site_directory, snapshot = site.site.directory, tmp_path / "snapshot"
    replace_directory(site_directory, snapshot)
    with SiteHarness.from_directory(site_directory) as site:
        people.remove_person(site.context, "Removed")
        wait_for_journal_sync(site)
    replace_directory(snapshot, site_directory)
    return SiteHarness.from_directory(site_directory)


def test_start_from_snapshot_replays_journal_first(reverted_site, tmp_path):
    with reverted_site as site:
        assert site.cache.cardholders == {}
        assert not is_under_review(site.database)
        assert verify_audit_log(site.context).intact
        wait_for_journal_sync(site)

    # The journal now comes from a restored site, which may have been only a test restore.
    replace_directory(tmp_path / "snapshot", site.site.directory)
    with SiteHarness.from_directory(site.site.directory) as site:
        assert is_under_review(site.database)


@pytest.mark.parametrize("change_count", [0, 1])
def test_start_from_snapshot_with_late_journal_requires_review(
    reverted_site, tmp_path, change_count
):
    """New audit entries reuse the sequence numbers of the lost ones before the mount returns."""
    unmounted = (tmp_path / "mount").rename(tmp_path / "unmounted")
    with reverted_site as site:
        for number in range(change_count):
            people.add_person(site.context, {"name": f"Newcomer {number}"})
        unmounted.rename(tmp_path / "mount")
        site.execute_sql("NOTIFY orders")
        wait_until(lambda: list(tmp_path.glob("mount/journal.before-*")))
        assert is_under_review(site.database)


def test_start_from_snapshot_with_reverted_journal_is_held_by_door(tmp_path):
    with SiteHarness(tmp_path, own_postgres=True) as site:
        cards = {name: site.issue_card(name)[1] for name in ("Removed", "Retained")}
        door = site.add_door()
    site_directory, snapshot = site.site.directory, tmp_path / "snapshot"
    replace_directory(site_directory, snapshot)
    with SiteHarness.from_directory(site_directory) as site:
        assert not is_under_review(site.database), "an ordinary start waits for no door"
        door.site_harness = site
        people.remove_person(site.context, "Removed")
        site.wait_for_cache_sync()
        with door.run_until_online():
            wait_until(lambda: door.agent.checkpoint_store.last_revocation)
            wait_until(door.agent.checkpoint_store.list_proofs)
    replace_directory(snapshot, site_directory)

    with SiteHarness.from_directory(site_directory) as site:
        door.site_harness = site
        with door.run_controller():
            assert not door.present_credential(card=cards["Removed"]).unlocked
            door.wait_for_effective_mode(Reason.LOCKDOWN)
            wait_until(lambda: list_restores(site.database))
            assert "may have lost changes made after" in site.invoke_cli("review")
            wait_until(lambda: "restore_review" in site.execute_sql(_SELECT_ACTIVE_ALARMS)[0][0])
            site.invoke_cli("review", "--approve")
            door.wait_for_effective_mode(Reason.NORMAL)
            assert door.present_credential(card=cards["Retained"]).unlocked
            wait_until(lambda: not site.execute_sql(_SELECT_ACTIVE_ALARMS)[0][0])


def test_centre_with_empty_database_does_not_reinitialise(site, postgres):
    wait_for_journal_sync(site)
    site.stop_centre()
    journal, settings = site.site.journal_path.read_bytes(), site.site.directory / "site.toml"
    settings.write_text(
        settings.read_text().replace(postgres.url, postgres.create_database("empty"))
    )
    site.close()
    assert (
        "holds none of this site's"
        in run_cli_subprocess("centre", "--site", site.site.directory).stderr
    )
    assert site.site.journal_path.read_bytes() == journal
