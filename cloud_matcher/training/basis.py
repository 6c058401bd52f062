"""Fitting the PCA basis on which a door projects its wavelet bands."""

import numpy as np
from scipy import fft

from cloud_matcher.recognition.linear_algebra import EPSILON, to_float32
from model_registry.extractors.wavelets import LOW_BAND_SHAPE, SMOOTH_BASIS_SIZE, Basis
from model_registry.vision.face import Floats

_COMPONENTS_BY_BANDS = {1: 128, 4: 64}


def fit_basis(bands: Floats, components: int | None = None, variance: float = 1.0) -> Basis:
    """Fit a PCA basis for each band of `bands` (faces x bands x coefficients).

    Keep the fewest components that explain `variance` of the first band, up to `components`.
    """
    means = bands.mean(axis=0)
    _, singular_values, axes = np.linalg.svd((bands - means).swapaxes(0, 1), full_matrices=False)
    energies = np.square(singular_values)
    explained = np.cumsum(energies[0]) / (energies[0].sum() + EPSILON)
    max_components = components or _COMPONENTS_BY_BANDS[len(means)]
    count = min(max_components, int(np.searchsorted(explained, variance - 1e-5)) + 1)
    # Scale all bands to one variance, or the low band would use the whole quantisation range.
    deviations = np.sqrt(energies[:, :count].sum(axis=1) / len(bands)) + EPSILON
    return Basis(means, to_float32(axes[:, :count].mT / deviations[:, None, None]))


def fit_smooth_basis(bands: Floats) -> Basis:
    """Fit a PCA basis for tuned low `bands`, within their lowest spatial frequencies.

    It keeps every component, even those without variance, so its span does not depend on `bands`.
    A basis that spans only a few enrolled people discards what distinguishes an impostor from them.
    """
    means = bands.mean(axis=0)
    subspace = _build_smooth_subspace()
    coefficients = (bands - means)[:, 0] @ subspace
    rotation = np.linalg.eigh(coefficients.T @ coefficients)[1][:, ::-1]
    return Basis(means, to_float32(subspace @ rotation)[None])


def _build_smooth_subspace() -> Floats:
    """Return each plane's lowest-frequency DCT vectors, as `SMOOTH_BASIS_SIZE` columns."""
    plane_count, height, width = LOW_BAND_SHAPE
    transforms = (fft.dct(np.eye(size), norm="ortho") for size in (height, width))
    rows, columns = np.indices((height, width))
    order = np.argsort((rows * width) ** 2 + (columns * height) ** 2, axis=None, kind="stable")
    vectors = np.kron(*transforms)[:, order[: SMOOTH_BASIS_SIZE // plane_count]]
    return to_float32(np.kron(np.eye(plane_count), vectors))
