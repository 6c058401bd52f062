"""Detector selection, eye location, gradient planes, and the features of stored bundles."""

import cv2
import numpy as np
import pytest

from cloud_matcher.enrolment.photos import detect_central_face, read_photo
from cloud_matcher.recognition.pipelines import GABOR_2DKDA, PIPELINES, SFACE
from cloud_matcher.training.builder import (
    build_bundle,
    build_manifest,
    has_basis,
    replace_basis,
    select_detector,
)
from cloud_matcher.training.downloads import ModelFiles
from model_registry.bundle import Bundle, pack_bundle
from model_registry.extractors.gradients import compute_gradient_planes
from model_registry.model import FaceModel
from model_registry.self_test import draw_synthetic_face
from model_registry.vision.detectors import CascadeDetector
from model_registry.vision.eyes import EyeLocator
from model_registry.vision.geometry import ALIGNED_SIDE, resize_portably
from tests.harness.data import get_model_directory


@pytest.mark.parametrize(
    ("has_yunet", "liveness", "expected"),
    [(False, False, "cascade"), (True, False, "yunet"), (False, True, "yunet")],
)
def test_select_detector_prefers_yunet(tmp_path, has_yunet, liveness, expected):
    files = ModelFiles(get_model_directory() if has_yunet else tmp_path)
    assert (
        select_detector(GABOR_2DKDA, files, liveness=liveness).extractor_spec.detector == expected
    )


def test_only_bundles_with_new_preprocessing_need_format_2():
    assert build_manifest(SFACE, liveness=True).format == 1
    assert build_manifest(GABOR_2DKDA, liveness=False).format == 2


@pytest.mark.parametrize(
    ("name", "feature_space", "expected"),
    [
        ("wavelet-pca-bp", "wavelet-pca-f050c3d2f5fb", [1870.519]),
        ("block-svd-rbf", "block-svd-b7c30457c5b2", [6.999, 0.272, 0.094, 0.003]),
        ("haar-lle-svm", "haar-pca-c13fe4e3b3e2", [327.819, -1.69, 0.008, 0.022]),
    ],
)
def test_stored_bundle_keeps_features_of_preprocessing_1(tmp_path, name, feature_space, expected):
    """Stored templates depend on these values."""
    bundle = Bundle(build_bundle(PIPELINES[name], ModelFiles(tmp_path), liveness=False))
    assert bundle.manifest.feature_space != feature_space
    manifest = bundle.manifest.model_copy(update={"format": 1, "preprocessing": 1})
    stored = Bundle(pack_bundle(manifest, bundle.read_members()))
    if has_basis(manifest):
        stored = Bundle(replace_basis(stored, {}))
    face = resize_portably(draw_synthetic_face(), ALIGNED_SIDE)
    features = FaceModel.load(stored).extractor.extract_features(face)
    assert features[:4] == pytest.approx(expected, rel=1e-4, abs=2e-3)


@pytest.mark.parametrize(("preprocessing", "expected_degrees"), [(1, 0), (2, 8)])
def test_cascade_landmarks_follow_roll_unless_bundle_is_older(
    tmp_path, orl, preprocessing, expected_degrees
):
    bundle = Bundle(build_bundle(GABOR_2DKDA, ModelFiles(tmp_path), liveness=False))
    manifest = bundle.manifest.model_copy(update={"preprocessing": preprocessing})
    detector = FaceModel.load(Bundle(pack_bundle(manifest, bundle.read_members()))).detector
    photo = read_photo(orl[5][0])

    def measure_roll(degrees):
        rotated = cv2.warpAffine(photo, cv2.getRotationMatrix2D((46, 56), -degrees, 1), (92, 112))
        left, right = detect_central_face(detector, rotated)[1].landmarks[:2] @ (1, 1j)
        return np.angle(right - left, deg=True)

    assert measure_roll(4) - measure_roll(-4) == pytest.approx(expected_degrees, abs=3)


def test_landmarks_are_unchanged_if_no_eye_is_found(orl):
    image, face = detect_central_face(CascadeDetector(), read_photo(orl[5][0]))
    corrected = EyeLocator().correct_landmarks(np.zeros_like(image), face)
    assert corrected.landmarks == pytest.approx(face.landmarks, abs=1e-3)


def test_gradient_planes_change_less_with_side_lighting_than_with_identity(orl):
    face, other_face = (read_photo(orl[person][0])[:, :, 0] for person in (5, 10))
    side_lit = (face * np.linspace(0.25, 1, face.shape[1])).astype(np.uint8)
    planes, side_lit_planes, other_planes = (
        compute_gradient_planes(grey, 8) for grey in (face, side_lit, other_face)
    )
    assert np.linalg.norm(planes - side_lit_planes) < 0.5 * np.linalg.norm(planes - other_planes)
