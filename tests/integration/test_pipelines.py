"""Pipelines that are trained on the site's people, from an empty site to an unlocked door."""

import threading
from unittest.mock import Mock

from cloud_matcher.enrolment.files import PhotoFile
from cloud_matcher.enrolment.photos import read_photo
from cloud_matcher.services import enrolment, people
from cloud_matcher.workers.pool import TRAINING_WORKERS
from tests.harness.data import write_custom_embedder
from tests.harness.fakes.camera import StreamingCamera, render_visit
from tests.harness.rollouts import TWELVE_PEOPLE, get_door_rollout_status
from tests.harness.site import SiteHarness
from tests.harness.waiting import wait_until


def test_basis_refit_updates_running_door(tmp_path):
    with SiteHarness(tmp_path, pipeline="wavelet-pca-bp") as harness, StreamingCamera() as camera:
        door, photo = harness.add_door(), read_photo(TWELVE_PEOPLE["Subject 6"][0])
        with door.run_agent_process(camera.url):
            wait_until(lambda: "is watching" in (door.state_directory / "log").read_text())
            person_ids = harness.enrol_people(TWELVE_PEOPLE)
            wait_until(lambda: get_door_rollout_status(door).running == harness.version)
            camera.photo = photo
            wait_until(door.lock.list_pulse_times)
            camera.close_streams()
        assert door.list_events()[-1].person == "Subject 6"
        fitted_on = set(harness.context.get_current_model().fitted_on)
        assert len(fitted_on) >= 10
        assert fitted_on <= set(person_ids.values())

        previous_version, person = harness.version, min(fitted_on)
        enrolment.enrol_from_files(
            harness.context,
            person,
            "Again",
            [PhotoFile.from_path(TWELVE_PEOPLE["Subject 6"][1])],
            replace=True,
        )
        wait_until(lambda: harness.version != previous_version)
        for name in list(TWELVE_PEOPLE)[:3]:
            output = harness.invoke_cli("people", "remove", name)
        assert "it takes 10 to 1,000 people, and 9 are enrolled" in output


def test_removal_applies_during_refit_and_restart_reuses_classifier(tmp_path, monkeypatch):
    with SiteHarness(tmp_path, pipeline="block-svd-rbf") as harness:
        harness.enrol_people(TWELVE_PEOPLE)
        removed_photo, retained_photo = (
            TWELVE_PEOPLE["Subject 6"][0],
            TWELVE_PEOPLE["Subject 11"][0],
        )
        call_worker, fit_started, fit_released = (
            TRAINING_WORKERS.call,
            threading.Event(),
            threading.Event(),
        )

        def fit_when_released(*arguments):
            fit_started.set()
            fit_released.wait(30)
            return call_worker(*arguments)

        with harness.add_door().run_controller() as door, monkeypatch.context() as patch:
            assert door.present_face(harness.build_request(removed_photo)).granted
            patch.setattr(TRAINING_WORKERS, "call", fit_when_released)
            people.remove_person(harness.context, "Subject 6")
            assert fit_started.wait(30)
            assert harness.execute_sql("SELECT count(*) FROM classifiers") == [(0,)]
            assert not door.present_face(harness.build_request(removed_photo)).granted
            assert door.present_face(harness.build_request(retained_photo)).granted
            fit_released.set()
            wait_until(lambda: len(harness.face_matcher.gallery.people) == len(TWELVE_PEOPLE) - 1)

        harness.stop_centre()
        monkeypatch.setattr(TRAINING_WORKERS, "call", calls := Mock(wraps=call_worker))
        harness.start_centre()
        with door.run_controller():
            assert door.present_face(harness.build_request(retained_photo)).person == "Subject 11"
        assert [call.args[0].__name__ for call in calls.call_args_list] == ["run_self_test"]


def test_custom_embedder_grants_genuine_and_denies_impostor(tmp_path, orl):
    with SiteHarness(tmp_path, embedder=write_custom_embedder(tmp_path)) as harness:
        harness.enrol_people(TWELVE_PEOPLE)
        door = harness.add_door()
        door.play_recording(render_visit(orl[6][5], tmp_path / "genuine"))
        door.play_recording(render_visit(orl[2][0], tmp_path / "impostor"))
        assert [event.person for event in door.list_events()] == ["Subject 6", None]
