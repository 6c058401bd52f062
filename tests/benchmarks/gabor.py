"""Time the Gabor extractor against the same filter bank in `cv2.filter2D`."""

import math

import cv2
import numpy as np

from model_registry.extractors.base import normalise_lighting, resize_grey, standardise_values
from model_registry.extractors.gabor import DIRECTIONS, GRID, SCALES, Gabor
from tests.benchmarks.measurement import compare_functions
from tests.harness.data import SHARED_DIRECTORY


def generate_gabor_kernels():
    """Yield the real and imaginary kernels of `Gabor`, truncated at three standard deviations."""
    for scale in range(SCALES):
        wavenumber = np.pi / 2 / np.sqrt(2) ** scale
        radius = math.ceil(3 * np.pi / wavenumber)
        y, x = np.mgrid[-radius : radius + 1, -radius : radius + 1]
        envelope = np.exp(-(x**2 + y**2) * wavenumber**2 / (2 * np.pi**2))
        for angle in np.pi * np.arange(DIRECTIONS) / DIRECTIONS:
            wave = np.exp(1j * wavenumber * (x * np.cos(angle) + y * np.sin(angle)))
            kernel = envelope / envelope.sum() * (wave - np.exp(-(np.pi**2) / 2))
            yield kernel.real.astype(np.float32), kernel.imag.astype(np.float32)


def compare_gabor():
    extract_with_fft, kernels = Gabor().extract_grey_features, list(generate_gabor_kernels())
    paths = sorted(SHARED_DIRECTORY.glob("data/orl/*/*"))[::10]
    faces = [cv2.imread(str(path), cv2.IMREAD_GRAYSCALE) for path in paths]

    def extract_with_filter2d(grey):
        face = normalise_lighting(resize_grey(grey, 64, 64), sigma=6)
        magnitudes = np.stack(
            [cv2.magnitude(*(cv2.filter2D(face, -1, part) for part in pair)) for pair in kernels]
        )
        energy = cv2.GaussianBlur(np.sqrt(np.square(magnitudes).mean(axis=0)), (0, 0), 3)
        magnitudes = np.sqrt(magnitudes / (energy + 0.05 * magnitudes.mean() + 1e-6))
        return standardise_values(
            resize_grey(magnitudes.reshape(-1, 64), GRID, GRID * len(kernels)).ravel()
        )

    # They differ at the edges, where an FFT wraps around and filter2D reflects.
    assert np.corrcoef(extract_with_fft(faces[0]), extract_with_filter2d(faces[0]))[0, 1] > 0.7
    return [compare_functions("gabor", extract_with_fft, extract_with_filter2d, faces)]
