from dataclasses import replace

import numpy as np
import pytest

from cloud_matcher.recognition.calibration import ATTEMPTS_PER_VISIT
from cloud_matcher.recognition.gallery import Gallery
from cloud_matcher.recognition.leave_people_out import KDA_TAIL
from cloud_matcher.recognition.pipelines import get_pipeline
from cloud_matcher.training.basis import fit_basis, fit_smooth_basis
from model_registry.extractors.wavelets import LOW_BAND_SHAPE

PHOTO_COUNT = 6
TARGET_FPIR = 0.01


def generate_bands(person_count, photo_count, band_count, seed, size=200):
    """Return people x photos x bands x coefficients, with a decaying spectrum as faces have."""
    rng = np.random.default_rng(seed)
    identities = rng.normal(size=(person_count, 1, band_count, size))
    noise = rng.normal(size=(person_count, photo_count, band_count, size))
    return ((identities + 0.5 * noise) * np.arange(1, size + 1) ** -0.3).astype(np.float32)


def fit_gallery(pipeline, person_count, band_count=1):
    """Return the gallery, and the basis that was fitted on its people."""
    bands = generate_bands(person_count, PHOTO_COUNT, band_count, seed=0)
    basis = fit_basis(np.concatenate(bands))
    templates = {index: basis.project(photos)[:, None] for index, photos in enumerate(bands)}
    return Gallery.fit(pipeline, templates, TARGET_FPIR), basis


def replace_calibrator(pipeline, **changes):
    return replace(pipeline, calibrator=replace(pipeline.calibrator, **changes))


@pytest.mark.parametrize("person_count", [10, 30])
@pytest.mark.parametrize(("extractor", "band_count"), [("wavelet-pca", 1), ("haar-pca", 4)])
def test_target_fpir_holds_for_impostors_outside_the_basis(extractor, band_count, person_count):
    gallery, basis = fit_gallery(get_pipeline(f"{extractor}+cosine"), person_count, band_count)
    impostors = basis.project(generate_bands(3000, 1, band_count, seed=1)[:, 0])
    scores = gallery.compute_similarity(impostors)
    assert scores.std() < 1.15 * gallery.calibration.deviation
    fpir = (scores.max(axis=1) >= gallery.calibration.threshold).mean() * ATTEMPTS_PER_VISIT
    assert fpir <= TARGET_FPIR


def test_smooth_basis_admits_new_photos_of_ten_people_and_holds_target_fpir():
    size = np.prod(LOW_BAND_SHAPE)
    bands = generate_bands(10, PHOTO_COUNT + 1, 1, seed=0, size=size)
    basis = fit_smooth_basis(np.concatenate(bands[:, 1:]))
    templates = {index: basis.project(photos[1:])[:, None] for index, photos in enumerate(bands)}
    gallery = Gallery.fit(get_pipeline("wavelet-pca+cosine"), templates, TARGET_FPIR)
    results = gallery.identify_faces(basis.project(bands[:, 0])[:, None])
    assert [result.person for result in results] == list(templates)

    impostors = generate_bands(1000, 1, 1, seed=1, size=size)[:, 0]
    scores = gallery.compute_similarity(basis.project(impostors))
    fpir = (scores.max(axis=1) >= gallery.calibration.threshold).mean() * ATTEMPTS_PER_VISIT
    assert fpir <= TARGET_FPIR

    # The calibrator skips the refit only because other people's basis has the same span.
    axes, other_axes = basis.axes[0], fit_smooth_basis(impostors[:60]).axes[0]
    np.testing.assert_allclose(np.linalg.norm(axes.T @ other_axes, axis=0), 1, atol=1e-3)


def test_prior_tail_loses_weight_as_the_gallery_grows():
    pipeline = get_pipeline("wavelet-pca+cosine")
    heavier = replace_calibrator(pipeline, prior_tail=KDA_TAIL._replace(decay=0.9))
    small, large = (
        fit_gallery(heavier, count)[0].calibration.threshold
        / fit_gallery(pipeline, count)[0].calibration.threshold
        for count in (10, 150)
    )
    assert small > 1.5
    assert 1 < large < 1.25


def test_hyperparameters_include_the_calibrator():
    pipeline = get_pipeline("gabor-2dkda")
    changed = replace_calibrator(pipeline, prior_tail=KDA_TAIL._replace(decay=0.9))
    assert repr(changed.hyperparameters) != repr(pipeline.hyperparameters)
