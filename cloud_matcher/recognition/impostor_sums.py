"""The distribution of scores between different enrolled people, without computing those scores."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from cloud_matcher.recognition.template_block import Entries

PROBE_SCALE = 127
_TEMPLATE_SCALE = 2**11

Sum = NDArray[np.float64] | float


class ImpostorSums(NamedTuple):
    """Sums over people, from which the moments of all photos x people scores follow.

    Every term is an integer, so the sums are exact. They depend on who is enrolled, and not on the
    order of the enrolments and removals.
    """

    person_count: int = 0
    probe_count: int = 0
    probes: Sum = 0.0
    templates: Sum = 0.0
    probe_outer_products: Sum = 0.0
    template_outer_products: Sum = 0.0
    genuine_scores: int = 0
    genuine_squares: int = 0

    @classmethod
    def from_entries(cls, entries: Entries) -> Self:
        probes = entries.probes.astype(np.float64)
        templates = np.rint(entries.templates * _TEMPLATE_SCALE).astype(np.float64)
        genuine = np.vecdot(probes, np.repeat(templates, entries.photo_counts, axis=0))
        return cls(
            len(templates),
            len(probes),
            probes.sum(axis=0),
            templates.sum(axis=0),
            probes.T @ probes,
            templates.T @ templates,
            int(genuine.sum()),
            int(np.square(genuine.astype(np.int64)).sum()),
        )

    def add_entries(self, entries: Entries, sign: int = 1) -> Self:
        """Return the sums with `entries`, or without them if `sign` is -1."""
        pairs: Iterable[tuple[Any, Any]] = zip(self, self.from_entries(entries), strict=True)
        return type(self)(*(total + sign * term for total, term in pairs))

    def compute_moments(self) -> tuple[float, float]:
        """Return the mean and standard deviation of the scores. Requires two people or more."""
        score_count = self.probe_count * (self.person_count - 1)
        mean = (np.sum(self.probes * self.templates) - self.genuine_scores) / score_count
        squares = np.sum(self.probe_outer_products * self.template_outer_products)
        variance = (squares - self.genuine_squares) / score_count - mean**2
        scale = PROBE_SCALE * _TEMPLATE_SCALE
        return float(mean) / scale, math.sqrt(max(variance, 0)) / scale
