"""The gallery: open-set identification against the enrolled people."""

from __future__ import annotations

import io
from collections.abc import Mapping, Sequence
from dataclasses import astuple, dataclass, field, replace
from typing import TYPE_CHECKING, Self, cast

import numpy as np

from broker.reasons import Reason
from cloud_matcher.recognition.calibration import GaussianCalibrator, MatchThreshold, TrainingSet
from cloud_matcher.recognition.cosine_index import CosineIndex
from cloud_matcher.recognition.pipelines import Pipeline
from cloud_matcher.recognition.stored_arrays import export_classifiers, load_classifiers
from model_registry.scoring import BestMatch, compute_median_scores, find_best_matches
from model_registry.vision.face import Floats, Template

if TYPE_CHECKING:
    from cloud_matcher.recognition.classifiers.base import Classifier

Templates = Mapping[str, Sequence[Template]]
"""One template per photo, by person id."""


@dataclass(frozen=True)
class MatchResult:
    reason: Reason
    person: str | None = None
    """Set only for a recognised face. A rejection never reveals the nearest person."""

    score: float | None = None
    threshold: float | None = None


@dataclass(frozen=True)
class Gallery:
    """A pipeline's classifiers, fitted on the enrolled people and calibrated."""

    pipeline: Pipeline
    people: Sequence[str]
    classifiers: Sequence[Classifier] = ()
    """The open-set classifier, then the closed-set classifier if there is one."""

    calibration: MatchThreshold | None = None
    """None if the pipeline cannot meet the `stranger_rate` at this gallery size."""

    @classmethod
    def fit(cls, pipeline: Pipeline, templates: Templates, stranger_rate: float) -> Gallery:
        if pipeline.is_incremental:
            return IncrementalGallery(pipeline, ()).update_people(templates, stranger_rate)
        # Ordered by content, not by random ids, so that the same photos give the same threshold.
        photos = _sort_photos(templates)
        people = sorted(photos, key=lambda person: photos[person][0].tobytes())
        if not pipeline.supports_size(len(people)):
            return cls(pipeline, people)
        training_set = _build_training_set([photos[person] for person in people])
        classifiers = _create_classifiers(pipeline)
        for classifier in classifiers:
            classifier.fit(training_set.vectors, training_set.labels)
        calibration = pipeline.calibrator(classifiers[0], training_set, stranger_rate)
        return cls(pipeline, people, classifiers, calibration)

    @classmethod
    def from_bytes(cls, pipeline: Pipeline, content: bytes) -> Self:
        arrays = dict(np.load(io.BytesIO(content), allow_pickle=False))
        classifiers = _create_classifiers(pipeline)
        load_classifiers(classifiers, arrays)
        calibration = MatchThreshold(*arrays["calibration"].tolist())
        return cls(pipeline, arrays["people"].tolist(), classifiers, calibration)

    def to_bytes(self) -> bytes | None:
        """Serialise as plain arrays in NumPy's .npz format. Return None if nothing was trained."""
        if self.calibration is None or not self.classifiers:
            return None
        arrays = {
            "people": np.array(self.people),
            "calibration": np.array(astuple(self.calibration)),
            **export_classifiers(self.classifiers),
        }
        buffer = io.BytesIO()
        np.savez(buffer, allow_pickle=False, **arrays)
        return buffer.getvalue()

    def __str__(self) -> str:
        if self.calibration is None:
            return f"{len(self.people)} enrolled. {self.pipeline.size_limit_text}"
        return f"{len(self.people)} enrolled, threshold {self.calibration.threshold:.3f}"

    def identify_face(self, frames: Floats) -> MatchResult:
        return self.identify_faces(frames[None])[0]

    def identify_faces(self, attempts: Floats) -> list[MatchResult]:
        """Identify a batch (attempts x frames x dimensions) in one pass over the gallery.

        Reading the gallery dominates the cost, so a batch is cheaper than separate calls.
        """
        if self.calibration is None:
            is_too_small = len(self.people) < self.pipeline.min_people
            reason = Reason.GALLERY_TOO_SMALL if is_too_small else Reason.GALLERY_TOO_LARGE
            return [MatchResult(reason)] * len(attempts)
        return self._match_attempts(attempts, self.calibration)

    def compute_similarity(self, vectors: Floats) -> Floats:
        """Return the open-set scores of `vectors`, as faces x `people`."""
        return self.classifiers[0].compute_similarity(vectors)

    @property
    def has_templates(self) -> bool:
        """Whether it is calibrated, and matches by cosine alone to one vector per person."""
        return self.calibration is not None and not self.pipeline.is_trained

    def get_template(self, person: str) -> Floats:
        """Return the vector of `person`. Requires `has_templates`."""
        template: Floats = self.classifiers[0].templates_[self.people.index(person)]
        return template

    def _match_attempts(self, attempts: Floats, calibration: MatchThreshold) -> list[MatchResult]:
        scores = self.classifiers[0].score_attempts(attempts)
        results = classify_scores(scores, self.people, calibration)
        if self.pipeline.closed_set_classifier:
            return list(map(self._confirm_identity, results, attempts))
        return results

    def _confirm_identity(self, result: MatchResult, frames: Floats) -> MatchResult:
        if result.person is None or self.get_nearest_person(frames) == result.person:
            return result
        return MatchResult(Reason.AMBIGUOUS, None, result.score, result.threshold)

    def get_nearest_person(self, frames: Floats) -> str:
        """Return the closed-set (rank-1) identity of `frames`, ignoring the threshold."""
        return self.people[int(self.classifiers[-1].score_attempts(frames[None]).argmax())]


@dataclass(frozen=True)
class IncrementalGallery(Gallery):
    """A gallery whose `index` takes the place of classifiers, so that a change needs no refit.

    It is immutable: a thread that is reading it never sees part of an update.
    """

    index: CosineIndex = field(default_factory=CosineIndex)

    def update_people(self, templates: Templates, stranger_rate: float) -> Self:
        """Return the gallery with these people's `templates`. An empty list removes a person."""
        index = self.index.remove_people(templates)
        if photos := _sort_photos(templates):
            index = index.add_people(list(photos), _build_training_set(list(photos.values())))
        people, calibration = index.list_people(), None
        if self.pipeline.supports_size(len(people)):
            calibrator = cast("GaussianCalibrator", self.pipeline.calibrator)
            calibration = calibrator.compute_threshold(
                len(people), index.impostor_sums.compute_moments, stranger_rate
            )
        return replace(self, people=people, calibration=calibration, index=index)

    def compute_similarity(self, vectors: Floats) -> Floats:
        return self.index.compute_similarity(vectors)

    def get_template(self, person: str) -> Floats:
        return self.index.get_template(person)

    def get_nearest_person(self, frames: Floats) -> str:
        return self.people[int(compute_median_scores(self.compute_similarity(frames)).argmax())]

    def _match_attempts(self, attempts: Floats, calibration: MatchThreshold) -> list[MatchResult]:
        return [
            classify_scores(scores[None], people, calibration)[0]
            for people, scores in self.index.find_shortlists(attempts, calibration)
        ]


def classify_scores(
    scores: Floats, people: Sequence[str], calibration: MatchThreshold
) -> list[MatchResult]:
    """Apply the threshold and margin of `calibration` to `scores` (attempts x people)."""

    def build_result(match: BestMatch) -> MatchResult:
        if match.meets_threshold and match.meets_margin:
            return MatchResult(
                Reason.RECOGNISED, people[match.person_index], match.score, threshold
            )
        reason = Reason.AMBIGUOUS if match.meets_threshold else Reason.UNKNOWN
        return MatchResult(reason, None, match.score, threshold)

    threshold = calibration.threshold
    return list(map(build_result, find_best_matches(scores, threshold, calibration.margin)))


def _create_classifiers(pipeline: Pipeline) -> list[Classifier]:
    return [
        factory()
        for factory in (pipeline.open_set_classifier, pipeline.closed_set_classifier)
        if factory
    ]


def _sort_photos(templates: Templates) -> dict[str, list[Template]]:
    """Order each person's photos by content, and omit the people who have none."""
    return {
        person: sorted(photos, key=np.ndarray.tobytes)
        for person, photos in templates.items()
        if len(photos)
    }


def _build_training_set(people: Sequence[Sequence[Template]]) -> TrainingSet:
    photos = [photo for person in people for photo in person]
    view_counts = np.array([len(photo) for photo in photos])
    photo_labels = np.repeat(np.arange(len(people)), [len(person) for person in people])
    is_original = np.zeros(view_counts.sum(), dtype=bool)
    is_original[np.cumsum(view_counts) - view_counts] = True
    return TrainingSet(
        np.concatenate(photos, dtype=np.float32), np.repeat(photo_labels, view_counts), is_original
    )
