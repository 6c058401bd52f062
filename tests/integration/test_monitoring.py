"""Event snapshots, the roll call, metrics and health checks."""

import io
import json
import os
import time
import zipfile
from datetime import timedelta
from unittest.mock import Mock

import pytest
from prometheus_client.parser import text_string_to_metric_families

from broker.image_messages import Snapshot
from broker.messages import AccessResponse, DoorEvent
from broker.topics import MessageType
from cloud_matcher.db.control_state import request_desired_states
from cloud_matcher.db.copy_state import delete_copy_state
from cloud_matcher.db.events import VerifiedEvent, insert_events
from cloud_matcher.db.snapshots import expire_snapshots
from cloud_matcher.decision_details import DecisionDetails
from cloud_matcher.enrolment.photos import read_photo
from cloud_matcher.errors import NotFoundError
from cloud_matcher.services import (
    access_rules,
    dashboard,
    door_commands,
    door_confirmation,
    doors,
    privacy,
)
from cloud_matcher.services.audit import list_audit_entries
from cloud_matcher.services.events import get_event_snapshot
from edge_agent.camera.capture import Frame
from edge_agent.state.sides import Side
from tests.harness.console import create_http_client, open_session
from tests.harness.fakes.camera import render_visit
from tests.harness.processes import run_cli_subprocess
from tests.harness.waiting import wait_until


def test_snapshot_is_encrypted_role_restricted_and_erased_with_person(empty_site, orl, tmp_path):
    empty_site.enrol_people({"Subject 5": orl[5][:3]})
    door = empty_site.add_door(snapshots=True)
    process = run_cli_subprocess(
        "edge",
        door.path,
        "--camera",
        render_visit(orl[5][4], tmp_path / "frames"),
        env=os.environ | {"DOORWARD_LOG": "json"},
    )
    log_records = [json.loads(line) for line in process.stderr.splitlines()]
    door_records = [
        (record["level"], record["door"], record["unlocked"])
        for record in log_records
        if "door" in record
    ]
    assert door_records == [("info", door.name, True)]

    [event] = wait_until(lambda: [event for event in door.list_events() if event.has_snapshot])
    path = f"/api/v1/events/{event.position}/snapshot"
    with (
        open_session(empty_site, "Guard", "guard") as guard,
        open_session(empty_site, "Viewer", "viewer") as viewer,
    ):
        jpeg = guard.get(path).content
        assert list_audit_entries(empty_site.context, limit=1)[0].action == "events.snapshot"
        assert path in guard.get(f"/events/{event.position}").text
        assert viewer.get(path).status_code == 403
    assert read_photo(jpeg).shape == (360, 480, 3)
    assert b"JFIF" not in empty_site.execute_sql("SELECT encrypted_picture FROM snapshots")[0][0]
    privacy.export_person(empty_site.context, "Subject 5", export_buffer := io.BytesIO())
    assert zipfile.ZipFile(export_buffer).read(f"snapshots/{event.position}.jpg") == jpeg
    privacy.erase_person(empty_site.context, "Subject 5")
    with pytest.raises(NotFoundError):
        get_event_snapshot(empty_site.context, event.position)


def test_snapshot_expires_and_is_rejected_if_stale_or_disabled(empty_site, orl):
    def count_snapshots():
        return empty_site.execute_sql("SELECT count(*) FROM snapshots")[0][0]

    def send_snapshot(age_seconds=0):
        issued_ns = time.time_ns() - age_seconds * 10**9
        snapshot = Snapshot(event=os.urandom(16), desired_state_issued_ns=issued_ns, jpeg=b"x")
        door.agent.uplink.send_message(MessageType.SNAPSHOT, snapshot.pack())

    def force_door_open():
        frame = Frame(read_photo(orl[5][0]), time.monotonic())
        door.agent.snapshot_publisher.cache_frame(frame, Side.ENTRY)
        door.set_sensor("contact", True)

    with empty_site.add_door(snapshots=True).run_until_online() as door:
        send_snapshot(age_seconds=120)
        force_door_open()
        wait_until(lambda: [event.has_snapshot for event in door.list_events()] == [True])
        assert count_snapshots() == 1
        for hours, expected_count in ((1, 1), (0, 0)):
            expire_snapshots(empty_site.database, timedelta(hours=hours))
            assert count_snapshots() == expected_count
        send_snapshot()
        wait_until(count_snapshots)
        doors.update_door(empty_site.context, door.id, {"snapshots": False})
        send_snapshot()
        door.present_credential(card="404")
        assert count_snapshots() == 0


def test_roll_call_tracks_nested_zones_and_out_of_order_events(empty_site):
    access_rules.add_zone(empty_site.context, "Lab")
    entry_door, exit_door = empty_site.add_door(), empty_site.add_door(direction="out")
    lab_door = empty_site.add_door(zone="Lab")
    person, _ = empty_site.issue_card()

    def record_passage(door, minutes_ago, *, is_exit=False, unlocked=True):
        """Insert a grant at `door`, and return the zones that then list the person."""
        occurred_at = time.time() - 60 * minutes_ago
        event = DoorEvent(
            id=os.urandom(16),
            kind="decision",
            reason="x",
            occurred_at=occurred_at,
            unlocked=unlocked,
        )
        decision = AccessResponse(request=os.urandom(32), granted=True, reason="recognised")
        verified_event = VerifiedEvent(
            event, decision, DecisionDetails(person=person, leaving=is_exit)
        )
        insert_events(empty_site.database, [(door.id, [verified_event])])
        return [
            occupant.zone
            for occupant in dashboard.get_roll_call(empty_site.context).present
            if occupant.person_id == person
        ]

    assert record_passage(entry_door, 25 * 60) == []
    assert record_passage(entry_door, 70, unlocked=False) == []
    assert record_passage(entry_door, 60) == ["Building"]
    assert record_passage(lab_door, 50) == ["Lab"]
    assert "Lab" in dashboard.get_roll_call(empty_site.context).zones_without_exits
    assert record_passage(lab_door, 40, is_exit=True) == ["Building"]
    assert record_passage(lab_door, 30) == ["Lab"]
    assert record_passage(exit_door, 20) == []
    assert record_passage(entry_door, 25) == [], "an out-of-order entry overrode a later exit"
    assert record_passage(entry_door, 10) == ["Building"]
    assert entry_door.name in empty_site.invoke_cli("roll-call")
    assert record_passage(entry_door, 5, is_exit=True) == []

    [(request,)] = empty_site.execute_sql(
        "SELECT request_digest FROM events ORDER BY position DESC LIMIT 1"
    )
    not_opened_event = DoorEvent(
        id=os.urandom(16), kind="notice", reason="not_opened", occurred_at=0.0, request=request
    )
    insert_events(empty_site.database, [(entry_door.id, [VerifiedEvent(not_opened_event)])])
    assert person in [
        occupant.person_id for occupant in dashboard.get_roll_call(empty_site.context).present
    ]


def test_metrics_count_decisions_and_contain_no_names(empty_site):
    _, card = empty_site.issue_card("Metered")
    with (
        empty_site.add_door().run_until_online() as door,
        open_session(empty_site, "Viewer", "viewer") as http,
    ):
        door.present_credential(card=card)
        door.set_sensor("camera", True)
        wait_until(lambda: door.get_record().conditions and door.list_alarms())
        text = http.get("/metrics").text
    samples = {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }
    assert samples["doorward_decisions_total", "recognised"] >= 1
    assert samples["doorward_decision_seconds_count",] >= 1
    assert samples["doorward_doors", "online"] >= 1
    assert samples["doorward_door_faults", "camera_lost"] == 1
    assert samples["doorward_alarms_waiting", "3"] >= 1
    assert "Metered" not in text
    assert door.name not in text


def test_command_that_changes_nothing_is_confirmed(empty_site, monkeypatch):
    monkeypatch.setattr(door_confirmation, "CONFIRMATION_TIMEOUT_SECONDS", 90)
    with empty_site.add_door().run_until_online() as door:
        assert door_commands.release_door(empty_site.context, door.id).confirmed == [door.name]


def test_unchanged_desired_state_is_resent_on_request(empty_site, monkeypatch):
    def has_repeated_state():
        request_desired_states(empty_site.database, [door.id])
        states = [
            call.args[1].model_copy(update={"issued_ns": 0}).pack()
            for call in send_to_door.call_args_list.copy()
            if call.args[0] == door.id
        ]
        return len(set(states)) < len(states)

    sender = empty_site.centre.sender
    with empty_site.add_door().run_until_online() as door:
        monkeypatch.setattr(sender, "send_to_door", send_to_door := Mock(wraps=sender.send_to_door))
        wait_until(has_repeated_state)


def test_command_to_just_stopped_door_is_unconfirmed(empty_site):
    with empty_site.add_door().run_until_online() as door:
        pass
    # As if its last status had been in transit until after the command.
    empty_site.execute_sql(
        "UPDATE door_status SET seen_at = now() + interval '1 minute' WHERE door_id = %s", door.id
    )
    assert door_commands.release_door(empty_site.context, door.id).unconfirmed == [door.name]


def test_console_warns_administrator_until_copy_is_off_disk(empty_site):
    warning = "no copy off its own disk"
    with open_session(empty_site, "Administrator") as http:
        assert warning in http.get("/").text
        empty_site.execute_sql("INSERT INTO copy_state VALUES (true, now(), '/mnt/safe', false)")
        assert warning in http.get("/").text
        empty_site.execute_sql("UPDATE copy_state SET is_off_disk = true")
        assert warning not in http.get("/").text
    delete_copy_state(empty_site.database)


def test_readyz_reports_failed_check(empty_site):
    with create_http_client(empty_site) as http:
        assert http.get("/metrics").status_code == 401
        checks = http.get("/readyz").json()
        assert all(checks[name] for name in ("database", "broker", "model", "answering"))
        empty_site.centre.connection.close()
        wait_until(lambda: not http.get("/readyz").json()["broker"])
        response = http.get("/readyz")
        assert (response.status_code, response.json()["broker"]) == (503, False)
        assert http.get("/healthz").status_code == 200
    empty_site.stop_centre()
    empty_site.start_centre()
