"""Locally linear embedding of each band, weighted fusion, then an SVM (Wang, 2014)."""

import numpy as np
from scipy import linalg
from sklearn.svm import LinearSVC

from cloud_matcher.recognition.classifiers import BAND_WEIGHTS
from cloud_matcher.recognition.classifiers.base import Classifier
from cloud_matcher.recognition.classifiers.whitening import fit_nuisance, whiten_features
from cloud_matcher.recognition.linear_algebra import (
    EPSILON,
    MAX_BASIS_ROWS,
    Labels,
    compute_squared_distances,
    to_float32,
)
from model_registry.vision.face import Floats

_ROW_BATCH_SIZE = 1024


class SvmClassifier(Classifier):
    """One-versus-rest linear SVMs."""

    def _fit_encoded(self, vectors: Floats, labels: Labels) -> None:
        self.scale_ = float(np.linalg.norm(vectors.std(axis=0))) + EPSILON
        self.centre_ = vectors.mean(axis=0)
        self.planes_ = np.zeros((vectors.shape[1], 1), dtype=np.float32)
        self.offsets_ = np.zeros(1, dtype=np.float32)
        if labels.any():
            svm = LinearSVC(C=10, dual=False, tol=1e-3).fit(
                (vectors - self.centre_) / self.scale_, labels
            )
            # With two classes scikit-learn fits one SVM, whose positive class is the second.
            signs = np.array([-1, 1]) if labels.max() == 1 else 1
            self.planes_ = to_float32(svm.coef_.T * signs)
            self.offsets_ = to_float32(svm.intercept_ * signs)

    def compute_similarity(self, vectors: Floats) -> Floats:
        return to_float32((vectors - self.centre_) / self.scale_ @ self.planes_ + self.offsets_)


class LleSvmClassifier(SvmClassifier):
    """Embeds each of the vector's `rows` bands separately, and fuses the embeddings.

    A new face is embedded with the neighbour weights that best reconstruct it in each band.
    """

    def __init__(
        self,
        rows: int = 1,
        dimensions: int = 150,
        neighbours: int = 20,
        ridge: float = 0.01,
        whitening: float | None = 0.1,
    ) -> None:
        self.rows = rows
        self.dimensions = dimensions
        self.neighbours = neighbours
        self.ridge = ridge
        self.whitening = whitening

    def _fit_encoded(self, vectors: Floats, labels: Labels) -> None:
        bands = self._split_bands(vectors)
        nuisances = [fit_nuisance(band, labels, self.whitening) for band in bands]
        identity = to_float32(np.eye(bands.shape[2]))
        self.whitenings_ = to_float32(
            [whiten_features(identity, nuisance) for nuisance in nuisances]
        )
        sample = np.random.default_rng(0).permutation(len(vectors))[:MAX_BASIS_ROWS]
        self.anchors_ = bands[:, sample] @ self.whitenings_
        embeddings = [self._fit_embedding(anchors) for anchors in self.anchors_]
        # Separate embeddings have unrelated axes, so rotate each to align with the first.
        aligned = [
            embedding @ linalg.orthogonal_procrustes(embedding, embeddings[0])[0]
            for embedding in embeddings
        ]
        self.embeddings_ = to_float32(
            [weight * embedding for weight, embedding in zip(BAND_WEIGHTS, aligned, strict=False)]
        )
        super()._fit_encoded(self._fuse_bands(vectors), labels)

    def compute_similarity(self, vectors: Floats) -> Floats:
        return super().compute_similarity(self._fuse_bands(vectors))

    def _split_bands(self, vectors: Floats) -> Floats:
        return vectors.reshape(len(vectors), self.rows, -1).swapaxes(0, 1)

    def _fit_embedding(self, anchors: Floats) -> Floats:
        if len(anchors) == 1:
            return np.zeros((1, 1), dtype=np.float32)
        nearest = compute_squared_distances(anchors, anchors).argsort(axis=1)[
            :, 1 : self.neighbours + 1
        ]
        residuals = np.eye(len(anchors))
        residuals[np.arange(len(anchors))[:, None], nearest] -= self._solve_weights(
            anchors, anchors[nearest]
        )
        last_index = min(self.dimensions, len(anchors) - 1)
        return to_float32(linalg.eigh(residuals.T @ residuals, subset_by_index=(1, last_index))[1])

    def _solve_weights(self, points: Floats, neighbours: Floats) -> Floats:
        """Return weights that sum to 1 and best reconstruct each point from its `neighbours`."""
        offsets = neighbours - points[:, None]
        grams = np.asarray(offsets @ offsets.mT, dtype=np.float64)
        ridges = self.ridge * np.trace(grams, axis1=1, axis2=2) + EPSILON
        grams += ridges[:, None, None] * np.eye(grams.shape[1])
        weights = np.linalg.solve(grams, np.ones(grams.shape[1]))
        return to_float32(weights / weights.sum(axis=1, keepdims=True))

    def _fuse_bands(self, vectors: Floats) -> Floats:
        fused = np.zeros((len(vectors), self.embeddings_.shape[2]), dtype=np.float32)
        bands = self._split_bands(vectors) @ self.whitenings_
        for band, anchors, embedding in zip(bands, self.anchors_, self.embeddings_, strict=True):
            for start in range(0, len(band), _ROW_BATCH_SIZE):
                rows = slice(start, start + _ROW_BATCH_SIZE)
                distances = compute_squared_distances(band[rows], anchors)
                nearest = distances.argsort(axis=1)[:, : self.neighbours]
                weights = self._solve_weights(band[rows], anchors[nearest])
                fused[rows] += np.einsum("fn,fnd->fd", weights, embedding[nearest])
        return fused
