"""Model rollouts at running doors: stages, gates, pins and rollback."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from unittest.mock import patch

import cv2
import pytest

from broker.messages import AccessRequest, ShadowResult
from broker.reasons import Reason
from broker.topics import MessageType
from cloud_matcher.db.events import follow_events
from cloud_matcher.db.faces import FaceRepository
from cloud_matcher.db.models import list_served_bundles
from cloud_matcher.errors import ConflictError
from cloud_matcher.matcher.desired_state import DesiredStatePublisher
from cloud_matcher.services import doors, people, privacy, rollout_status, rollouts
from cloud_matcher.services.audit import list_audit_entries
from cloud_matcher.timeouts import CentreTimeouts
from edge_agent.state.visit_messages import ModelActivated
from infra.demo import scenario
from infra.demo.camera import RenderedCamera
from infra.demo.results import DemoResults
from infra.demo.simulated_door import DemoDoor
from model_registry import model_card
from tests.harness.rollouts import (
    PHOTOS_BY_PERSON,
    TWELVE_PEOPLE,
    get_door_rollout_status,
    get_latest_rollout,
    get_rollout_headline,
    start_test_rollout,
    train_bundle,
    wait_for_rollout_end,
    wait_for_running_version,
)
from tests.harness.site import SiteHarness
from tests.harness.waiting import wait_until

GABOR, SFACE = 1, 2
GENUINE_PHOTO = TWELVE_PEOPLE["Subject 6"][0]
IMPOSTOR_VISITS = [visit for visit in scenario.build_scenario().visits if not visit.is_enrolled]


@pytest.fixture(scope="module")
def gabor_site(tmp_path_factory):
    with SiteHarness(tmp_path_factory.mktemp("rollouts"), pipeline="gabor-2dkda") as site:
        site.enrol_people(TWELVE_PEOPLE)
        assert train_bundle(site, "sface") == SFACE
        yield site
        assert not site.failed.is_set()


@pytest.fixture
def harness(gabor_site):
    """The site on version `GABOR`, with no active door or rollout."""
    yield gabor_site
    if (latest := rollouts.list_rollouts(gabor_site.context, 1)) and not latest[0].ended_at:
        rollouts.roll_back_rollout(gabor_site.context)
    for door in doors.list_doors(gabor_site.context):
        if not door.revoked_at:
            doors.revoke_door(gabor_site.context, door.id)
    gabor_site.execute_sql("UPDATE site_model SET version = %s, previous = NULL", GABOR)


@pytest.fixture
def start_doors(harness):
    """A function that starts `door_count` doors that install their assigned models."""
    with ExitStack() as stack:

        def add_running_doors(door_count):
            running_doors = [
                stack.enter_context(harness.add_door().run_controller(models=True))
                for _ in range(door_count)
            ]
            wait_for_running_version(GABOR, *running_doors)
            return running_doors

        yield add_running_doors


def present_photo(door, photo):
    """Present `photo` with the model that `door` runs, and return the event."""
    version = door.model_state.running_version
    door.agent.submit_input(ModelActivated(3, version))
    return door.present_face(door.site_harness.build_request(photo, version=version))


def wait_for_grant(demo_door, feature_space):
    """Wait for an event of `demo_door` in `feature_space`, and then for a later grant."""
    events = demo_door.events
    wait_until(lambda: events and events[-1].model == feature_space)
    previous_count = len(events)
    wait_until(lambda: any(event.granted for event in events[previous_count:]))


def mark_offline(door):
    door.site_harness.execute_sql(
        "UPDATE door_status SET seen_at = now() - interval '1 hour' WHERE door_id = %s", door.id
    )


def test_rollout_and_rollback_under_traffic_lose_no_visit(harness):
    genuine_visits = [
        scenario.DemoVisit(name, photos[0], is_enrolled=True)
        for name, photos in TWELVE_PEOPLE.items()
    ]
    stop_following, stop_visits = threading.Event(), threading.Event()
    with ExitStack() as stack:
        demo_doors = [
            DemoDoor(harness.site, harness.context, name, stack.enter_context(RenderedCamera()), "")
            for name in "ABC"
        ]
        executor = stack.enter_context(ThreadPoolExecutor(4))
        stack.callback(stop_following.set)
        stack.callback(stop_visits.set)

        def collect_events():
            for event in follow_events(harness.database, 0, stop_following):
                for demo_door in demo_doors:
                    if event.door == demo_door.name:
                        demo_door.events.append(event)

        def wait_for_grants(version):
            feature_space = harness.load_model(version).manifest.feature_space
            for demo_door in demo_doors:
                wait_for_grant(demo_door, feature_space)

        executor.submit(collect_events)
        visit_lists = scenario.distribute_visits(genuine_visits[:9] + IMPOSTOR_VISITS[:3], 3)
        futures = [
            executor.submit(demo_door.play_visits, visits, 0, stop_visits, stop_visits)
            for demo_door, visits in zip(demo_doors, visit_lists, strict=True)
        ]
        wait_for_grants(GABOR)
        thresholds = ("--minutes", 0, "--visits", 2)
        output = harness.invoke_cli("rollout", "start", "sface", "--shadow", "--watch", *thresholds)
        for stage in ("shadow", "canary", "wave 2 of 2", "The site is on version 2 (sface)."):
            assert stage in output
        wait_for_grants(SFACE)
        assert "The site is on version 1" in harness.invoke_cli("rollout", "rollback", "--watch")
        wait_for_grants(GABOR)
        stop_visits.set()
        for future in futures:
            future.result()

    totals = DemoResults.from_doors("gabor-2dkda", demo_doors, "done").rollout
    assert (totals.unanswered, totals.strangers_granted) == (0, 0)
    results = [result for demo_door in demo_doors for result in demo_door.list_results()]
    assert all(result.reasons for result in results), "a visit produced no event"
    assert all(result.granted_names in ([], [result.visit.name]) for result in results)
    assert len([result for result in results if not result.visit.is_enrolled]) >= 3
    logs = [(harness.site.directory / "logs" / f"{name}.log").read_text() for name in "ABC"]
    assert [log.count("is watching") for log in logs] == [1, 1, 1], "an agent restarted"


def test_rollout_waits_for_visits_and_survives_pause_and_restart(harness, start_doors):
    canary, other_door = start_doors(2)
    start_test_rollout(harness, SFACE, canary, visits=2)
    wait_for_running_version(SFACE, canary)
    assert present_photo(canary, GENUINE_PHOTO).unlocked
    wait_until(
        lambda: f"waiting for visits at {canary.name}: 1 of 2" in get_rollout_headline(harness)
    )
    assert get_door_rollout_status(other_door).stage == "waiting its turn"
    with pytest.raises(ConflictError, match="a rollout is under way"):
        start_test_rollout(harness, SFACE)

    harness.invoke_cli("rollout", "pause")
    name, photos = list(PHOTOS_BY_PERSON.items())[12]
    [new_person] = harness.enrol_people({name: photos[:4]}).values()
    wait_until(
        lambda: new_person in harness.centre.galleries.find_face_matcher(SFACE).gallery.people
    )
    assert [present_photo(door, photos[0]).person for door in (canary, other_door)] == [name, name]
    privacy.erase_person(harness.context, new_person)

    # Denials between reconnecting and receiving a desired state must not count against the model.
    with patch.object(DesiredStatePublisher, "_publish_state"):
        harness.stop_centre()
        harness.start_centre(CentreTimeouts(rollout_startup_delay_seconds=0.2))
        wait_until(lambda: canary.agent.uplink.is_connected)
        wait_until(lambda: canary.agent.list_store.cached and not canary.is_centre_responding())
        assert [present_photo(canary, GENUINE_PHOTO).reason for _ in range(3)] == [
            Reason.NO_ANSWER
        ] * 3
    wait_until(lambda: present_photo(canary, GENUINE_PHOTO).granted)
    assert "canary, paused" in get_rollout_headline(harness)
    assert (canary.model_state.running_version, other_door.model_state.running_version) == (
        SFACE,
        GABOR,
    )

    harness.invoke_cli("rollout", "resume")
    assert wait_for_rollout_end(harness).stage == "done"
    wait_for_running_version(SFACE, other_door)
    actions = [entry.action for entry in list_audit_entries(harness.context)]
    assert {"rollout.start", "rollout.pause", "rollout.resume", "rollout.done"} <= set(actions)


def test_rollout_skips_pinned_door_and_updates_offline_door_later(harness, start_doors):
    canary, pinned = start_doors(2)
    with harness.add_door().run_controller(models=True) as offline_door:
        wait_for_running_version(GABOR, offline_door)
    # Repeated, because the door's last status may still be in flight.
    wait_until(
        lambda: mark_offline(offline_door) or not get_door_rollout_status(offline_door).online
    )
    assert "stays on version 1" in harness.invoke_cli("rollout", "pin", pinned.name)
    assert "pinned or has no camera" in harness.invoke_cli(
        "rollout", "start", SFACE, "--canary", pinned.name, succeeds=False
    )
    start_test_rollout(harness, SFACE, canary, minutes=60)
    wait_until(lambda: "60 min more of watching" in get_rollout_headline(harness))
    harness.invoke_cli("rollout", "advance")
    wait_until(lambda: get_latest_rollout(harness).wave == 1)
    mark_offline(offline_door)
    wait_until(lambda: get_latest_rollout(harness).watched_since)
    harness.execute_sql("UPDATE rollouts SET watched_since = watched_since - interval '1 hour'")
    assert wait_for_rollout_end(harness).stage == "done"

    assert get_door_rollout_status(pinned).stage == "pinned"
    assert get_door_rollout_status(offline_door).stage == "offline"
    assert present_photo(pinned, GENUINE_PHOTO).model.startswith("gabor")
    assert "doors need it" in harness.invoke_cli("model", "prune", GABOR, succeeds=False)
    harness.invoke_cli("rollout", "unpin", pinned.name)
    with offline_door.run_controller(models=True):
        wait_for_running_version(SFACE, offline_door, pinned)


@pytest.mark.parametrize("gate", ["refusal rate", "errors", "latency"])
def test_failed_gate_rolls_back_automatically(harness, start_doors, gate):
    canary, other_door = start_doors(2)
    harness.execute_sql(
        """INSERT INTO events (door_id, id, occurred_at, kind, reason, bundle, attempt)
        SELECT %s, gen_random_uuid(), now(), 'notice', 'recognised', %s, 1
        FROM generate_series(1, 100)""",
        canary.id,
        GABOR,
    )
    start_test_rollout(
        harness, SFACE, canary, visits=100, latency_ms=1 if gate == "latency" else 2000
    )
    wait_for_running_version(SFACE, canary)
    rollouts.pause_rollout(harness.context)
    canary.agent.submit_input(ModelActivated(3, SFACE))
    for visit in IMPOSTOR_VISITS[:5]:
        photo = visit.photo if gate == "refusal rate" else GENUINE_PHOTO
        overrides = {"vectors": [b"too short"] * 3} if gate == "errors" else {}
        canary.present_face(harness.build_request(photo, version=SFACE, **overrides))
    assert wait_for_rollout_end(harness).cause.startswith(f"{gate}: {canary.name}: ")
    wait_for_running_version(GABOR, canary, other_door)
    harness.execute_sql("UPDATE site_model SET previous = %s", SFACE)
    assert "nothing to roll back" in harness.invoke_cli("rollout", "rollback", succeeds=False)
    assert other_door.model_state.installed_versions == (GABOR,)
    assert present_photo(canary, GENUINE_PHOTO).unlocked


def test_shadow_stage_reports_mismatches_and_never_unlocks(harness, start_doors):
    [door] = start_doors(1)
    start_test_rollout(harness, SFACE, shadow=True, visits=100)
    wait_until(lambda: get_door_rollout_status(door).stage == "shadowing")
    assert door.model_state.current.version == GABOR

    def send_shadow_result(primary_photo, shadow_photo):
        result = ShadowResult(
            primary_request=AccessRequest.unpack(harness.build_request(primary_photo)),
            bundle=SFACE,
            request=AccessRequest.unpack(harness.build_request(shadow_photo, version=SFACE)),
        )
        # The duplicate must be counted once.
        for _ in range(2):
            door.agent.uplink.send_message(MessageType.SHADOW, result.pack())

    for primary_photo, shadow_photo in (
        (GENUINE_PHOTO, GENUINE_PHOTO),
        (GENUINE_PHOTO, IMPOSTOR_VISITS[0].photo),
        (IMPOSTOR_VISITS[0].photo, GENUINE_PHOTO),
    ):
        send_shadow_result(primary_photo, shadow_photo)
    wait_until(lambda: (stats := get_door_rollout_status(door).shadow) and stats.compared == 3)
    output = harness.invoke_cli("rollout", "status")
    assert "differed on 2 of 3 tries" in output
    assert "old: Subject 6; new: not recognised" in output
    assert "old: not recognised; new: Subject 6" in output
    assert not get_latest_rollout(harness).ended_at
    send_shadow_result(GENUINE_PHOTO, TWELVE_PEOPLE["Subject 11"][0])
    assert "named different people" in wait_for_rollout_end(harness).cause
    assert (door.lock.list_pulse_times(), door.list_events()) == ([], [])
    wait_until(lambda: door.model_state.shadow is None)


def test_rollback_includes_door_pinned_during_rollout(harness, start_doors):
    [canary] = start_doors(1)
    start_test_rollout(harness, SFACE, visits=100)
    wait_for_running_version(SFACE, canary)
    rollouts.pause_rollout(harness.context)
    rollouts.pin_door(harness.context, canary.name)
    rollouts.roll_back_rollout(harness.context)
    wait_for_running_version(GABOR, canary)
    assert "neither" in harness.invoke_cli("rollout", "pin", canary.name, SFACE, succeeds=False)


def test_less_accurate_candidate_is_rejected_unless_forced(harness):
    worse_version = train_bundle(harness, "block-svd-rbf")
    assert start_test_rollout(harness, SFACE, force=False).stage != "refused"
    assert wait_for_rollout_end(harness).stage == "done"
    output = harness.invoke_cli("rollout", "start", worse_version, succeeds=False)
    assert "refused: it measures worse here" in output
    assert "add --force" in output
    assert "neither the site's version" in harness.invoke_cli(
        "rollout", "pin", harness.add_door().name, worse_version, succeeds=False
    )

    with harness.add_door().run_controller() as door:
        event = door.present_face(harness.build_request(GENUINE_PHOTO, version=worse_version))
        assert event.reason == Reason.WRONG_MODEL
    assert start_test_rollout(harness, worse_version).findings.objections


@pytest.mark.parametrize(
    ("min_probes", "force", "expected_stage"),
    [(30, False, "shadow"), (30, True, "moving"), (10, False, "moving")],
)
def test_too_few_probes_require_shadow_stage(
    harness, monkeypatch, min_probes, force, expected_stage
):
    monkeypatch.setattr(model_card, "MIN_CONCLUSIVE_PROBES", min_probes)
    harness.add_door()
    assert start_test_rollout(harness, SFACE, force=force).stage == expected_stage
    assert ("shadow (required" in get_rollout_headline(harness)) == (expected_stage == "shadow")


def test_preflight_lists_people_without_template(harness):
    name, photos = list(PHOTOS_BY_PERSON.items())[13]
    [person] = harness.enrol_people({name: photos[:1]}).values()
    repository = FaceRepository(harness.database, harness.site.keys)
    [photo] = repository.list_person_photos(person)
    faceless_jpeg = cv2.imencode(
        ".jpg", cv2.resize(cv2.imread(str(photos[0]))[:2, :2], (384, 384))
    )[1]
    encrypted_crop = harness.site.keys.encrypt(faceless_jpeg.tobytes(), photo.crop_label)
    harness.stop_centre()
    harness.execute_sql(
        "UPDATE photos SET encrypted_crop = %s WHERE id = %s", encrypted_crop, photo.id
    )
    harness.execute_sql(
        "DELETE FROM templates WHERE photo_id = %s AND feature_space LIKE 'sface%%'", photo.id
    )
    harness.start_centre()
    harness.add_door()

    output = harness.invoke_cli("rollout", "start", SFACE, "--force")
    assert f"need a new photo for version 2:\n  {name}: no clear face" in output
    [missing_template] = json.loads(harness.invoke_cli("rollout", "status", "--json"))[
        "photos_needed"
    ]
    assert missing_template["person_id"] == person
    people.remove_person(harness.context, person)
    assert rollout_status.get_rollout_status(harness.context).photos_needed == []


def test_request_for_unapproved_version_is_denied(harness):
    unused_version = train_bundle(harness, "sface+bp")
    with harness.add_door().run_controller(models=True) as door:
        wait_for_running_version(GABOR, door)
        harness.execute_sql(
            "UPDATE door_status SET models = jsonb_build_object('running', %s::int)", unused_version
        )
        assert unused_version not in list_served_bundles(harness.database)
        event = door.present_face(harness.build_request(GENUINE_PHOTO, version=unused_version))
        assert event.reason == Reason.WRONG_MODEL
