"""Score-level fusion of the 2DKDA, RBF and BP classifiers, each on its own paper's features."""

from collections.abc import Iterator, Mapping
from typing import Self

import numpy as np

from cloud_matcher.recognition.classifiers.base import Classifier
from cloud_matcher.recognition.classifiers.bp import BpClassifier
from cloud_matcher.recognition.classifiers.cosine import WhitenedCosineClassifier
from cloud_matcher.recognition.classifiers.kda import KdaClassifier
from cloud_matcher.recognition.classifiers.rbf import RbfClassifier
from cloud_matcher.recognition.linear_algebra import Labels, normalise_vectors, to_float32
from cloud_matcher.recognition.stored_arrays import export_classifiers, load_classifiers
from model_registry.extractors.fusion import BLOCK_ROWS, BLOCK_SIZE, GABOR_ROWS, GABOR_SIZE
from model_registry.vision.face import Floats

Part = tuple[int, int | None, int]
"""A part's start and stop indices in the vector, and its number of rows as a matrix."""

# Chosen on half of the people in ORL, the Face Research Lab London Set and LFW; see
# docs/accuracy.md. RBF and BP weigh least, because they score some person highly for any face.
_WEIGHTS = (1.0, 0.25, 0.02, 0.07, 0.02)


class FusionClassifier(Classifier):
    """The weighted sum of five classifiers' scores, which is calibrated like any single score.

    2DKDA scores the `gabor` part, 2DKDA and RBF the `blocks`, and whitened cosine and BP the
    `wavelets`. Each part is normalised first, because a door sends it at an arbitrary scale.
    """

    def __init__(
        self,
        gabor: Part = (0, GABOR_SIZE, GABOR_ROWS),
        blocks: Part = (GABOR_SIZE, GABOR_SIZE + BLOCK_SIZE, BLOCK_ROWS),
        wavelets: Part = (GABOR_SIZE + BLOCK_SIZE, None, 1),
        bp_steps: int = 200,
    ) -> None:
        self.gabor = gabor
        self.blocks = blocks
        self.wavelets = wavelets
        self.bp_steps = bp_steps

    def _fit_encoded(self, vectors: Floats, labels: Labels) -> None:
        self._members = self._create_members()
        for member, part in self._split_vectors(vectors):
            member.fit(part, labels)

    def compute_similarity(self, vectors: Floats) -> Floats:
        scores = [member.compute_similarity(part) for member, part in self._split_vectors(vectors)]
        return to_float32(np.tensordot(_WEIGHTS, scores, axes=1))

    def export_arrays(self) -> dict[str, np.ndarray]:
        members = [member for member, _ in self._members]
        return super().export_arrays() | export_classifiers(members)

    def load_arrays(self, arrays: Mapping[str, np.ndarray]) -> Self:
        self._members = self._create_members()
        load_classifiers([member for member, _ in self._members], arrays)
        return super().load_arrays({name: arrays[name] for name in arrays if "/" not in name})

    def _create_members(self) -> list[tuple[Classifier, Part]]:
        """Return each classifier with its part, in the order of `_WEIGHTS`."""
        return [
            (KdaClassifier(self.gabor[2]), self.gabor),
            (KdaClassifier(self.blocks[2]), self.blocks),
            (RbfClassifier(self.blocks[2]), self.blocks),
            (WhitenedCosineClassifier(), self.wavelets),
            (BpClassifier(steps=self.bp_steps), self.wavelets),
        ]

    def _split_vectors(self, vectors: Floats) -> Iterator[tuple[Classifier, Floats]]:
        for member, (start, stop, _) in self._members:
            yield member, normalise_vectors(vectors[:, start:stop])
