"""The centre's handling of invalid input, revocation, enrolment and migrations."""

import struct
from unittest.mock import Mock

import psycopg
import pytest

from broker.envelope import MAX_PAYLOAD_BYTES
from broker.messages import AccessRequest, AccessResponse, DoorEvent, EventBatch
from broker.reasons import Reason
from broker.topics import MessageType
from cloud_matcher.cache.gallery_trainer import GalleryTrainer
from cloud_matcher.db.faces import FaceRepository
from cloud_matcher.db.migrate import apply_migrations, load_migrations
from cloud_matcher.decision_details import DecisionDetails
from cloud_matcher.errors import CentreError, PhotoError
from cloud_matcher.services import doors, people, privacy
from edge_agent.errors import DoorError
from tests.harness.processes import run_cli_subprocess
from tests.harness.waiting import wait_until


@pytest.fixture
def connection(enrolled_site):
    with psycopg.connect(enrolled_site.site.database_url, autocommit=True) as connection:
        yield connection


@pytest.mark.parametrize(
    ("overrides", "reason"),
    [
        ({"vectors": [struct.pack("<f", float("nan")) + b"\1" * 128] * 3}, Reason.BAD_VECTOR),
        ({"vectors": [b"short"] * 3}, Reason.BAD_VECTOR),
        ({"feature_space": "another-model"}, Reason.WRONG_MODEL),
    ],
)
def test_invalid_request_is_denied_with_reason(
    enrolled_site, door, genuine_photo, overrides, reason
):
    request = enrolled_site.build_request(genuine_photo, **overrides)
    assert door.present_face(request).reason == reason
    assert door.lock.list_pulse_times() == []


def test_malformed_and_oversized_messages_are_logged_and_ignored(
    enrolled_site, door, genuine_photo, caplog
):
    sender = enrolled_site.add_door()
    with enrolled_site.connect_client(sender.config.identity.tls) as (client, _):
        for message_type in (MessageType.REQUEST, MessageType.EVENTS):
            for payload in (
                b"",
                b"\1" * 40,
                sender.codec.encrypt_payload(message_type, b"\xc1"),
                bytes(MAX_PAYLOAD_BYTES + 1),
            ):
                client.publish(sender.codec.build_topic(message_type), payload)
        wait_until(lambda: caplog.text.count("Ignored a message") == 8)
        client.publish(sender.codec.build_topic(MessageType.REQUEST), bytes(10 * MAX_PAYLOAD_BYTES))
        wait_until(lambda: "the connection was closed" in caplog.text)
    for cause in ("not a Doorward message", "not sealed", "not MessagePack", "over the limit"):
        assert cause in caplog.text
    assert door.present_face(enrolled_site.build_request(genuine_photo)).granted


def test_forged_grant_event_is_stored_as_unverified(door):
    forged_event = DoorEvent(
        id=bytes(16),
        kind="decision",
        reason="recognised",
        occurred_at=1.0,
        decision=b"x",
        unlocked=True,
    )
    door.agent.uplink.send_message(MessageType.EVENTS, EventBatch(events=[forged_event]).pack())
    [event] = wait_until(door.list_events)
    assert (event.reason, event.granted, event.unlocked) == (Reason.UNVERIFIED, None, True)


def test_event_of_unknown_kind_is_stored(door):
    event = DoorEvent(id=bytes(16), kind="weather", reason="rain", occurred_at=1.0)
    door.agent.uplink.send_message(MessageType.EVENTS, EventBatch(events=[event]).pack())
    assert wait_until(door.list_reasons) == ["rain"]


def test_lock_failure_is_recorded_and_sounds_alarm(enrolled_site, genuine_photo):
    jammed_lock = Mock(**{"pulse.side_effect": DoorError("jammed")})
    with enrolled_site.add_door().run_controller(lock=jammed_lock) as door:
        event = door.present_face(enrolled_site.build_request(genuine_photo))
    assert (event.granted, event.unlocked) == (True, False)
    assert door.list_reasons() == [Reason.RECOGNISED, Reason.LOCK_FAILED]
    assert door.sounder.list_pulse_times()


def test_outbox_write_failure_prevents_unlock(enrolled_site, door, genuine_photo, monkeypatch):
    monkeypatch.setattr(door.agent.outbox, "save_event", Mock(side_effect=DoorError("disk full")))
    door.submit_face(enrolled_site.build_request(genuine_photo))
    wait_until(door.sounder.list_pulse_times)
    assert door.lock.list_pulse_times() == []


def test_revoked_door_is_blocked_on_open_connection(
    enrolled_site, door, genuine_photo, caplog, tmp_path
):
    assert door.present_face(enrolled_site.build_request(genuine_photo)).granted
    broker_log = enrolled_site.site.directory / "logs/mosquitto.log"
    reload_count = broker_log.read_text().count("Reloading")
    doors.revoke_door(enrolled_site.context, door.name)
    wait_until(lambda: broker_log.read_text().count("Reloading") > reload_count)

    visit = door.submit_face(enrolled_site.build_request(genuine_photo))
    wait_until(lambda: not door.should_process(visit))
    wait_until(lambda: door.should_process(visit))
    assert door.agent.uplink.is_connected
    assert len(door.lock.list_pulse_times()) == 1
    assert "revoked or unknown" not in caplog.text, "the broker forwarded the request"
    result = run_cli_subprocess(
        "edge", door.path, "--camera", tmp_path, "--state", tmp_path / "state"
    )
    assert "this door is revoked" in result.stderr


def test_removed_person_is_denied_before_gallery_refit(enrolled_site, door, orl, monkeypatch):
    [person_id] = enrolled_site.enrol_people({"Removed": orl[10][:3]}).values()
    assert door.present_face(enrolled_site.build_request(orl[10][3])).person == "Removed"
    monkeypatch.setattr(GalleryTrainer, "_train", refit := Mock(return_value=None))
    people.remove_person(enrolled_site.context, "Removed")
    wait_until(lambda: refit.called)

    assert door.present_face(enrolled_site.build_request(orl[10][3])).reason == Reason.UNKNOWN
    assert [event.person for event in door.list_events()] == ["Removed", None]
    faces = FaceRepository(enrolled_site.database, enrolled_site.site.keys)
    assert faces.list_person_photos(person_id) == []


def test_enrolment_with_one_invalid_photo_adds_no_person(enrolled_site, orl, tmp_path):
    (tmp_path / "bad.jpg").write_text("not an image")
    with pytest.raises(PhotoError, match=r"bad\.jpg: it is not a JPEG"):
        enrolled_site.enrol_people({"Unlucky": [orl[11][0], tmp_path / "bad.jpg"]})
    assert "Unlucky" not in [person.name for person in people.search_people(enrolled_site.context)]


def test_enrolment_with_duplicate_name_is_rejected(enrolled_site, orl):
    with pytest.raises(CentreError, match="someone has that name already"):
        enrolled_site.enrol_people({"SUBJECT 5": orl[11][:1]})


def test_schema_rejects_photo_without_consent(connection):
    with pytest.raises(psycopg.errors.ForeignKeyViolation):
        connection.execute(
            "INSERT INTO people VALUES (repeat('0', 16), 'Unasked', 'unasked');"
            "INSERT INTO photos VALUES (repeat('0', 16), repeat('0', 16), '')"
        )


def test_face_crops_are_encrypted_and_bound_to_person(enrolled_site, orl, caplog):
    faces = FaceRepository(enrolled_site.database, enrolled_site.site.keys)
    feature_space = enrolled_site.model.manifest.feature_space
    person_ids = enrolled_site.enrol_people({"Insider": orl[16][:1], "Victim": orl[18][:1]})
    [photo] = faces.list_person_photos(person_ids["Insider"])
    encrypted_crop = enrolled_site.database.fetch_scalar("load_crop", photo.id)
    assert b"JFIF" in faces.load_crop(photo)
    assert b"JFIF" not in encrypted_crop

    enrolled_site.execute_sql(
        "UPDATE photos SET person_id = %s WHERE id = %s", person_ids["Victim"], photo.id
    )
    assert faces.load_templates(feature_space, [photo._replace(person=person_ids["Victim"])]) == {}
    assert "is damaged" in caplog.text
    for person_id in person_ids.values():
        privacy.erase_person(enrolled_site.context, person_id)


def test_enrolment_with_photos_of_two_people_is_rejected(enrolled_site, orl):
    with pytest.raises(PhotoError, match="seem to show 2 people"):
        enrolled_site.enrol_people({"Two": orl[11][:2] + orl[13][:2]})


def test_enrolment_of_same_face_under_second_name_is_rejected(enrolled_site, orl):
    with pytest.raises(PhotoError, match="enrolled already, as Subject 5"):
        enrolled_site.enrol_people({"Alias": orl[5][3:6]})


def test_response_reveals_neither_score_nor_person(enrolled_site, genuine_photo):
    door = enrolled_site.add_door()
    with enrolled_site.connect_client(door.config.identity.tls, ["#"]) as (client, received):
        request = door.codec.encrypt_payload(
            MessageType.REQUEST, enrolled_site.build_request(genuine_photo)
        )
        client.publish(door.codec.build_topic(MessageType.REQUEST), request)
        signed_payload = door.codec.decrypt_payload(
            MessageType.DECISION, received.get(timeout=30)[1]
        )
    response = AccessResponse.unpack(signed_payload[64:])
    details = DecisionDetails.from_response(response, enrolled_site.site.keys)
    assert response.granted
    assert details.person.encode() not in signed_payload
    assert struct.pack(">d", details.score) not in signed_payload


def test_rate_limit_applies_only_to_flooding_door(enrolled_site, door, genuine_photo, caplog):
    flooding_door, request = enrolled_site.add_door(), enrolled_site.build_request(genuine_photo)
    with enrolled_site.connect_client(flooding_door.config.identity.tls, ["#"]) as (
        client,
        received,
    ):
        for index in range(200):
            distinct = AccessRequest.unpack(request).model_copy(
                update={"nonce": index.to_bytes(16)}
            )
            client.publish(
                flooding_door.codec.build_topic(MessageType.REQUEST),
                flooding_door.codec.encrypt_payload(MessageType.REQUEST, distinct.pack()),
            )
        wait_until(lambda: "over 10 times a second" in caplog.text)
        assert door.present_face(request).granted
        wait_until(lambda: received.qsize() >= 10)
        assert received.qsize() < 100


def test_failed_migration_is_rolled_back(connection):
    with pytest.raises(psycopg.errors.DivisionByZero):
        apply_migrations(
            connection, [*load_migrations(), "DROP TABLE events CASCADE", "SELECT 1 / 0"]
        )
    [version] = connection.execute("SELECT max(version) FROM migrations").fetchone()
    assert version == len(load_migrations())
    assert connection.execute("SELECT to_regclass('events')").fetchone() == ("events",)


def test_migration_rejects_database_of_newer_release(connection):
    with pytest.raises(CentreError, match="newer Doorward"):
        apply_migrations(connection, load_migrations()[:-1])
