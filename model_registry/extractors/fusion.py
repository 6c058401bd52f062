"""Gabor, block-SVD and wavelet features in one vector, which is no longer than Gabor's alone."""

import numpy as np

from model_registry.errors import ModelError
from model_registry.extractors.base import Extractor
from model_registry.extractors.gabor import DIRECTIONS, GRID, SCALES
from model_registry.vision.face import Floats, Image

GABOR_ROWS, BLOCK_ROWS = (SCALES - 1) * DIRECTIONS, 32
"""The coarsest Gabor scale is omitted: the wavelet low band covers those frequencies."""

GABOR_SIZE, BLOCK_SIZE, WAVELET_SIZE = GABOR_ROWS * GRID * GRID, BLOCK_ROWS * 10, 128


class Fusion(Extractor):
    """The three parts in that order, each scaled to a peak of 1.

    A vector is quantised relative to its peak, so every part then uses the whole range.
    """

    shape = (1, GABOR_SIZE + BLOCK_SIZE + WAVELET_SIZE)

    def __init__(self, gabor: Extractor, blocks: Extractor, wavelets: Extractor) -> None:
        if wavelets.dimensions > WAVELET_SIZE:
            raise ModelError(
                f"the basis has {wavelets.dimensions} components; the limit is {WAVELET_SIZE}"
            )
        self._gabor, self._blocks, self._wavelets = gabor, blocks, wavelets

    def extract_features(self, aligned: Image) -> Floats:
        parts = (
            self._gabor.extract_features(aligned)[:GABOR_SIZE],
            self._blocks.extract_features(aligned),
            self._wavelets.extract_features(aligned),
        )
        vector = np.concatenate([part / (np.abs(part).max() + 1e-6) for part in parts])
        # A basis that was fitted on few photos has fewer components.
        return np.pad(vector, (0, self.dimensions - len(vector)))

    def build_views(self, aligned: Image) -> list[Image]:
        """Return the face and its mirror image. Gabor's tilted views add nothing here."""
        return self._wavelets.build_views(aligned)
