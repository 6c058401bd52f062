import dataclasses
import math
from unittest.mock import Mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.special import ndtr, ndtri

from broker.reasons import Reason
from cloud_matcher.errors import CentreError
from cloud_matcher.recognition.calibration import ATTEMPTS_PER_VISIT, MatchThreshold
from cloud_matcher.recognition.gallery import Gallery, classify_scores
from cloud_matcher.recognition.linear_algebra import normalise_vectors
from cloud_matcher.recognition.pipelines import (
    GABOR_2DKDA,
    PIPELINES,
    SFACE,
    SFACE_CALIBRATOR,
    get_pipeline,
)
from cloud_matcher.training.model_card import build_pipeline
from model_registry.model_card import CalibrationSpec, ScoreDistribution
from model_registry.scoring import compute_median_scores

CALIBRATION = MatchThreshold(threshold=0.5, deviation=0.1)


def classify_frames(*frames):
    scores = compute_median_scores(np.array([frames], dtype=np.float32))
    return classify_scores(scores, ["ann", "bob"], CALIBRATION)[0]


def generate_templates(person_count, mean_cosine=0.11, photo_count=2, dimensions=128, seed=0):
    """Return templates by person, with a mean cosine of `mean_cosine` between different people."""
    rng = np.random.default_rng(seed)
    identities = normalise_vectors(rng.normal(size=(person_count, 1, 1, dimensions)))
    faces = np.sqrt(mean_cosine / dimensions) + np.sqrt(1 - mean_cosine) * identities
    noise = normalise_vectors(rng.normal(size=(person_count, photo_count, 1, dimensions)))
    return dict(enumerate(normalise_vectors(faces + 0.3 * noise)))


def fit_threshold(templates, pipeline=SFACE, fpir=0.001):
    return Gallery.fit(pipeline, templates, fpir).calibration.threshold


def test_match_requires_majority_of_frames_above_threshold():
    assert classify_frames([0.6, 0], [0.6, 0], [0.1, 0]).person == "ann"
    assert classify_frames([0.99, 0], [0.4, 0], [0.4, 0]).reason == Reason.UNKNOWN
    assert classify_frames([0.9, 0], [0, 0.9], [0.1, 0.1]).reason == Reason.UNKNOWN


def test_close_runner_up_is_ambiguous():
    assert classify_frames([0.70, 0.68]).reason == Reason.AMBIGUOUS
    assert classify_frames([0.70, 0.60]).person == "ann"


def test_nan_score_is_unknown():
    assert classify_frames([np.nan, 0]).reason == Reason.UNKNOWN


@given(arrays(np.float32, (3, 2), elements=st.floats(-1, 1, width=32)))
def test_person_is_identified_only_if_recognised_in_two_frames(similarity):
    result = classify_frames(*similarity)
    assert (result.person is not None) == (result.reason == Reason.RECOGNISED)
    if result.person:
        assert (similarity[:, ["ann", "bob"].index(result.person)] >= 0.5).sum() >= 2


def compute_sface_threshold(person_count, mean, deviation):
    calibration = SFACE_CALIBRATOR.compute_threshold(person_count, lambda: (mean, deviation), 0.001)
    return calibration.threshold


def test_threshold_rises_with_gallery_size_and_stricter_fpir():
    for person_counts in ((1, 9), (200, 2000, 100_000)):
        by_size = [fit_threshold(generate_templates(count)) for count in person_counts]
        assert by_size == sorted(set(by_size))
    assert fit_threshold(generate_templates(1), fpir=1e-5) > fit_threshold(generate_templates(1))


def test_site_calibration_only_raises_default_threshold():
    default_threshold = 0.111 - ndtri(0.001 / (ATTEMPTS_PER_VISIT * 100)) * 0.087
    assert fit_threshold(generate_templates(50, mean_cosine=0)) == pytest.approx(default_threshold)
    assert fit_threshold(generate_templates(50, mean_cosine=0.4)) > default_threshold + 0.1


@pytest.mark.parametrize("person_count", [1, 2, 9, 10, 15, 40, 100])
@pytest.mark.parametrize(("mean", "deviation"), [(0.137, 0.113), (0.167, 0.102), (0.18, 0.109)])
def test_single_group_site_meets_target_fpir_despite_sampling_error(person_count, mean, deviation):
    rng, rates = np.random.default_rng(0), []
    for _ in range(300):
        scores = rng.normal(mean, deviation, max(math.comb(person_count, 2), 1))
        threshold = compute_sface_threshold(person_count, scores.mean(), scores.std())
        rates.append(ATTEMPTS_PER_VISIT * person_count * ndtr((mean - threshold) / deviation))
    assert np.mean(rates) <= 0.001


def test_group_threshold_loses_weight_as_site_grows():
    thresholds = [compute_sface_threshold(count, 0.111, 0.087) for count in (9, 10, 15, 40)]
    assert thresholds == sorted(set(thresholds), reverse=True)
    assert thresholds[-1] < 0.51


def test_small_site_mean_raises_threshold_up_to_limit():
    default, one_camera, twins = (compute_sface_threshold(2, mean, 0) for mean in (0, 0.19, 0.8))
    assert (one_camera - default, twins - default) == pytest.approx((0.05, 0.06))


def test_stored_bundle_curve_gets_group_threshold():
    manifest = Mock(pipeline="sface", extractor="sface")
    curve = ScoreDistribution(mean=0.111, deviation=0.087)
    pipeline = build_pipeline(manifest, CalibrationSpec(method="known-curve", curve=curve))
    assert fit_threshold(generate_templates(1), pipeline) == pytest.approx(0.572, abs=0.001)


def test_stored_classifier_fingerprint_depends_on_calibrator():
    pipeline = get_pipeline("sface+bp")
    stricter = dataclasses.replace(SFACE_CALIBRATOR, group_mean=0.2)
    changed = dataclasses.replace(pipeline, calibrator=stricter)
    assert repr(changed.hyperparameters) != repr(pipeline.hyperparameters)


@pytest.mark.parametrize("mean_cosine", [0.11, 0.4])
def test_sface_threshold_meets_target_fpir(mean_cosine):
    gallery = Gallery.fit(SFACE, generate_templates(300, mean_cosine), stranger_rate=0.01)
    impostors = np.concatenate(
        list(generate_templates(30_000, mean_cosine, photo_count=1, seed=1).values())
    )[:, 0]
    is_accepted = gallery.compute_similarity(impostors).max(axis=1) >= gallery.calibration.threshold
    assert is_accepted.mean() * ATTEMPTS_PER_VISIT <= 0.01


@pytest.mark.parametrize(
    ("pipeline", "person_count", "reason"),
    [
        (SFACE, 0, Reason.GALLERY_TOO_SMALL),
        (GABOR_2DKDA, 9, Reason.GALLERY_TOO_SMALL),
        (dataclasses.replace(SFACE, max_people=5), 6, Reason.GALLERY_TOO_LARGE),
    ],
)
def test_gallery_outside_calibrated_size_matches_nobody(pipeline, person_count, reason):
    gallery = Gallery.fit(pipeline, generate_templates(person_count) if person_count else {}, 0.001)
    assert gallery.identify_face(generate_templates(1)[0][0]).reason == reason
    assert f"{pipeline.min_people} to" in str(gallery)


@pytest.mark.parametrize("person_count", [10, 100, 1000])
def test_leave_out_calibration_meets_target_fpir_at_every_size(person_count):
    pipeline = get_pipeline("wavelet-pca+cosine")
    gallery = Gallery.fit(
        pipeline, generate_templates(person_count, 0.4, dimensions=64), stranger_rate=0.01
    )
    impostors = np.concatenate(list(generate_templates(20_000, 0.4, 1, 64, seed=1).values()))[:, 0]
    scores = gallery.compute_similarity(impostors)
    assert (scores.max(axis=1) >= gallery.calibration.threshold).mean() * ATTEMPTS_PER_VISIT <= 0.01


def test_classifier_disagreement_is_ambiguous():
    templates = generate_templates(10)
    gallery, face = Gallery.fit(get_pipeline("sface+bp"), templates, 0.001), templates[3][0]
    assert gallery.identify_face(face).person == 3
    closed_set_classifier = Mock(
        **{"score_attempts.return_value": np.eye(10)[[gallery.people.index(4)]]}
    )
    disagreeing_gallery = dataclasses.replace(
        gallery, classifiers=[gallery.classifiers[0], closed_set_classifier]
    )
    assert disagreeing_gallery.identify_face(face).reason == Reason.AMBIGUOUS


EXTRACTOR_DIMENSIONS = {
    "sface": 128,
    "gabor": 2560,
    "wavelet-pca": 128,
    "block-svd": 320,
    "haar-pca": 256,
}


@pytest.mark.parametrize("classifier", ["cosine", "2dkda", "bp", "rbf", "lle-svm"])
@pytest.mark.parametrize("extractor", EXTRACTOR_DIMENSIONS)
def test_compatible_extractor_and_classifier_fit_and_round_trip(extractor, classifier):
    if classifier == "lle-svm" and extractor in ("gabor", "block-svd"):
        with pytest.raises(CentreError, match="up to 4 bands"):
            get_pipeline(f"{extractor}+{classifier}")
        return
    pipeline = get_pipeline(f"{extractor}+{classifier}")
    photos = generate_templates(12, photo_count=4, dimensions=EXTRACTOR_DIMENSIONS[extractor])
    gallery = Gallery.fit(
        pipeline, {f"p{n}": person_photos[:3] for n, person_photos in photos.items()}, 0.001
    )
    # An incremental gallery has no trained classifier to store.
    restored = (
        gallery if pipeline.is_incremental else Gallery.from_bytes(pipeline, gallery.to_bytes())
    )
    assert [restored.get_nearest_person(person_photos[3]) for person_photos in photos.values()] == [
        f"p{n}" for n in photos
    ]
    assert restored.identify_face(photos[0][3]) == gallery.identify_face(photos[0][3])


def test_threshold_is_independent_of_ids_and_order():
    templates, pipeline = generate_templates(12, photo_count=3), PIPELINES["wavelet-pca-bp"]
    renamed = {-person: photos[::-1] for person, photos in templates.items()}
    assert fit_threshold(templates, pipeline) == fit_threshold(renamed, pipeline)


def test_get_pipeline_with_unknown_name_lists_valid_names():
    with pytest.raises(CentreError, match=", ".join(PIPELINES)):
        get_pipeline("arcface")
