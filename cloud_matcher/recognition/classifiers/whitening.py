"""Within-class whitening: it shrinks the directions in which one person's photos vary."""

import numpy as np

from cloud_matcher.recognition.linear_algebra import (
    EPSILON,
    Labels,
    compute_class_means,
    sample_classes,
    to_float32,
)
from model_registry.vision.face import Floats


def fit_nuisance(features: Floats, labels: Labels, ridge: float | None) -> Floats:
    """Return the within-class directions, each scaled by the square root of its shrinkage.

    `ridge` is the variance added in every direction, relative to the mean. None disables whitening.
    """
    if ridge is None:
        return features[:0]
    sample, sample_labels = sample_classes(features, labels)
    deviations = sample - compute_class_means(sample, sample_labels)[sample_labels]
    # Either Gram matrix has the same spectrum, so take the smaller.
    is_wide = len(deviations) < features.shape[1]
    eigenvalues, axes = np.linalg.eigh(
        deviations @ deviations.T if is_wide else deviations.T @ deviations
    )
    is_significant = eigenvalues > max(eigenvalues[-1] * 1e-5, EPSILON)
    eigenvalues, axes = eigenvalues[is_significant], axes[:, is_significant]
    directions = (axes / np.sqrt(eigenvalues)).T @ deviations if is_wide else axes.T
    floor = ridge * eigenvalues.sum() / features.shape[1]
    shrinkage = 1 - np.sqrt(floor / (eigenvalues + floor))
    return to_float32(directions * np.sqrt(shrinkage)[:, None])


def whiten_features(features: Floats, nuisance: Floats) -> Floats:
    return to_float32(features - features @ nuisance.T @ nuisance)
