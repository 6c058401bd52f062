"""Lighting normalisation for the wavelet and block-SVD extractors, as gradient planes.

Lighting changes a pixel's value far more than the direction of its gradient.
"""

import cv2
import numpy as np

from model_registry.extractors.base import resize_grey
from model_registry.vision.face import Floats, Image

_WIDTH, _HEIGHT = 48, 64
_NOISE_SIGMA, _CONTRAST_SIGMA = 0.6, 4
# Relative to the mean magnitude. It keeps the noise of a flat region from being amplified.
_CONTRAST_FLOOR = 0.3


def compute_gradient_planes(grey: Image, direction_count: int) -> Floats:
    """Return `direction_count` images, each with the edges of `grey` that face one direction.

    A value is the square root of the gradient's magnitude relative to the local contrast,
    weighted by the cubed cosine of its angle to that direction.
    """
    face = cv2.GaussianBlur(np.sqrt(resize_grey(grey, _WIDTH, _HEIGHT)), (0, 0), _NOISE_SIGMA)
    gradients = np.stack([cv2.Sobel(face, -1, 1, 0), cv2.Sobel(face, -1, 0, 1)])
    magnitudes = np.hypot(*gradients)
    contrast = cv2.GaussianBlur(magnitudes, (0, 0), _CONTRAST_SIGMA)
    strengths = np.sqrt(magnitudes / (contrast + _CONTRAST_FLOOR * magnitudes.mean() + 1e-3))
    angles = np.linspace(0, 2 * np.pi, direction_count, endpoint=False, dtype=np.float32)
    directions = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    cosines = np.maximum(np.tensordot(directions, gradients / (magnitudes + 1e-6), 1), 0)
    return np.asarray(cosines * cosines * cosines * strengths, dtype=np.float32)
