"""Two-sided two-dimensional kernel discriminant analysis, 2DKDA (Xiao, 2010)."""

from typing import NamedTuple, Self

import numpy as np
from scipy import linalg

from cloud_matcher.recognition.classifiers.base import Classifier
from cloud_matcher.recognition.classifiers.whitening import fit_nuisance, whiten_features
from cloud_matcher.recognition.linear_algebra import (
    EPSILON,
    Labels,
    compute_class_means,
    compute_squared_distances,
    sample_classes,
    to_float32,
)
from model_registry.vision.face import Floats

_ROW_BATCH_SIZE = 256
_REGRESSION_RIDGE = 0.01


class KernelSide(NamedTuple):
    """One side of 2DKDA: it maps each row of a matrix independently onto discriminant axes.

    The exact kernel has a term for every row of every photo, so sampled rows approximate it.
    """

    landmarks: Floats
    axes: Floats
    width: float = 1
    """The Gaussian kernel's width, as a multiple of the landmarks' variance."""

    @classmethod
    def fit(
        cls,
        matrices: Floats,
        labels: Labels,
        axes: int,
        landmarks: int,
        ridge: float,
        width: float = 1,
    ) -> Self:
        rows = matrices.reshape(-1, matrices.shape[-1])
        sample = rows[np.random.default_rng(0).permutation(len(rows))[:landmarks]]
        features = _compute_kernel(matrices, sample, width)
        return cls(sample, fit_discriminant_axes(features, labels, axes, ridge), width)

    def project(self, matrices: Floats) -> Floats:
        return _compute_kernel(matrices, self.landmarks, self.width) @ self.axes


def fit_discriminant_axes(matrices: Floats, labels: Labels, count: int, ridge: float) -> Floats:
    """Return `count` Fisher axes, comparing each row with the same row of its class mean."""
    means = compute_class_means(matrices, labels)
    within = compute_scatter(matrices - means[labels])
    between = compute_scatter(means - matrices.mean(axis=0))
    within += (ridge * within.diagonal().mean() + EPSILON) * np.eye(len(within))
    return to_float32(linalg.eigh(between, within)[1][:, ::-1][:, :count])


def compute_scatter(deviations: Floats) -> np.ndarray:
    rows = deviations.reshape(-1, deviations.shape[-1])
    return np.asarray(rows.T @ rows, dtype=np.float64) / len(rows)


def _compute_kernel(matrices: Floats, landmarks: Floats, width: float) -> Floats:
    exponents = compute_squared_distances(matrices.reshape(-1, matrices.shape[-1]), landmarks)
    exponents /= -max(width * float(landmarks.var(axis=0).sum()), EPSILON)
    return to_float32(np.exp(exponents, out=exponents)).reshape(*matrices.shape[:2], -1)


class KdaClassifier(Classifier):
    """Left and right 2DKDA side by side, whitened, then regressed on the class means.

    Each vector is read as a matrix of `rows` rows. The paper chains the sides down to 10 x 10 and
    takes the nearest neighbour, which cannot reject an impostor who resembles an enrolled person.
    Here a score is one class's regression coefficient, divided by the norm of the residual.
    """

    def __init__(
        self,
        rows: int = 1,
        left_axes: int = 80,
        right_axes: int = 30,
        landmarks: int = 200,
        ridge: float = 0.003,
        whitening: float = 0.03,
    ) -> None:
        self.rows = rows
        self.left_axes = left_axes
        self.right_axes = right_axes
        self.landmarks = landmarks
        self.ridge = ridge
        self.whitening = whitening

    def _fit_encoded(self, vectors: Floats, labels: Labels) -> None:
        matrices, sample_labels = sample_classes(self._to_matrices(vectors), labels)
        sampling = (self.landmarks, self.ridge)
        self.left_landmarks_, self.left_, _ = KernelSide.fit(
            matrices.mT, sample_labels, self.left_axes, *sampling
        )
        self.right_landmarks_, self.right_, _ = KernelSide.fit(
            matrices, sample_labels, self.right_axes, *sampling
        )

        features = self._project_vectors(vectors)
        self.centre_ = features.mean(axis=0)
        self.nuisance_ = fit_nuisance(features, labels, self.whitening)
        self.templates_ = whiten_features(
            compute_class_means(features, labels) - self.centre_, self.nuisance_
        )
        gram = self.templates_ @ self.templates_.T
        self.energy_ = float(gram.diagonal().mean()) + EPSILON
        self.unmixing_ = to_float32(
            np.linalg.inv(gram + _REGRESSION_RIDGE * self.energy_ * np.eye(len(gram)))
        )

    def compute_similarity(self, vectors: Floats) -> Floats:
        faces = whiten_features(self._project_vectors(vectors) - self.centre_, self.nuisance_)
        coefficients = faces @ self.templates_.T @ self.unmixing_
        residuals = np.square(faces - coefficients @ self.templates_).sum(axis=1, keepdims=True)
        return to_float32(coefficients * np.sqrt(self.energy_ / (residuals + EPSILON)))

    def _to_matrices(self, vectors: Floats) -> Floats:
        return vectors.reshape(len(vectors), self.rows, -1)

    def _project_vectors(self, vectors: Floats) -> Floats:
        left = KernelSide(self.left_landmarks_, self.left_)
        right = KernelSide(self.right_landmarks_, self.right_)

        def project_batch(matrices: Floats) -> Floats:
            sides = (left.project(matrices.mT), right.project(matrices))
            return np.hstack([side.reshape(len(matrices), -1) for side in sides])

        batches = np.split(
            self._to_matrices(vectors), range(_ROW_BATCH_SIZE, len(vectors), _ROW_BATCH_SIZE)
        )
        return np.concatenate([project_batch(batch) for batch in batches])
