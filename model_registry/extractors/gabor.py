"""The 40 x 64 matrix of Gabor magnitudes (Xiao, 2010)."""

import cv2
import numpy as np

from model_registry.extractors.base import (
    GreyExtractor,
    normalise_lighting,
    resize_grey,
    standardise_values,
)
from model_registry.vision.face import Floats, Image

SCALES, DIRECTIONS, GRID = 5, 8, 8
_SIDE = 64
_CELL_WEIGHTS = np.eye(GRID, dtype=np.float32).repeat(_SIDE // GRID, axis=1) * (GRID / _SIDE)


class Gabor(GreyExtractor):
    """One row per filter and one column per cell of an 8 x 8 grid over the face."""

    shape = (SCALES * DIRECTIONS, GRID * GRID)
    view_count = 6

    def __init__(self, *, tuned: bool = True) -> None:
        self._tuned = tuned
        # At the paper's 2 pi, the coarsest filters are wider than the face.
        spectra = compute_filter_spectra(envelope=np.pi if tuned else 2 * np.pi)
        # Denormal numbers would slow the transforms down.
        spectra[np.abs(spectra) < 1e-12] = 0
        # One gain each for the real and imaginary parts, with the inverse transform's 1 / N.
        self._gains = np.stack([spectra, spectra], axis=-1) / _SIDE**2

    def extract_grey_features(self, grey: Image) -> Floats:
        face = resize_grey(grey, _SIDE, _SIDE)
        if not self._tuned:
            return _average_cells(self._compute_magnitudes(face))
        magnitudes = self._compute_magnitudes(normalise_lighting(face, sigma=6))
        # Energy normalisation and the square root keep a single edge from dominating.
        mean_squares = np.einsum("kyx,kyx->yx", magnitudes, magnitudes) / len(magnitudes)
        energy = cv2.GaussianBlur(np.sqrt(mean_squares), (0, 0), 3)
        mean = np.einsum("kyx->k", magnitudes).sum() / magnitudes.size
        magnitudes *= 1 / (energy + 0.05 * mean + 1e-6)
        return standardise_values(_average_cells(np.sqrt(magnitudes, out=magnitudes)))

    def _compute_magnitudes(self, face: Floats) -> Floats:
        """Filter one at a time, so that each complex response stays in the CPU's cache."""
        spectrum = cv2.dft(face, flags=cv2.DFT_COMPLEX_OUTPUT)
        response = np.empty_like(spectrum)
        complex_response = response.view(np.complex64)[..., 0]
        magnitudes = np.empty(self._gains.shape[:3], np.float32)
        for gains, output in zip(self._gains, magnitudes, strict=True):
            cv2.idft(np.multiply(spectrum, gains, out=response), response)
            np.abs(complex_response, out=output)
        return magnitudes


def _average_cells(planes: Floats) -> Floats:
    """Return the mean of each grid cell in each of `planes`."""
    rows = _CELL_WEIGHTS @ planes
    return np.asarray(rows.reshape(-1, _SIDE) @ _CELL_WEIGHTS.T).ravel()


def compute_filter_spectra(envelope: float) -> Floats:
    """Return each filter's spectrum: a Gaussian at its frequency, minus its DC response."""
    frequencies = 2 * np.pi * np.fft.fftfreq(_SIDE)
    plane = frequencies + 1j * frequencies[:, None]
    wave_numbers = np.pi / 2 / np.sqrt(2) ** np.arange(SCALES)
    orientations = np.exp(1j * np.pi * np.arange(DIRECTIONS) / DIRECTIONS)
    wave_vectors = np.outer(wave_numbers, orientations).reshape(-1, 1, 1)
    falloff = -(envelope**2) / (2 * np.abs(wave_vectors) ** 2)
    band = np.exp(falloff * np.abs(plane - wave_vectors) ** 2)
    dc_response = np.exp(falloff * (np.abs(plane) ** 2 + np.abs(wave_vectors) ** 2))
    return np.asarray(band - dc_response, dtype=np.float32)
