"""Threshold calibration for a target `stranger_rate` (FPIR per visit) at the site's gallery size.

An impostor is accepted if any attempt scores above the threshold against any person, so the target
is divided by both counts. This union bound holds however correlated the attempts are. No site has
enough photos to observe so rare a score, so each calibrator extrapolates the observed tail.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Protocol

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri, stdtrit

from cloud_matcher.recognition.linear_algebra import Labels
from model_registry.vision.face import Floats

if TYPE_CHECKING:
    from cloud_matcher.recognition.classifiers.base import Classifier

ATTEMPTS_PER_VISIT = 3
_MARGIN_DEVIATIONS = 0.5


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """Every enrolled vector, its class, and whether it is an original or an augmentation."""

    vectors: Floats
    labels: Labels
    is_original: NDArray[np.bool_]

    @property
    def person_count(self) -> int:
        return int(self.labels.max()) + 1


@dataclass(frozen=True, order=True)
class MatchThreshold:
    """Stored as an array in field order, which therefore must not change."""

    threshold: float
    deviation: float
    """The standard deviation of impostor scores."""

    @property
    def margin(self) -> float:
        """The minimum lead of the best score over the runner-up."""
        return _MARGIN_DEVIATIONS * self.deviation


class Calibrator(Protocol):
    def __call__(
        self, classifier: Classifier, training_set: TrainingSet, stranger_rate: float
    ) -> MatchThreshold: ...


@dataclass(frozen=True)
class GaussianCalibrator:
    """For SFace, whose impostor scores are normal with `mean` and `deviation` over many groups.

    That distribution gives the minimum threshold. Scores within one demographic group are higher,
    so a site is assumed to be of one group until the scores between its own people show otherwise.
    """

    mean: float
    deviation: float
    # The highest-scoring group of one origin and sex in half of FairFace; see docs/accuracy.md.
    # Bundles do not store these, so they apply to every model that a site already has.
    group_mean: float = 0.14
    group_deviation: float = 0.113

    # One camera raises the mean further. A higher measured mean is due to relatives, whom strangers
    # do not resemble.
    _MAX_GROUP_MEAN = 0.2
    # Some people attract higher scores than their group, which a few others do not average out.
    _MIN_GROUP_PEOPLE = 5
    # The weight of the group's threshold, as a number of measured pairs of people.
    _GROUP_PAIR_COUNT = 45
    _MIN_ASSUMED_PEOPLE = 100
    _MIN_PEOPLE_FOR_DEVIATION = 10
    _MAX_SCORES = 2_000_000

    def __call__(
        self, classifier: Classifier, training_set: TrainingSet, stranger_rate: float
    ) -> MatchThreshold:
        measure_moments = partial(self._sample_moments, classifier, training_set)
        return self.compute_threshold(training_set.person_count, measure_moments, stranger_rate)

    def compute_threshold(
        self,
        person_count: int,
        measure_moments: Callable[[], tuple[float, float]],
        stranger_rate: float,
    ) -> MatchThreshold:
        """`measure_moments` returns the mean and deviation of the site's own impostor scores."""

        def compute_quantile(min_people: int) -> float:
            return -float(ndtri(compute_target_fmr(stranger_rate, max(person_count, min_people))))

        minimum = MatchThreshold(
            self.mean + compute_quantile(self._MIN_ASSUMED_PEOPLE) * self.deviation, self.deviation
        )
        mean, deviation = measure_moments() if person_count > 1 else (self.mean, self.deviation)
        group_mean = max(self.group_mean, min(mean, self._MAX_GROUP_MEAN))
        group_quantile = compute_quantile(self._MIN_GROUP_PEOPLE)
        group_threshold = group_mean + group_quantile * self.group_deviation
        if person_count < self._MIN_PEOPLE_FOR_DEVIATION:
            return max(minimum, MatchThreshold(group_threshold, self.group_deviation))

        pair_count = person_count * (person_count - 1) / 2
        # Student's quantile allows for few pairs. Pairs that share a person are correlated, so one
        # standard error is added for few people.
        quantile = -stdtrit(pair_count, compute_target_fmr(stranger_rate, person_count))
        threshold = float(mean + (quantile + person_count**-0.5) * deviation)
        group_weight = self._GROUP_PAIR_COUNT / (self._GROUP_PAIR_COUNT + pair_count)
        threshold += group_weight * max(group_threshold - threshold, 0)
        return max(minimum, MatchThreshold(threshold, deviation))

    def _sample_moments(
        self, classifier: Classifier, training_set: TrainingSet
    ) -> tuple[float, float]:
        person_count = training_set.person_count
        rows = np.flatnonzero(training_set.is_original)
        rows = np.random.default_rng(0).permutation(rows)[: self._MAX_SCORES // person_count]
        scores = classifier.compute_similarity(training_set.vectors[rows])
        impostor_scores = scores[training_set.labels[rows, None] != np.arange(person_count)]
        return float(impostor_scores.mean()), float(impostor_scores.std())


def compute_target_fmr(stranger_rate: float, person_count: int) -> float:
    """Return the false match rate per comparison that meets `stranger_rate` per visit."""
    return stranger_rate / (ATTEMPTS_PER_VISIT * person_count)
