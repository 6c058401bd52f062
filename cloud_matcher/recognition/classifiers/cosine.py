"""Nearest-mean classifiers by cosine similarity."""

import numpy as np

from cloud_matcher.recognition.classifiers.base import Classifier
from cloud_matcher.recognition.classifiers.whitening import fit_nuisance, whiten_features
from cloud_matcher.recognition.linear_algebra import (
    Labels,
    compute_class_means,
    compute_mean_directions,
    normalise_vectors,
    to_float32,
)
from model_registry.vision.face import Floats


class CosineClassifier(Classifier):
    """Cosine to each person's mean direction. For embeddings, which need no training."""

    def _fit_encoded(self, vectors: Floats, labels: Labels) -> None:
        self.templates_ = compute_mean_directions(vectors, labels)

    def compute_similarity(self, vectors: Floats) -> Floats:
        return normalise_vectors(vectors) @ self.templates_.T


class WhitenedCosineClassifier(Classifier):
    """The angle to each person's mean, after whitening the within-class variation."""

    def __init__(self, ridge: float = 0.03) -> None:
        self.ridge = ridge

    def _fit_encoded(self, vectors: Floats, labels: Labels) -> None:
        self.centre_ = vectors.mean(axis=0)
        self.nuisance_ = fit_nuisance(vectors, labels, self.ridge)
        self.templates_ = self._compute_directions(compute_class_means(vectors, labels))

    def compute_similarity(self, vectors: Floats) -> Floats:
        cosines = self._compute_directions(vectors) @ self.templates_.T
        # The cotangent is unbounded, so a threshold extrapolated from its tail is reachable.
        return to_float32(cosines / np.sqrt(np.maximum(1 - np.square(cosines), 1e-6)))

    def _compute_directions(self, vectors: Floats) -> Floats:
        return normalise_vectors(whiten_features(vectors - self.centre_, self.nuisance_))
