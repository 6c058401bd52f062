"""The classifier interface."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from cloud_matcher.recognition.linear_algebra import Labels
from model_registry.scoring import compute_median_scores
from model_registry.vision.face import Floats


class Classifier(ClassifierMixin, BaseEstimator, ABC):  # type: ignore[misc]  # it has no types
    """A scikit-learn classifier that also scores a face against each person.

    `predict` is closed-set. Access decisions use `compute_similarity` and a calibrated threshold.
    Fitted state is plain arrays and numbers, in attributes that end with an underscore. Their names
    are keys of the stored gallery, and constructor parameter names are part of its fingerprint.
    """

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        vectors, people = validate_data(self, X, y, dtype=np.float32)
        # Tiled, because scikit-learn warns of a regression target if most labels are unique.
        check_classification_targets(np.tile(people, 2))
        self.classes_, labels = np.unique(people, return_inverse=True)
        self._fit_encoded(vectors, labels)
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self)
        vectors = validate_data(self, X, dtype=np.float32, reset=False)
        return np.asarray(self.classes_[self.compute_similarity(vectors).argmax(axis=1)])

    def export_arrays(self) -> dict[str, np.ndarray]:
        return {name: np.asarray(value) for name, value in vars(self).items() if name.endswith("_")}

    def load_arrays(self, arrays: Mapping[str, np.ndarray]) -> Self:
        """Load the fitted state `arrays`, exported by a classifier with the same parameters."""
        for name, value in arrays.items():
            setattr(self, name, value if value.ndim else value.item())
        return self

    @abstractmethod
    def _fit_encoded(self, vectors: Floats, labels: Labels) -> None: ...

    @abstractmethod
    def compute_similarity(self, vectors: Floats) -> Floats:
        """Return scores as faces x people. Higher is more similar."""

    def score_attempts(self, attempts: Floats) -> Floats:
        """Score `attempts` (attempts x frames x dimensions) as attempts x people."""
        similarity = self.compute_similarity(attempts.reshape(-1, attempts.shape[-1]))
        return compute_median_scores(similarity.reshape(*attempts.shape[:2], -1))
