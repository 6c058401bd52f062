"""The pipeline without liveness, on ORL photos in front of a plain wall."""

import dataclasses
from unittest.mock import Mock

import cv2
import numpy as np
import pytest

from broker import vectors
from broker.messages import FRAMES_PER_REQUEST, AccessRequest
from broker.reasons import Reason
from cloud_matcher.enrolment.photos import read_photo
from edge_agent.camera.background import BackgroundModel
from edge_agent.camera.frame_selection import FrameSample, FrameSelector
from edge_agent.camera.pipeline import FacePipeline
from edge_agent.camera.scan_state import ScanState
from edge_agent.config import CameraSettings
from edge_agent.state.request_state import RequestState
from edge_agent.state.visit_messages import (
    CredentialPresented,
    FaceCountChanged,
    FaceRejected,
    TrackEnded,
)
from tests.harness.scenes import to_frames


def render_scene(*people, seed=0):
    """Each of `people` is a photo, its zoom, and the position of its left edge."""
    image = np.full((480, 640, 3), 48, dtype=np.uint8)
    for photo, zoom, left in people:
        resized = cv2.resize(photo, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA)
        image[100 : 100 + resized.shape[0], left : left + resized.shape[1]] = resized
    return cv2.add(image, np.random.default_rng(seed).integers(4, size=image.shape, dtype="u1"))


def render_frames(*people, count=6):
    return [render_scene(*people, seed=seed) for seed in range(count)]


def render_swaying(photos):
    return [
        render_scene((photo, 2, 200 + seed % 2 * 3), seed=seed) for seed, photo in enumerate(photos)
    ]


def list_events(model, images, **settings):
    pipeline = FacePipeline(model, CameraSettings(**settings), BackgroundModel())
    scan = ScanState(RequestState(max_attempts=3))
    events = [
        event
        for frame in to_frames(images, fps=10)
        for event in pipeline.process_frame(frame, scan)
    ]
    return [event for event in events if not isinstance(event, FaceCountChanged)]


def list_requests(model, images, **settings):
    events = list_events(model, images, **settings)
    return [event for event in events if isinstance(event, CredentialPresented)]


def compute_mean_vector(presented):
    return vectors.decode_vectors(AccessRequest.unpack(presented.request).vectors, 128).mean(axis=0)


@pytest.fixture(scope="module")
def first_photo(orl):
    return read_photo(orl[5][0])


@pytest.fixture(scope="module")
def second_photo(orl):
    return read_photo(orl[10][0])


def test_visit_gives_one_request_and_track_end_in_every_pipeline(models, first_photo):
    for model in models.values():
        events = list_events(model, render_frames((first_photo, 2, 200)) + render_frames(count=8))
        assert [type(event) for event in events] == [CredentialPresented, TrackEnded]


def test_new_face_in_same_position_starts_new_visit_in_every_pipeline(
    models, first_photo, second_photo
):
    images = render_frames((first_photo, 2, 200)) + render_frames((second_photo, 2, 200), count=9)
    for model in models.values():
        assert [request.visit for request in list_requests(model, images)] == [1, 2]


@pytest.mark.parametrize(
    ("stall_seconds", "is_same_person", "expected_visits"),
    [(0.6, True, [1]), (0.6, False, [1, 2]), (5.0, True, [1, 2])],
)
def test_short_stall_between_frames_does_not_end_visit(
    sface, first_photo, second_photo, stall_seconds, is_same_person, expected_visits
):
    later_photo = first_photo if is_same_person else second_photo
    images = render_swaying([first_photo] * 6 + [later_photo] * 12)
    pipeline = FacePipeline(sface, CameraSettings(), BackgroundModel())
    scan, visits = ScanState(RequestState(max_attempts=3)), []
    for index, frame in enumerate(to_frames(images, fps=10)):
        delayed = dataclasses.replace(frame, at=frame.at + stall_seconds * (index >= 6))
        for event in pipeline.process_frame(delayed, scan):
            if isinstance(event, CredentialPresented):
                visits.append(event.visit)
                scan = ScanState(RequestState(max_attempts=3, attempt_counts={event.visit: 3}))
    assert visits == expected_visits


def test_only_nearest_face_is_sent(sface, first_photo, second_photo):
    [alone] = list_requests(sface, render_frames((first_photo, 2.4, 40)))
    [with_passer_by] = list_requests(
        sface, render_frames((first_photo, 2.4, 40), (second_photo, 1.5, 400))
    )
    assert compute_mean_vector(alone) @ compute_mean_vector(with_passer_by) > 0.95


def test_rear_face_does_not_replace_unusable_front_face(sface, first_photo, second_photo):
    blurred = cv2.GaussianBlur(first_photo, (0, 0), 3)
    assert list_requests(sface, render_frames((second_photo, 1.5, 400)))
    swaying = [
        render_scene((blurred, 2.4, 40 + index % 2), (second_photo, 1.5, 400), seed=index)
        for index in range(30)
    ]
    assert list_events(sface, swaying) == [FaceRejected(Reason.BLURRED)]


def test_rear_face_is_ignored_while_front_face_is_undetected(sface, first_photo, second_photo):
    both = render_frames((first_photo, 2.4, 40), (second_photo, 1.5, 400), count=1)
    assert not list_requests(sface, both + render_frames((second_photo, 1.5, 400), count=5))


@pytest.mark.parametrize(
    ("degrade", "zoom"),
    [
        (lambda photo: photo, 0.6),
        (lambda photo: cv2.GaussianBlur(photo, (0, 0), 4), 2),
        (lambda photo: photo // 12, 2),
        (lambda photo: photo[70:], 2),
        (lambda photo: np.random.default_rng(0).integers(256, size=photo.shape, dtype="u1"), 2),
    ],
    ids=["far", "blurred", "dark", "only a chin", "no face"],
)
def test_unusable_face_gives_no_request(models, first_photo, degrade, zoom):
    for model in models.values():
        assert not list_requests(model, render_frames((degrade(first_photo), zoom, 200), count=8))


def test_frozen_frame_gives_no_request(sface, first_photo):
    events = list_events(sface, [render_scene((first_photo, 2, 200))] * 20)
    assert events == [FaceRejected(Reason.MOTIONLESS)]


def test_still_scene_is_not_searched_for_faces(sface):
    detector = Mock(wraps=sface.detector)
    list_events(dataclasses.replace(sface, detector=detector), render_frames(count=30))
    assert [call[0] for call in detector.method_calls] == ["detect_coarsely"]


def test_second_face_is_measured_precisely_from_its_first_frame(sface, first_photo, second_photo):
    detector, front = Mock(wraps=sface.detector), (first_photo, 2.4, 40)
    images = render_frames(front, count=2) + render_frames(front, (second_photo, 1.5, 400), count=2)
    list_events(dataclasses.replace(sface, detector=detector), images)
    detections = [call[0] for call in detector.method_calls if call[0] != "refine"]
    assert detections == ["detect_coarsely"] * 3 + ["detect"] * 2


def test_steady_face_is_embedded_only_for_frames_that_are_sent(sface, first_photo):
    extractor = Mock(wraps=sface.extractor)
    images = render_swaying([first_photo] * 4)
    assert list_requests(dataclasses.replace(sface, extractor=extractor), images)
    assert extractor.extract_features.call_count == FRAMES_PER_REQUEST


def test_another_face_cannot_cast_the_last_liveness_vote(sface, first_photo, second_photo):
    assert list_requests(sface, render_swaying([first_photo] * 4))
    assert not list_requests(sface, render_swaying([first_photo] * 3 + [second_photo] * 2))


def select_frames(liveness, quality=None, interval=0.1, rejected=()):
    """Return the indices of the selected frames, and whether the visit is a spoof."""
    selector = FrameSelector()
    for index, score in enumerate(liveness):
        rejection = Reason.SCENE_HIDDEN if index in rejected else None
        frame_quality = quality[index] if quality else 1
        sample = FrameSample(index * interval, frame_quality, score, rejection=rejection)
        if selector.is_vector_required(sample):
            sample = dataclasses.replace(sample, vector=index)
        selector.add_sample(sample)
    best = selector.select_samples()
    return best and sorted(sample.vector for sample in best), selector.is_spoof()


def test_best_three_of_four_frames_are_selected():
    assert select_frames([1, 1, 1]) == (None, False)
    assert select_frames([1, 1, 1, 1], quality=[2, 1, 4, 3]) == ([0, 2, 3], False)


def test_slightly_better_fourth_frame_is_not_embedded():
    assert select_frames([1, 1, 1, 1], quality=[1, 1, 1, 1.1]) == ([0, 1, 2], False)


def test_expired_vector_is_replaced_by_frame_of_any_quality():
    selection = select_frames([1] * 5, quality=[9, 9, 9, 1, 1], interval=0.6)
    assert selection == ([1, 2, 4], False)


def test_frame_that_fails_liveness_never_votes():
    assert select_frames([1, 1, 0.1, 0.1]) == (None, False)
    assert select_frames([1, 1, 0.1, 1], quality=[1, 1, 9, 1]) == ([0, 1, 3], False)


def test_rejected_frames_never_vote_and_must_be_minority():
    assert select_frames([1] * 5, quality=[9, 4, 3, 2, 1], rejected={0}) == ([1, 2, 3], False)
    assert select_frames([1] * 9, rejected=range(5)) == (None, False)


def test_minority_of_live_frames_is_spoof():
    assert select_frames([0, 0, 0, 0.9, 0.9, 0.9]) == (None, True)


@pytest.mark.parametrize(("score", "frame_count"), [(0, 3), (0.2, 6), (0.45, 12)])
def test_borderline_face_gets_more_frames_before_spoof_result(score, frame_count):
    assert select_frames([score] * (frame_count - 1)) == (None, False)
    assert select_frames([score] * frame_count) == (None, True)


def test_old_frames_do_not_vote():
    assert select_frames([1, 1, 1, 1], interval=1) == (None, False)


@pytest.mark.parametrize("rotation", [90, 180, 270])
def test_rotation_setting_restores_upright_face(sface, first_photo, rotation):
    images = render_frames((first_photo, 2, 200))
    [upright] = list_requests(sface, images)
    rotated = [np.rot90(image, rotation // 90).copy() for image in images]
    [restored] = list_requests(sface, rotated, rotation=rotation)
    assert compute_mean_vector(upright) @ compute_mean_vector(restored) > 0.99


def test_face_outside_region_is_ignored(sface, first_photo, second_photo):
    right_half = [0.5, 0, 1, 1]
    [alone] = list_requests(sface, render_frames((second_photo, 1.5, 400)))
    both = render_frames((first_photo, 2.4, 40), (second_photo, 1.5, 400))
    [selected] = list_requests(sface, both, region=right_half)
    assert compute_mean_vector(alone) @ compute_mean_vector(selected) > 0.95
    assert list_events(sface, render_frames((first_photo, 2.4, 40)), region=right_half) == []
