"""Calibration of a classifier that is trained on the site's own photos."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cloud_matcher.recognition.calibration import MatchThreshold, TrainingSet, compute_target_fmr
from model_registry.extractors.wavelets import SMOOTH_BASIS_SIZE
from model_registry.vision.face import Floats

if TYPE_CHECKING:
    from cloud_matcher.recognition.classifiers.base import Classifier

_MIN_FOLDS = 5
_MAX_LEFT_OUT = 50
_TARGET_IMPOSTOR_PHOTOS = 400
_TAIL_FRACTION = 0.05


class BasisLayout(NamedTuple):
    """Where a vector holds projections on PCA bases that were fitted on the site's photos."""

    start: int
    """The index of the first such value. They continue to the end of the vector."""

    band_count: int


class TailShape(NamedTuple):
    """An exponential tail of impostor scores, in standard deviations."""

    start: float
    """The distance from the mean to the top `_TAIL_FRACTION` of scores."""

    decay: float
    """The mean excess of those scores over `start`."""

    pair_count: int
    """The number of a site's pairs of people that weigh as much as this shape."""


# Measured on ORL, the Face Research Lab London Set and LFW; see docs/accuracy.md.
KDA_TAIL = TailShape(start=1.7, decay=0.5, pair_count=2_000)
WAVELET_TAIL = KDA_TAIL._replace(decay=0.43)


@dataclass(frozen=True)
class LeavePeopleOutCalibrator:
    """Refits the classifier without some people, who act as impostors.

    Their scores have a heavier tail than a normal distribution, so it is fitted as an exponential.
    A small site has enough pairs of people for a mean and a deviation but not for a tail, so its
    own tail is averaged with `prior_tail`.
    """

    basis: BasisLayout | None = None
    prior_tail: TailShape = KDA_TAIL
    """The default is the heavier tail, for scores whose tail was never measured."""

    def __call__(
        self, classifier: Classifier, training_set: TrainingSet, stranger_rate: float
    ) -> MatchThreshold:
        if self.basis and training_set.vectors.shape[1] == SMOOTH_BASIS_SIZE:
            # Only a smooth basis has this size. Its span does not depend on who is enrolled, so
            # folds need not refit it, and its scores have the default tail.
            return LeavePeopleOutCalibrator()(classifier, training_set, stranger_rate)
        scores, pair_count = self._collect_scores(classifier, training_set)
        # Scores are about the cotangent of an angle. Fisher's z, which is their arcsinh, has a
        # tail whose shape does not depend on the number of dimensions.
        z_scores = np.arcsinh(scores)
        start = np.quantile(z_scores, 1 - _TAIL_FRACTION)
        excess = z_scores[z_scores >= start] - start
        # Add one standard error, so that a small sample raises the threshold.
        decay = excess.mean() * (1 + 1 / np.sqrt(len(excess)))
        target_fmr = compute_target_fmr(stranger_rate, training_set.person_count)
        decay_count = np.log(_TAIL_FRACTION / target_fmr)
        prior = self.prior_tail
        estimates = (
            start + decay * decay_count,
            z_scores.mean() + z_scores.std() * (prior.start + prior.decay * decay_count),
        )
        threshold = np.sinh(np.average(estimates, weights=(pair_count, prior.pair_count)))
        return MatchThreshold(float(threshold), float(scores.std()))

    def _collect_scores(
        self, classifier: Classifier, training_set: TrainingSet
    ) -> tuple[Floats, int]:
        """Return impostor scores, and the number of pairs of people that they compare."""
        labels = training_set.labels
        # A large site leaves out a smaller fraction, so that each refit is close to the real one.
        fold_count = max(_MIN_FOLDS, training_set.person_count // _MAX_LEFT_OUT)
        score_rows: list[Floats] = []
        pair_count = 0
        for fold in range(fold_count):
            left_out = labels % fold_count == fold
            vectors = training_set.vectors
            if self.basis:
                vectors = _refit_basis(vectors, ~left_out, self.basis)
            refitted = type(classifier)(**classifier.get_params())
            refitted.fit(vectors[~left_out], labels[~left_out])
            scores = refitted.compute_similarity(vectors[left_out & training_set.is_original])
            score_rows += list(scores)
            pair_count += len(np.unique(labels[left_out])) * scores.shape[1]
            if len(score_rows) >= _TARGET_IMPOSTOR_PHOTOS:
                break
        return np.concatenate(score_rows), pair_count


def _refit_basis(vectors: Floats, is_retained: NDArray[np.bool_], layout: BasisLayout) -> Floats:
    """Project `vectors` on the retained rows' principal axes, of which it keeps their fraction.

    A real impostor loses whatever lies outside the enrolled people's basis. Left-out people are
    inside it, so without this their scores would spread far less widely at a small site.
    """
    projected = vectors.copy()
    for band in np.split(projected[:, layout.start :], layout.band_count, axis=1):
        # Columns of zeros are padding.
        count = int(band.any(axis=0).sum() * is_retained.mean())
        mean = band[is_retained].mean(axis=0, dtype=np.float64)
        retained = band[is_retained] - mean
        axes = np.linalg.eigh(retained.T @ retained)[1][:, ::-1][:, : max(count, 1)]
        band[:] = mean + (band - mean) @ axes @ axes.T
    return projected
