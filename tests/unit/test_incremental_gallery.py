import dataclasses
from unittest.mock import Mock, patch

import numpy as np
import pytest

from broker.reasons import Reason
from cloud_matcher.access.policy import Cardholder
from cloud_matcher.cache import change_signal, gallery_update
from cloud_matcher.cache.change_signal import ChangeLog
from cloud_matcher.cache.face_matcher import FaceMatcher
from cloud_matcher.cache.gallery_update import update_face_matcher
from cloud_matcher.recognition import cosine_index
from cloud_matcher.recognition.calibration import MatchThreshold
from cloud_matcher.recognition.gallery import Gallery
from cloud_matcher.recognition.linear_algebra import normalise_vectors, to_float32
from cloud_matcher.recognition.pipelines import SFACE, Pipeline

STRANGER_RATE = 0.001


@pytest.fixture(autouse=True)
def use_small_blocks(monkeypatch):
    monkeypatch.setattr(cosine_index, "BLOCK_SIZE", 16)
    monkeypatch.setattr(gallery_update, "BLOCK_SIZE", 16)


def fit_exhaustive_gallery(templates):
    """Return a gallery that computes every score, for search and for calibration."""
    with patch.object(Pipeline, "is_incremental", new=False):
        return Gallery.fit(SFACE, templates, STRANGER_RATE)


def assert_same_decisions(gallery, exhaustive, attempts):
    """Compare both galleries at the threshold of `gallery`, and return the reasons."""
    exhaustive = dataclasses.replace(exhaustive, calibration=gallery.calibration)
    results, expected = gallery.identify_faces(attempts), exhaustive.identify_faces(attempts)
    for result, expected_result in zip(results, expected, strict=True):
        assert vars(result) == pytest.approx(vars(expected_result), abs=1e-5)
    return {result.reason for result in results}


@pytest.mark.parametrize("frame_count", [1, 2, 3, 5])
@pytest.mark.parametrize("frame_noise", [0, 0.3, 2])
@pytest.mark.parametrize("dimensions", [4, 128])
@pytest.mark.parametrize("max_exact_rows", [0, 16])
def test_search_matches_exhaustive_search(
    monkeypatch, frame_count, frame_noise, dimensions, max_exact_rows
):
    monkeypatch.setattr(cosine_index, "_MAX_EXACT_ROWS", max_exact_rows)
    rng = np.random.default_rng(0)
    # Groups of look-alikes, whose scores differ by about the int8 rounding error or the margin.
    groups = rng.standard_normal((10, 1, dimensions))
    noise = rng.choice([0.02, 0.3, 1], (100, 1, 1)) * rng.standard_normal((100, 1, dimensions))
    faces = to_float32(groups.repeat(10, axis=0) + noise)
    templates = {str(index): [face] for index, face in enumerate(faces)}
    attempts = np.concatenate([faces, rng.standard_normal(faces.shape)])
    attempts = attempts + frame_noise * rng.standard_normal((200, frame_count, dimensions))
    gallery, exhaustive = (
        Gallery.fit(SFACE, templates, STRANGER_RATE),
        fit_exhaustive_gallery(templates),
    )
    reasons = set()
    for threshold in (0.2, 0.6, 0.99):
        calibrated = dataclasses.replace(gallery, calibration=MatchThreshold(threshold, 0.09))
        reasons |= assert_same_decisions(calibrated, exhaustive, to_float32(attempts))
    assert reasons == {Reason.RECOGNISED, Reason.AMBIGUOUS, Reason.UNKNOWN}


def test_shortlist_is_small_for_unrelated_frames(monkeypatch):
    monkeypatch.setattr(cosine_index, "_MAX_EXACT_ROWS", 2)
    rng = np.random.default_rng(0)
    faces = to_float32(rng.standard_normal((320, 1, 128)))
    gallery = Gallery.fit(SFACE, {str(row): [face] for row, face in enumerate(faces)}, 0.001)
    attempts = to_float32(rng.standard_normal((10, 3, 128)))
    shortlists = gallery.index.find_shortlists(attempts, gallery.calibration)
    assert np.mean([len(shortlist.people) for shortlist in shortlists]) < len(faces) / 5


def test_extreme_vectors_do_not_saturate_int8_products():
    signs = np.random.default_rng(0).choice([-1, 1], (40, 1, 128))
    faces = to_float32([np.ones((1, 128)), -np.ones((1, 128)), *signs])
    templates = {str(index): [face] for index, face in enumerate(faces)}
    gallery = Gallery.fit(SFACE, templates, STRANGER_RATE)
    block = gallery.index.blocks[-1]
    queries = cosine_index.QuantisedQueries.from_vectors(normalise_vectors(faces[:, 0]))
    estimates = block.estimate_scores(queries) * queries.scales[:, None] * block.scale
    assert estimates == pytest.approx(
        normalise_vectors(faces[:, 0]) @ block.entries.templates.T, abs=1e-5
    )
    assert estimates.max() == pytest.approx(1)
    # The mean of opposite frames is zero.
    assert gallery.identify_face(faces[:2, 0]).reason == Reason.UNKNOWN


class RandomSite:
    """Enrols, re-enrols and removes similar people at random. A tenth of photos are unusable."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.faces = to_float32(0.6 + self.rng.standard_normal((60, 1, 128)))
        self.cardholders, self.templates = {}, {}

    def change_person(self, index):
        photo_ids = tuple(self.rng.bytes(8).hex() for _ in range(self.rng.integers(4)))
        for photo_id in photo_ids:
            if self.rng.random() > 0.1:
                views = self.faces[index] + 0.5 * self.rng.standard_normal((2, 128))
                self.templates[photo_id] = views.astype(np.float16)
        self.cardholders[str(index)] = Cardholder(str(index), photos=photo_ids)
        if self.rng.random() < 0.2:
            del self.cardholders[str(index)]
        return str(index)

    def load_templates(self, photos):
        return {photo: self.templates[photo.id] for photo in photos if photo.id in self.templates}

    def update_matcher(self, face_matcher=None, person_ids=None):
        gallery = Gallery.fit(SFACE, {}, STRANGER_RATE)
        face_matcher = face_matcher or FaceMatcher(Mock(), 128, gallery, self.cardholders, {}, "1")
        return update_face_matcher(face_matcher, person_ids, self.load_templates, STRANGER_RATE)


@pytest.mark.parametrize("seed", range(4))
def test_any_sequence_of_changes_equals_fresh_fit(seed):
    site = RandomSite(seed)
    attempts = to_float32(site.faces + 0.5 * site.rng.standard_normal((60, 3, 128)))
    updated, results, reasons = site.update_matcher(), None, set()
    for change_count in site.rng.choice([1, 2, 40], 12):
        changed_ids = set(map(site.change_person, site.rng.integers(60, size=change_count)))
        previous = updated
        updated = site.update_matcher(previous, changed_ids if site.rng.random() < 0.8 else None)
        # A thread that still holds the previous gallery is unaffected.
        assert results is None or previous.gallery.identify_faces(attempts) == results

        fresh, results = site.update_matcher(), updated.gallery.identify_faces(attempts)
        assert results == fresh.gallery.identify_faces(attempts)
        assert updated.generation == fresh.generation
        assert (updated.generation == previous.generation) == (
            updated.fitted_photos == previous.fitted_photos
        )
        usable_photos = {
            person: usable
            for person, cardholder in site.cardholders.items()
            if (usable := tuple(filter(site.templates.__contains__, cardholder.photos)))
        }
        assert updated.fitted_photos == usable_photos
        exhaustive = fit_exhaustive_gallery(
            {person: list(map(site.templates.get, ids)) for person, ids in usable_photos.items()}
        )
        assert sorted(updated.gallery.people) == sorted(exhaustive.people)
        reasons |= assert_same_decisions(updated.gallery, exhaustive, attempts)
        for person in usable_photos:
            template = updated.gallery.get_template(person)
            assert np.array_equal(template, exhaustive.get_template(person))
        if exhaustive.calibration:
            expected = vars(exhaustive.calibration)
            # An int8 probe's score is off by about 0.002, which few scores do not average out.
            tolerance = 0.002 if len(usable_photos) >= 10 else 0.005
            assert vars(updated.gallery.calibration) == pytest.approx(expected, abs=tolerance)
    assert {Reason.RECOGNISED, Reason.UNKNOWN} <= reasons


def test_change_log_returns_keys_since_version_or_none_if_unknown(monkeypatch):
    monkeypatch.setattr(change_signal, "_MAX_LOGGED_CHANGES", 2)
    log = ChangeLog()
    for key in "abc":
        log.notify({key})
    assert list(map(log.find_changed_keys, [None, 1, 2, 3, 4])) == [
        None,
        None,
        {"b", "c"},
        {"c"},
        set(),
    ]
    log.notify()
    log.notify({"d"})
    assert list(map(log.find_changed_keys, [4, 5])) == [None, {"d"}]
