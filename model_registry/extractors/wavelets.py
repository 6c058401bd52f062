"""Wavelet bands, each projected on a PCA basis that the centre fits."""

from collections.abc import Callable
from typing import NamedTuple

import cv2
import numpy as np

from model_registry.errors import ModelError
from model_registry.extractors.base import GreyExtractor, resize_grey
from model_registry.extractors.gradients import compute_gradient_planes
from model_registry.manifest import Manifest
from model_registry.vision.face import Floats, Image
from model_registry.vision.geometry import ALIGNED_SIDE

BandTransform = Callable[[Image], Floats]
"""Maps a greyscale face to bands x coefficients."""


_LOW_BAND_SIZE, _HAAR_SIZE = (80, 96), (24, 28)
_DIRECTION_COUNT = 8

LOW_BAND_SHAPE = (_DIRECTION_COUNT, 16, 12)
"""The tuned low band's planes, rows and columns, before it is flattened."""

SMOOTH_BASIS_SIZE = 768
"""The components of a basis that spans the lower half of that band's spatial frequencies."""


def compute_low_band(grey: Image, *, tuned: bool = True) -> Floats:
    """Return the low band of a two-level transform (Zhao, Zhang, Gao and Zhang, 2007)."""
    if tuned:
        return _transform_low_band(compute_gradient_planes(grey, _DIRECTION_COUNT))
    return _transform_low_band(resize_grey(grey, *_LOW_BAND_SIZE))


def compute_haar_bands(grey: Image, *, tuned: bool = True) -> Floats:
    """Return LL, LH, HL and HH of one Haar level (Wang, 2014)."""
    if tuned:
        # Reduced to a quarter, because finer detail bands would encode the alignment error.
        planes = compute_gradient_planes(grey, _DIRECTION_COUNT)
        return _transform_haar(np.stack([cv2.pyrDown(cv2.pyrDown(plane)) for plane in planes]))
    return _transform_haar(resize_grey(grey, *_HAAR_SIZE))


def _transform_low_band(planes: Floats) -> Floats:
    import pywt  # noqa: PLC0415  (2 MB that a door on another pipeline does not need)

    low = pywt.wavedec2(planes, "db2", "periodization", level=2)[0]
    return np.asarray(low.reshape(1, -1), dtype=np.float32)


def _transform_haar(planes: Floats) -> Floats:
    import pywt  # noqa: PLC0415

    low, details = pywt.dwt2(planes, "haar")
    return np.asarray([low, *details], dtype=np.float32).reshape(4, -1)


def _remove_exposure(grey: Image, size: tuple[int, int]) -> Floats:
    face = resize_grey(grey, *size)
    # The square root keeps highlights from dominating.
    return np.asarray(np.sqrt(face / (face.mean() + 1)), dtype=np.float32)


class Basis(NamedTuple):
    """A PCA basis for each band. Field names are the names of bundle members."""

    means: Floats
    """Bands x coefficients."""

    axes: Floats
    """Bands x coefficients x components."""

    def project(self, bands: Floats) -> Floats:
        """Project `bands` (faces x bands x coefficients) to one vector per face."""
        components: Floats = (bands - self.means).swapaxes(0, 1) @ self.axes
        return components.swapaxes(0, 1).reshape(len(bands), -1)


class ProjectedBands(GreyExtractor):
    """One row per band. Only projections are sent, because full bands would reveal the image."""

    def __init__(self, transform: BandTransform, basis: Basis) -> None:
        shape = transform(np.zeros((ALIGNED_SIDE, ALIGNED_SIDE), np.uint8)).shape
        if not (basis.means.shape == basis.axes.shape[:-1] == shape and basis.axes.size):
            raise ModelError(f"the basis does not fit {shape[0]} bands of {shape[1]} values")
        self._transform = transform
        self._basis = basis
        self.shape = (len(basis.axes), basis.axes.shape[2])

    def extract_grey_features(self, grey: Image) -> Floats:
        return self._basis.project(self._transform(grey)[None]).ravel()


BAND_TRANSFORMS: dict[str, BandTransform] = {
    "wavelet-pca": compute_low_band,
    "haar-pca": compute_haar_bands,
    "fusion": compute_low_band,
}
_BAND_TRANSFORMS_V1: dict[str, BandTransform] = BAND_TRANSFORMS | {
    "wavelet-pca": lambda grey: _transform_low_band(_remove_exposure(grey, _LOW_BAND_SIZE)),
    "haar-pca": lambda grey: _transform_haar(_remove_exposure(grey, _HAAR_SIZE)),
}


def get_band_transform(manifest: Manifest) -> BandTransform:
    transforms = _BAND_TRANSFORMS_V1 if manifest.preprocessing == 1 else BAND_TRANSFORMS
    return transforms[manifest.extractor]
