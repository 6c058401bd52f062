"""The largest singular values of each block of the face."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from model_registry.extractors.base import GreyExtractor, normalise_lighting, resize_grey
from model_registry.extractors.gradients import compute_gradient_planes
from model_registry.vision.face import Floats, Image

_WIDTH, _HEIGHT = 80, 96
_VALUES_PER_PLANE = 2


class BlockSvd(GreyExtractor):
    """One row per block. `grid` is the number of block rows and block columns.

    Singular values do not change when a block is flipped, so those of pixels lose the direction
    of its edges. The tuned variant takes two from each gradient plane instead.
    """

    def __init__(
        self, grid: tuple[int, int] = (8, 4), values: int = 10, *, tuned: bool = True
    ) -> None:
        self._grid = grid
        self._tuned = tuned
        self.shape = (grid[0] * grid[1], min(values, _HEIGHT // grid[0], _WIDTH // grid[1]))

    def extract_grey_features(self, grey: Image) -> Floats:
        if not self._tuned:
            return self._compute_pixel_values(resize_grey(grey, _WIDTH, _HEIGHT))
        planes = compute_gradient_planes(grey, self.shape[1] // _VALUES_PER_PLANE)
        values = np.linalg.svd(self._split_overlapping(planes), compute_uv=False)
        return np.asarray(values[..., :_VALUES_PER_PLANE].ravel(), dtype=np.float32)

    def _compute_pixel_values(self, face: Floats) -> Floats:
        row_count, column_count = self._grid
        blocks = face.reshape(row_count, _HEIGHT // row_count, column_count, -1).swapaxes(1, 2)
        values = np.linalg.svd(blocks, compute_uv=False)[..., : self.shape[1]]
        return np.asarray(values.ravel(), dtype=np.float32)

    def _split_overlapping(self, planes: Floats) -> Floats:
        """Return tapered, half-overlapping blocks, whose values change smoothly with a shift."""
        height, width = np.floor_divide(planes.shape[1:], self._grid)
        padded = np.pad(planes, ((0, 0), (height // 2,) * 2, (width // 2,) * 2))
        blocks = sliding_window_view(padded, (2 * height, 2 * width), axis=(1, 2))
        taper = np.outer(np.hanning(2 * height + 2)[1:-1], np.hanning(2 * width + 2)[1:-1])
        return np.moveaxis(blocks[:, ::height, ::width], 0, 2) * taper.astype(np.float32)


class BlockSvdV1(BlockSvd):
    """The tuned variant in bundles whose `preprocessing` is 1."""

    def extract_grey_features(self, grey: Image) -> Floats:
        # The offset makes pixels positive, so that the first singular value encodes brightness.
        face = normalise_lighting(resize_grey(grey, _WIDTH, _HEIGHT), sigma=16) + np.float32(3)
        # Without the square root, the first value would make the others quantise to zero.
        return np.sqrt(self._compute_pixel_values(face))
