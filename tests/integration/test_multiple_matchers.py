"""Several matchers and centres on one broker and one database."""

import json
import threading
import time
from contextlib import closing
from unittest.mock import Mock, patch

import httpx
import pytest
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.reasoncodes import ReasonCode

from broker.reasons import Reason
from broker.runtime import ThreadSupervisor
from broker.topics import MessageType
from cloud_matcher.db.audit import get_last_revocation
from cloud_matcher.db.connection import Database
from cloud_matcher.db.leader_election import LeaderElection
from cloud_matcher.db.matchers import list_matchers
from cloud_matcher.db.replicated import ReplicatedConfig
from cloud_matcher.errors import CentreError
from cloud_matcher.matcher import subscription
from cloud_matcher.services import credentials, door_commands, doors, people
from cloud_matcher.timeouts import CentreTimeouts
from infra.runtime.centre import run_centre
from infra.runtime.matcher import start_matcher
from infra.servers.ports import find_free_ports
from infra.site.directory import Site
from infra.site.matcher_files import MatcherFile
from infra.site.settings import ApiSettings, BrokerSettings
from tests.harness.fakes.tcp_proxy import FaultyTcpProxy
from tests.harness.matcher_thread import ThreadLauncher
from tests.harness.matchers import build_database_url, run_second_matcher, suspend_subscription
from tests.harness.processes import DOORWARD_COMMAND, run_in_background
from tests.harness.rollouts import (
    start_test_rollout,
    train_bundle,
    wait_for_rollout_end,
    wait_for_running_version,
)
from tests.harness.site import SiteHarness
from tests.harness.waiting import wait_until

LEASE_NAMES = ["offline alarms", "rollouts and retention"]


@pytest.fixture(scope="module")
def harness(tmp_path_factory, orl):
    with SiteHarness(tmp_path_factory.mktemp("scaling"), own_postgres=True) as site_harness:
        site_harness.enrol_people({"Subject 5": orl[5][:3]})
        yield site_harness
        assert not site_harness.failed.is_set()


@pytest.fixture
def matcher(harness):
    with run_second_matcher(harness) as running_matcher:
        yield running_matcher


@pytest.fixture
def door(harness):
    with harness.add_door().run_until_online() as online_door:
        yield online_door
    doors.revoke_door(harness.context, online_door.id)


def count_grants(matcher):
    get_value = matcher.metrics.registry.get_sample_value
    return get_value("doorward_decisions_total", {"reason": Reason.RECOGNISED}) or 0


def issue_card(harness, matcher):
    """Issue a card, and wait until `matcher` has cached it as well as the centre."""
    person, card = harness.issue_card()
    wait_until(lambda: matcher.cache.cardholders.get(person) == harness.cache.cardholders[person])
    return person, card


def test_matcher_process_runs_from_exported_file_and_shares_requests(
    harness, door, genuine_photo, tmp_path
):
    assert "cannot reach the centre's own" in harness.invoke_cli(
        "matcher", "export", tmp_path / "x", succeeds=False
    )
    (path := tmp_path / "site.matcher").write_text(
        MatcherFile.from_site(harness.site, "127.0.0.1").to_toml()
    )
    [port] = find_free_ports(1)
    command = [*DOORWARD_COMMAND, "matcher", "run", path, "--monitor", f"127.0.0.1:{port}"]
    with (
        run_in_background(command, tmp_path / "log") as process,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False) as http,
    ):
        wait_until(
            lambda: (
                [instance.state for instance in list_matchers(harness.database)]
                == ["answering"] * 2
            ),
            60,
        )
        assert http.get("/readyz").status_code == 200
        previous_count = count_grants(harness.centre)

        def have_both_granted():
            assert door.present_face(harness.build_request(genuine_photo)).granted
            return (
                'doorward_decisions_total{reason="recognised"}' in http.get("/metrics").text
                and count_grants(harness.centre) > previous_count
            )

        wait_until(have_both_granted)
        rows = map(json.loads, harness.invoke_cli("matcher", "list", "--json").splitlines())
        assert [row["leads"] for row in rows] == [LEASE_NAMES, []]
    assert process.returncode == 0
    assert len(list_matchers(harness.database)) == 1
    assert len(door.lock.list_pulse_times()) == len(door.list_events())


def test_second_matcher_follows_enrolments_and_rollouts(harness, matcher, orl):
    with (
        harness.add_door().run_controller(models=True) as door,
        suspend_subscription(harness.centre),
    ):
        wait_for_running_version(1, door)
        [new_person] = harness.enrol_people({"Newcomer": orl[6][:3]}).values()
        wait_until(lambda: new_person in matcher.galleries.find_face_matcher(1).gallery.people)
        assert door.present_face(harness.build_request(orl[6][4])).person == "Newcomer"
        assert matcher.galleries.find_face_matcher(1).generation == harness.face_matcher.generation

        start_test_rollout(harness, version := train_bundle(harness, "sface"), door)
        assert wait_for_rollout_end(harness).stage == "done"
        wait_for_running_version(version, door)
        assert door.present_face(harness.build_request(orl[6][4])).person == "Newcomer"
    harness.invoke_cli("model", "prune", 1)
    assert harness.execute_sql("SELECT version FROM bundle_copies") == [(version,)]


def test_unlock_pulses_once_and_lockdown_applies_at_all_matchers(harness, matcher, door):
    _, card = issue_card(harness, matcher)
    for pulse_count in range(1, 4):
        assert door_commands.unlock_door(harness.context, door.id).confirmed
        assert len(door.lock.list_pulse_times()) == pulse_count
    assert door_commands.set_lockdown(harness.context, door=door.id).confirmed
    assert {door.present_credential(card=card).reason for _ in range(4)} == {Reason.LOCKDOWN}


def test_unknown_card_limit_is_shared_between_matchers(harness, matcher, door):
    with suspend_subscription(harness.centre):
        for number in range(5):
            assert door.present_credential(card=f"99:{number}").reason == Reason.UNKNOWN_CARD
    with suspend_subscription(matcher):
        assert door.present_credential(card="99:5").reason == Reason.TOO_MANY_GUESSES


def test_door_retries_when_matcher_drops_request(harness, matcher, door, monkeypatch):
    _, card = issue_card(harness, matcher)
    dropped_types = []
    monkeypatch.setattr(
        matcher.router,
        "_route_door_message",
        lambda _, message_type, __: dropped_types.append(message_type),
    )
    while dropped_types.count(MessageType.REQUEST) < 4:
        assert door.present_credential(card=card).kind == "decision"


def test_matcher_with_stale_cache_leaves_shared_subscription(harness, door):
    with (
        FaultyTcpProxy(harness.site.settings.database.port) as proxy,
        run_second_matcher(harness, proxy.port) as stale_matcher,
    ):
        person, card = issue_card(harness, stale_matcher)
        proxy.stall()
        people.update_person(harness.context, person, {"suspended": True})
        wait_until(lambda: not stale_matcher.subscription.joined.is_set())
        assert not stale_matcher.cache.cardholders[person].suspended
        assert {door.present_credential(card=card).reason for _ in range(4)} == {Reason.SUSPENDED}
        proxy.restore()
        wait_until(stale_matcher.subscription.joined.is_set)
        assert stale_matcher.cache.cardholders[person].suspended


def test_matcher_with_stalled_database_decides_until_timeout_and_loses_no_event(harness, door):
    with (
        FaultyTcpProxy(harness.site.settings.database.port) as proxy,
        run_second_matcher(harness, proxy.port) as isolated_matcher,
        harness.add_door(policy="any-two").run_until_online() as any_two_door,
    ):
        person, card = issue_card(harness, isolated_matcher)
        credentials.set_pin(harness.context, person, "739184")
        wait_until(lambda: isolated_matcher.cache.cardholders[person].pin)
        wait_until(lambda: (cached := door.agent.list_store.cached) and cached.offline_list.entries)

        with (
            suspend_subscription(harness.centre),
            patch.object(harness.centre.sender, "_send_to_peers"),
        ):
            proxy.stall()
            wait_until(lambda: not isolated_matcher.checks.required["database"]())
            assert door.present_and_read_outbox(card=card) == ("decision", Reason.RECOGNISED)
            assert any_two_door.present_and_read_outbox(card=card) == (
                "decision",
                Reason.SECOND_FACTOR_NEEDED,
            )
            assert any_two_door.present_and_read_outbox(pin="739184") == (
                "decision",
                Reason.DATABASE_AWAY,
            )
            with suspend_subscription(isolated_matcher):
                assert door.present_and_read_outbox(card=card)[0] in ("offline", "refusal")
                assert door.list_events() == []
            proxy.restore()
        wait_until(lambda: (len(door.list_events()), len(any_two_door.list_events())) == (2, 2))


def test_door_ignores_partitioned_matcher_that_lacks_revocation(harness, door):
    with (
        FaultyTcpProxy(harness.site.settings.database.port) as proxy,
        run_second_matcher(harness, proxy.port) as isolated_matcher,
        patch.object(harness.centre.sender, "_send_to_peers"),
    ):
        person, card = issue_card(harness, isolated_matcher)
        proxy.stall()
        people.remove_person(harness.context, person)
        revocation = get_last_revocation(harness.database).sequence_number
        wait_until(lambda: door.agent.checkpoint_store.last_revocation == revocation)
        with suspend_subscription(harness.centre):
            wait_until(isolated_matcher.subscription.joined.is_set)
            assert door.present_and_read_outbox(card=card)[0] in ("offline", "refusal")
            assert not door.lock.list_pulse_times()
        proxy.restore()


def test_leader_election_fails_over_when_lease_expires(harness):
    timeouts = CentreTimeouts(lease_seconds=3, lease_renewal_seconds=0.3)
    leaders = set()

    def run_election(name, database):
        def run_as_leader(stop):
            leaders.add(name)
            stop.wait()
            leaders.remove(name)

        return ThreadSupervisor(
            [LeaderElection(database, "test", name, lambda: [run_as_leader], timeouts).run], Mock()
        )

    with (
        FaultyTcpProxy(harness.site.settings.database.port) as proxy,
        closing(Database(build_database_url(harness, proxy.port))) as proxied_database,
        run_election("first", proxied_database),
    ):
        wait_until(lambda: leaders == {"first"})
        with run_election("second", harness.database):
            # Long enough for "second" to retry the lease, which it must not acquire.
            time.sleep(3 * timeouts.lease_renewal_seconds)
            assert leaders == {"first"}
            proxy.disconnect()
            wait_until(lambda: leaders == {"second"})
            proxy.restore()
        wait_until(lambda: leaders == {"first"})


def test_second_centre_takes_over_leases_when_first_stops(harness):
    def list_leases():
        return [instance.leads for instance in list_matchers(harness.database)]

    bundle_port, api_port = find_free_ports(2)
    second_site, settings = Site(harness.site.directory), harness.site.settings
    broker = BrokerSettings(host="127.0.0.1", port=settings.broker.port)
    overrides = {"bundle_port": bundle_port, "api": ApiSettings(port=api_port), "broker": broker}
    second_site.settings = settings.model_copy(update=overrides)
    launcher = ThreadLauncher(harness.database)
    with run_centre(second_site, harness.database, harness.failed, launch_matcher=launcher):
        wait_until(launcher.app.subscription.joined.is_set)
        wait_until(lambda: sum(map(len, list_leases())) == 2)
        assert len(list_leases()) == 2
        harness.stop_centre()
        wait_until(lambda: list_leases() == [LEASE_NAMES])
    harness.start_centre()


def test_matcher_stops_for_restart_when_settings_change(harness):
    replicated_config, stopped = (
        ReplicatedConfig(harness.database, harness.site.keys),
        threading.Event(),
    )
    original_settings = replicated_config.load_matcher_settings()
    with start_matcher(
        MatcherFile.from_site(harness.site, "127.0.0.1"), harness.database, None, stopped
    ):
        replicated_config.save_matcher_settings(
            original_settings.model_copy(update={"time_zone": "Asia/Tokyo"})
        )
        wait_until(stopped.is_set)
    replicated_config.save_matcher_settings(original_settings)


def test_undelivered_shared_subscription_is_detected(harness, door, monkeypatch, caplog):
    monkeypatch.setattr(subscription, "build_shared_filter", lambda _, topic: f"unused/{topic}")
    timeouts = CentreTimeouts(subscription_probe_seconds=0.5)
    with (
        pytest.raises(CentreError, match="delivers nothing to a shared"),
        run_second_matcher(harness, timeouts=timeouts),
    ):
        pass

    harness.stop_centre()
    harness.start_centre(timeouts)
    assert "will answer every door alone" in caplog.text
    _, card = harness.issue_card()
    wait_until(door.is_centre_responding)
    wait_until(lambda: door.present_credential(card=card).kind == "decision")


def test_rejected_shared_subscription_raises_error(harness):
    with (  # noqa: PT012
        pytest.raises(CentreError, match="shared subscription"),
        run_second_matcher(harness) as matcher,
    ):
        matcher.connection._on_subscribe(
            None, None, 0, [ReasonCode(PacketTypes.SUBACK, "Not authorized")], None
        )
        wait_until(lambda: not matcher.subscription.joined.is_set())
