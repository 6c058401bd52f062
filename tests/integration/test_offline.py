"""Doors that cannot reach the centre, or cannot write to their own disk."""

import sqlite3
import time
from contextlib import ExitStack, closing, contextmanager
from datetime import UTC, datetime, timedelta
from unittest.mock import DEFAULT, Mock

import pytest

from broker.messages import DoorEvent, EventBatch
from broker.reasons import Reason
from broker.topics import MessageType
from cloud_matcher.services import access_rules, credentials, door_commands, doors, people, privacy
from edge_agent.errors import DoorError
from edge_agent.hardware.inputs import build_reader_input
from edge_agent.state.sides import Side
from edge_agent.uplink import offline_list_file, offline_list_store
from edge_agent.uplink.outbox import Outbox, get_outbox_path
from tests.harness.waiting import wait_until

CARD, PIN = "48151623", "2580"


@pytest.fixture(scope="module")
def cardholder(empty_site, orl):
    """The id of a person with a face, `CARD` and `PIN`."""
    [person] = empty_site.enrol_people({"Ada": orl[5][:3]}).values()
    credentials.add_card(empty_site.context, person, CARD)
    credentials.set_pin(empty_site.context, person, PIN)
    return person


def wait_for_current_list(door):
    """Wait until `door` is online with the current offline list, and return that list."""
    harness, list_store = door.site_harness, door.agent.list_store
    harness.wait_for_cache_sync()

    def is_current():
        door_list = harness.centre.publisher.offline_lists.find_list(
            door.id,
            harness.cache.doors[door.id],
            harness.cache.freshness.last_revocation,
            has_exit_side=door.agent.controller._status._has_exit_side,
        )
        cached, etag = list_store.cached, door_list and door_list.etag
        return cached and cached.offline_list.etag == door.desired_state.offline_list_etag == etag

    wait_until(is_current)
    wait_until(lambda: door.get_record().online)
    return door.agent.list_store.cached.offline_list


@contextmanager
def simulate_outage(harness, *running_doors):
    """Stop the centre for the block, once `running_doors` have the current offline list."""
    for door in running_doors:
        wait_for_current_list(door)
    harness.stop_centre()
    try:
        for door in running_doors:
            wait_until(lambda door=door: not door.agent.uplink.is_connected)
        yield
    finally:
        harness.start_centre()


def present_offline(door, request=None, **card_or_pin):
    """Present a face `request`, card or PIN, and return the reason in the door's outbox."""

    def list_reasons():
        return [
            event.reason
            for event in door.written_events
            if event.kind in ("offline", "refusal") and event.unlocked is not None
        ]

    previous_count = len(list_reasons())
    if request:
        door.submit_face(request)
    else:
        door.submit_card_read(**card_or_pin)
    return wait_until(lambda: list_reasons()[previous_count:])[0]


def reject_event_writes(door):
    with closing(sqlite3.connect(get_outbox_path(door.state_directory, door.id))) as outbox:
        outbox.execute(
            "CREATE TRIGGER full BEFORE INSERT ON events BEGIN SELECT RAISE(FAIL, 'full'); END"
        )


def list_offline_list_files(door):
    return list(door.state_directory.glob("passes-*"))


def test_centre_outage_applies_offline_mode_of_door(
    empty_site, cardholder, genuine_photo, impostor_photo
):
    access_rules.add_zone(empty_site.context, "Vault", anti_passback_hours=8)
    access_rules.add_rule(empty_site.context, "Staff", "Vault")
    unlisted_person, unlisted_card = empty_site.issue_card(groups=[])
    setups = (
        {},
        {"offline": "locked"},
        {"offline": "faces"},
        {"policy": "any-two"},
        {"mode": "shadow"},
        {"zone": "Vault"},
        {"policy": "face-plus", "offline": "faces"},
    )
    all_doors = [empty_site.add_door(**setup) for setup in setups]
    (
        default_door,
        locked_door,
        faces_door,
        any_two_door,
        shadow_door,
        passback_door,
        face_plus_door,
    ) = all_doors
    with ExitStack() as stack:
        for door in all_doors:
            stack.enter_context(door.run_controller())
        assert [len(wait_for_current_list(door).entries) for door in all_doors] == [
            1,
            0,
            1,
            0,
            0,
            1,
            1,
        ]
        [default_entry], [faces_entry] = (
            wait_for_current_list(default_door).entries,
            wait_for_current_list(faces_door).entries,
        )
        assert default_entry.template is None
        assert default_entry.cards != faces_entry.cards
        stored_bytes = wait_until(lambda: list_offline_list_files(default_door))[0].read_bytes()
        assert not any(
            secret.encode() in stored_bytes for secret in (CARD, "Ada", cardholder, unlisted_person)
        )

        with simulate_outage(empty_site, *all_doors):
            started_at = datetime.now(UTC)
            assert present_offline(default_door, card=CARD) == Reason.RECOGNISED
            assert present_offline(default_door, card=unlisted_card) == Reason.NOT_LISTED
            assert (
                present_offline(default_door, empty_site.build_request(genuine_photo))
                == Reason.NO_ANSWER
            )
            assert (
                present_offline(faces_door, empty_site.build_request(impostor_photo))
                == Reason.UNKNOWN
            )
            assert (
                present_offline(faces_door, empty_site.build_request(genuine_photo))
                == Reason.RECOGNISED
            )
            monochrome_request = empty_site.build_request(genuine_photo, monochrome=True)
            assert present_offline(faces_door, monochrome_request) == Reason.MONOCHROME
            assert present_offline(face_plus_door, card=CARD) == Reason.SECOND_FACTOR_NEEDED
            assert present_offline(face_plus_door, pin=PIN) == Reason.SECOND_FACTOR_NEEDED
            assert (
                present_offline(face_plus_door, empty_site.build_request(genuine_photo))
                == Reason.RECOGNISED
            )
            for door in (locked_door, any_two_door, shadow_door):
                assert {present_offline(door, card=CARD), present_offline(door, pin=PIN)} == {
                    Reason.NO_ANSWER
                }
            assert present_offline(passback_door, card=CARD) == Reason.NOT_LISTED
            assert present_offline(passback_door, card=CARD, side=Side.EXIT) == Reason.RECOGNISED
            ended_at = datetime.now(UTC)
        wait_until(
            lambda: len(default_door.list_events()) == 3 and len(faces_door.list_events()) == 3
        )
    assert [len(door.lock.list_pulse_times()) for door in all_doors] == [1, 0, 1, 0, 0, 1, 1]
    first_event = default_door.list_events()[0]
    assert (first_event.kind, first_event.person) == ("offline", "Ada")
    assert (first_event.granted, first_event.unlocked) == (True, True)
    assert started_at < first_event.at < ended_at
    assert faces_door.list_events()[1].score > faces_door.list_events()[1].threshold


@pytest.mark.usefixtures("cardholder")
def test_offline_list_schedules_and_expiry_ignore_wall_clock(empty_site, monkeypatch):
    now = datetime.now(empty_site.context.time_zone)
    access_rules.add_group(empty_site.context, "Late")
    access_rules.add_schedule(
        empty_site.context,
        "Later",
        f"Daily {now + timedelta(hours=3):%H:%M}-{now + timedelta(hours=7):%H:%M}",
    )
    access_rules.add_rule(empty_site.context, "Late", "Building", "Later")
    _, late_card = empty_site.issue_card(groups=["Late"])
    _, visitor_card = empty_site.issue_card(
        groups=["Staff"], valid_until=(now + timedelta(hours=1)).isoformat()
    )
    real_time, get_uptime = time.time, offline_list_store.get_uptime

    def list_grants():
        return [
            present_offline(door, card=card) == Reason.RECOGNISED
            for card in (late_card, visitor_card, CARD)
        ]

    with (
        empty_site.add_door().run_controller() as door,
        simulate_outage(empty_site, door),
        monkeypatch.context() as patch,
    ):
        patch.setattr(time, "time", lambda: real_time() + 5 * 3600)
        assert list_grants() == [False, True, True]
        assert abs(door.written_events[-1].occurred_at - real_time()) < 60
        patch.setattr(time, "time", real_time)
        patch.setattr(offline_list_store, "get_uptime", lambda: get_uptime() + 5 * 3600)
        assert list_grants() == [True, False, True]
        patch.setattr(offline_list_store, "get_uptime", lambda: get_uptime() + 72 * 3600)
        assert list_grants() == [False, False, False]
        wait_until(lambda: not list_offline_list_files(door))


@pytest.mark.usefixtures("cardholder")
def test_offline_list_survives_restart_but_not_reboot_forgery_or_lockdown(
    empty_site, tmp_path, monkeypatch
):
    restarted_door, rebooted_door, forged_door, locked_door = all_doors = [
        empty_site.add_door() for _ in range(4)
    ]
    with ExitStack() as stack:
        for door in all_doors:
            stack.enter_context(door.run_controller())
        door_commands.set_lockdown(empty_site.context, door=locked_door.id)
        for door in all_doors:
            wait_for_current_list(door)
    other_doors_list = list_offline_list_files(restarted_door)[0].read_bytes()
    list_offline_list_files(forged_door)[0].write_bytes(other_doors_list)
    (tmp_path / "boot_id").write_text("another boot")
    with simulate_outage(empty_site):
        for door in (restarted_door, forged_door, locked_door, rebooted_door):
            if door is rebooted_door:
                monkeypatch.setattr(offline_list_file, "_BOOT_ID_PATH", tmp_path / "boot_id")
            with door.run_controller(connected=False):
                present_offline(door, card=CARD)
                door.agent.outbox.delete_events([event.id for event in door.written_events])
    assert [len(door.lock.list_pulse_times()) for door in all_doors] == [1, 0, 0, 0]
    assert not list_offline_list_files(rebooted_door)


def test_offline_list_predating_revocation_is_dropped_without_replacement(empty_site, monkeypatch):
    person, card = empty_site.issue_card()
    with empty_site.add_door().run_controller() as door:
        wait_for_current_list(door)
        monkeypatch.setattr(door.agent.list_store, "save_list", lambda *_: None)
        monkeypatch.setattr(door.agent.list_store, "submit_delta", lambda *_: None)
        people.update_person(empty_site.context, person, {"suspended": True})
        wait_until(lambda: door.agent.list_store.cached is None)
        assert door.agent.list_store.decide_access(build_reader_input(card=card).request) is None
    assert not list_offline_list_files(door)


def test_revocation_and_lockdown_reach_offline_list_without_https(empty_site, monkeypatch):
    (person, revoked_card), (_, other_card) = empty_site.issue_card(), empty_site.issue_card()
    with empty_site.add_door().run_controller() as door:
        wait_for_current_list(door)
        monkeypatch.setattr(door.agent.list_store, "save_list", lambda *_: None)
        door_commands.set_lockdown(empty_site.context, door=door.id)
        assert not wait_for_current_list(door).can_grant
        door_commands.set_lockdown(empty_site.context, door=door.id, lift=True)
        people.update_person(empty_site.context, person, {"suspended": True})
        with simulate_outage(empty_site, door):
            assert present_offline(door, card=revoked_card) == Reason.NOT_LISTED
            assert present_offline(door, card=other_card) == Reason.RECOGNISED


def test_door_pending_lists_doors_that_missed_revocation(empty_site):
    empty_site.execute_sql("DELETE FROM door_status")
    person, _ = empty_site.issue_card("Rita")
    with empty_site.add_door().run_controller() as offline_door:
        wait_for_current_list(offline_door)
        wait_until(
            lambda: empty_site.execute_sql(
                "SELECT FROM door_status WHERE list_revision IS NOT NULL"
            )
        )
    empty_site.execute_sql("UPDATE door_status SET seen_at = now() - interval '1 minute'")
    empty_site.issue_card()
    assert "Every door has received" in empty_site.invoke_cli("door", "pending")
    assert f"not yet updated: {offline_door.name}" in empty_site.invoke_cli(
        "people", "remove", person
    )
    [revocation] = doors.list_missed_revocations(empty_site.context)
    assert (revocation.door, revocation.person) == (offline_door.name, "Rita")
    with offline_door.run_controller():
        wait_until(lambda: not doors.list_missed_revocations(empty_site.context))


def test_revocation_reaches_door_when_broker_stalls(empty_site, monkeypatch):
    person, card = empty_site.issue_card()
    with empty_site.add_door().run_controller() as door:
        wait_for_current_list(door)
        monkeypatch.setattr(empty_site.centre.connection, "publish", lambda *_: None)
        people.update_person(empty_site.context, person, {"suspended": True})
        present_offline(door, card=card)
        monkeypatch.undo()
    assert door.lock.list_pulse_times() == []


def test_erasure_removes_template_from_offline_list(empty_site, orl):
    [person] = empty_site.enrol_people({"Erin": orl[6][:3]}).values()
    with empty_site.add_door(offline="faces").run_controller() as door:

        def count_templates():
            return len([entry for entry in wait_for_current_list(door).entries if entry.template])

        previous_count = count_templates()
        privacy.erase_person(empty_site.context, person)
        assert count_templates() == previous_count - 1


@pytest.mark.usefixtures("cardholder")
def test_revoked_door_drops_offline_list_while_connected(empty_site):
    with empty_site.add_door().run_controller() as door:
        assert wait_for_current_list(door).entries
        empty_site.invoke_cli("door", "revoke", door.name)
        wait_until(lambda: door.agent.list_store.cached is None)
        assert present_offline(door, card=CARD) == Reason.NO_ANSWER
    assert (door.lock.list_pulse_times(), list_offline_list_files(door)) == ([], [])


@pytest.mark.usefixtures("cardholder")
def test_offline_grant_with_other_doors_entry_is_unverified(empty_site):
    with (
        empty_site.add_door().run_controller() as door,
        empty_site.add_door().run_controller() as other_door,
    ):
        encrypted_id = wait_for_current_list(other_door).entries[0].encrypted_cardholder_id
        forged_event = DoorEvent(
            id=bytes(16),
            kind="offline",
            reason="recognised",
            occurred_at=1.0,
            request=bytes(32),
            encrypted_cardholder_id=encrypted_id,
        )
        door.agent.uplink.send_message(MessageType.EVENTS, EventBatch(events=[forged_event]).pack())
        [stored_event] = wait_until(door.list_events)
    assert (stored_event.reason, stored_event.person) == (Reason.UNVERIFIED, None)


@pytest.mark.usefixtures("cardholder")
def test_full_disk_raises_alarm_loses_no_event_and_allows_exit(empty_site):
    door = empty_site.add_door()
    with door.run_controller():
        pass
    reject_event_writes(door)
    with door.run_until_online():
        assert door.present_credential(card=CARD).unlocked is False
        wait_until(
            lambda: (
                [(alarm.reason, alarm.ongoing) for alarm in door.list_alarms()]
                == [("disk_full", True)]
            )
        )
        assert (door.lock.list_pulse_times(), door.sounder.is_on()) == ([], True)
        assert door.present_credential(card=CARD, side=Side.EXIT).unlocked
        door.set_sensor("exit", True)
        wait_until(lambda: Reason.EXIT_BUTTON in door.list_reasons())
        assert door.lock.is_on()

        wait_until(lambda: not door.agent.outbox._database.in_transaction)
        door.agent.outbox._database.execute("DROP TRIGGER full")
        wait_until(lambda: not door.list_alarms()[0].ongoing)
        assert door.present_credential(card=CARD).unlocked


@pytest.mark.usefixtures("cardholder")
def test_exit_door_restarted_offline_with_full_disk_allows_only_exit(empty_site):
    door = empty_site.add_door(direction="out")
    with door.run_controller():
        wait_for_current_list(door)
    reject_event_writes(door)
    with simulate_outage(empty_site):
        for side, expected_pulse_count in ((Side.EXIT, 0), (Side.ENTRY, 1)):
            # The agent finishes its pending requests before it stops.
            with door.run_controller(connected=False):
                door.submit_card_read(card=CARD, side=side)
            assert len(door.lock.list_pulse_times()) == expected_pulse_count


def test_lockdown_is_saved_after_failed_write(empty_site):
    door = empty_site.add_door()
    with door.run_until_online():
        outbox = door.agent.outbox
        outbox.save_mode = Mock(wraps=outbox.save_mode, side_effect=[DoorError("full"), DEFAULT])
        door_commands.set_lockdown(empty_site.context, door=door.id)
        wait_until(lambda: outbox.save_mode.call_count == 2)
    with closing(Outbox(get_outbox_path(door.state_directory, door.id))) as outbox:
        assert outbox.load_mode() == Reason.LOCKDOWN


def test_extended_unlock_time_applies_online_and_offline(empty_site):
    (person, extended_card), (_, standard_card) = empty_site.issue_card(), empty_site.issue_card()
    assert "extended" in empty_site.invoke_cli("people", "unlock-time", person, "--extended")
    empty_site.wait_for_cache_sync()
    door = empty_site.add_door({"unlock_seconds": 60, "extra_unlock_seconds": 100})

    def measure_pulse(card):
        kind, _ = door.present_and_read_outbox(card=card)
        seconds = float((door.state_directory / "lock.log").read_text().split()[-1])
        door.set_sensor("contact", True)
        door.set_sensor("contact", False)
        wait_until(lambda: not door.lock.is_on())
        return kind, seconds

    with door.run_until_online():
        assert [measure_pulse(card)[1] for card in (extended_card, standard_card)] == [160, 60]
        with simulate_outage(empty_site, door):
            assert measure_pulse(extended_card) == ("offline", 160)
            assert measure_pulse(standard_card) == ("offline", 60)
