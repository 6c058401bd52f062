"""The linear algebra that galleries and classifiers share. It does not import scikit-learn."""

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from model_registry.vision.face import Floats

Labels = NDArray[np.intp]
"""The class (person) of each row, as consecutive integers from 0."""

EPSILON = 1e-12
MAX_BASIS_ROWS = 1200
"""Axes converge after a few dozen people, so sampling keeps fitting linear in the gallery size."""


def to_float32(values: ArrayLike) -> Floats:
    return np.asarray(values, dtype=np.float32)


def compute_norms(vectors: Floats) -> Floats:
    return to_float32(np.sqrt(np.vecdot(vectors, vectors)) + EPSILON)


def normalise_vectors(vectors: Floats) -> Floats:
    return to_float32(vectors / compute_norms(vectors)[..., None])


def compute_squared_distances(rows: Floats, others: Floats) -> Floats:
    distances = rows @ (-2 * others.T)
    distances += np.square(rows).sum(axis=1, keepdims=True)
    distances += np.square(others).sum(axis=1)
    return to_float32(np.maximum(distances, 0, out=distances))


def compute_class_means(rows: Floats, labels: Labels, scales: Floats | float = 1.0) -> Floats:
    """Return each class's mean of `rows` times `scales`, without allocating a scaled copy."""
    weights = to_float32(scales / np.bincount(labels)[labels])
    averaging = sparse.csr_array((weights, (labels, np.arange(len(labels)))))
    return to_float32(averaging @ rows.reshape(len(rows), -1)).reshape(-1, *rows.shape[1:])


def compute_mean_directions(vectors: Floats, labels: Labels) -> Floats:
    """Return a unit vector for each class, to which all its `vectors` contribute equally."""
    scales = to_float32(1 / compute_norms(vectors))
    return normalise_vectors(compute_class_means(vectors, labels, scales))


def to_one_hot(labels: Labels) -> Floats:
    return to_float32(labels[:, None] == np.arange(labels.max() + 1))


def sample_classes(rows: Floats, labels: Labels) -> tuple[Floats, Labels]:
    """Return a seeded sample of whole classes with about `MAX_BASIS_ROWS` rows, relabelled."""
    counts = np.bincount(labels)
    order = np.random.default_rng(0).permutation(len(counts))
    rows_before = np.cumsum(counts[order]) - counts[order]
    is_sampled = np.isin(labels, order[rows_before < MAX_BASIS_ROWS])
    return rows[is_sampled], np.unique(labels[is_sampled], return_inverse=True)[1]
