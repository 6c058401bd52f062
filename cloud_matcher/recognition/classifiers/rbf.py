"""A radial basis function network whose hidden units come from clustering.

The clustering rules and the gradient steps are reconstructed after Er, Wu, Lu and Toh (2002).
"""

import numpy as np
from scipy import linalg

from cloud_matcher.recognition.classifiers.base import Classifier
from cloud_matcher.recognition.classifiers.kda import compute_scatter
from cloud_matcher.recognition.linear_algebra import (
    EPSILON,
    Labels,
    compute_class_means,
    compute_squared_distances,
    to_float32,
    to_one_hot,
)
from model_registry.vision.face import Floats

_MAX_UNITS_PER_CLASS = 8
_MAX_EXTRA_UNITS = 500
_CONVERGENCE_TOLERANCE = 0.01
_RIDGE = 1e-4
_BLOCK_RIDGE = 0.3
_WEIGHT_POWER = 0.125


class RbfClassifier(Classifier):
    """An RBF network with at least one hidden unit per person.

    `alpha` sets how readily clusters split. `gamma` is a unit's width, as a multiple of its
    distance to the nearest unit of another class.

    With `fusion`, each of the vector's `rows` blocks is whitened by its variation within people and
    weighted by how well it separates them. A unit is then the weighted product of the blocks'
    Gaussian likelihoods, which is the Bayesian fusion that the paper leaves for later.
    """

    def __init__(
        self,
        rows: int = 1,
        alpha: float = 3.5,
        gamma: float = 2.0,
        steps: int = 120,
        *,
        fusion: bool = True,
    ) -> None:
        self.rows = rows
        self.alpha = alpha
        self.gamma = gamma
        self.steps = steps
        self.fusion = fusion

    def _fit_encoded(self, vectors: Floats, labels: Labels) -> None:
        self.centre_ = vectors.mean(axis=0)
        blocks = self._split_blocks(vectors)
        identity = np.eye(blocks.shape[2])
        self.scaling_ = to_float32(
            [_fit_block_scaling(block, labels) if self.fusion else identity for block in blocks]
        )
        points = self._scale_vectors(vectors)

        clusters = _cluster_points(points, labels, self.alpha)
        cluster_labels = labels[np.unique(clusters, return_index=True)[1]]
        self.units_ = compute_class_means(points, clusters)
        self.widths_ = to_float32(
            self.gamma * _find_nearest_other_class(self.units_, cluster_labels)[0] + EPSILON
        )
        self._optimise_units(points, to_one_hot(labels))

    def compute_similarity(self, vectors: Floats) -> Floats:
        return to_float32(self._compute_activations(self._scale_vectors(vectors)) @ self.weights_)

    def _split_blocks(self, vectors: Floats) -> Floats:
        return (
            to_float32(vectors - self.centre_).reshape(len(vectors), self.rows, -1).swapaxes(0, 1)
        )

    def _scale_vectors(self, vectors: Floats) -> Floats:
        scaled = to_float32(self._split_blocks(vectors) @ self.scaling_)
        return scaled.swapaxes(0, 1).reshape(len(vectors), -1)

    def _compute_activations(self, points: Floats) -> Floats:
        return to_float32(
            np.exp(-compute_squared_distances(points, self.units_) / np.square(self.widths_))
        )

    def _solve_weights(self, points: Floats, targets: Floats) -> tuple[Floats, Floats]:
        """Set the output weights by least squares, and return the activations and errors."""
        activations = self._compute_activations(points)
        gram = np.asarray(activations.T @ activations, dtype=np.float64)
        gram += (_RIDGE * gram.diagonal().mean() + EPSILON) * np.eye(len(gram))
        self.weights_ = to_float32(np.linalg.solve(gram, activations.T @ targets))
        return activations, to_float32(activations @ self.weights_ - targets)

    def _optimise_units(self, points: Floats, targets: Floats) -> None:
        """Adjust the centres and widths by gradient descent until the error converges."""
        activations, errors = self._solve_weights(points, targets)
        for _ in range(self.steps):
            previous = (self.units_, self.widths_, self.weights_)
            error = float(np.square(errors).sum())
            sensitivities = errors @ self.weights_.T * activations
            centre_gradients = (
                sensitivities.T @ points - sensitivities.sum(axis=0)[:, None] * self.units_
            )
            width_steps = (sensitivities * np.log(activations + EPSILON)).sum(axis=0)
            rate = 0.05 / (np.abs(sensitivities).sum(axis=0) + EPSILON)
            self.units_ = to_float32(self.units_ - rate[:, None] * centre_gradients)
            self.widths_ = to_float32(self.widths_ * np.exp(rate * width_steps))
            activations, errors = self._solve_weights(points, targets)
            gain = error - float(np.square(errors).sum())
            if not gain > _CONVERGENCE_TOLERANCE * error:
                self.units_, self.widths_, self.weights_ = previous
                return


def _fit_block_scaling(block: Floats, labels: Labels) -> Floats:
    means = compute_class_means(block, labels)
    within = compute_scatter(block - means[labels])
    within += (_BLOCK_RIDGE * within.diagonal().mean() + EPSILON) * np.eye(len(within))
    eigenvalues, axes = linalg.eigh(within)
    whitening = axes / np.sqrt(eigenvalues)
    separation = np.square(means @ whitening).mean()
    return to_float32(whitening * separation**_WEIGHT_POWER)


def _find_nearest_other_class(centres: Floats, cluster_labels: Labels) -> tuple[Floats, Labels]:
    """Return each cluster's distance to the nearest cluster of another class, and its index."""
    distances = np.sqrt(compute_squared_distances(centres, centres))
    distances[cluster_labels[:, None] == cluster_labels] = distances.max() + 1
    return distances.min(axis=1), distances.argmin(axis=1)


def _cluster_points(points: Floats, labels: Labels, alpha: float) -> Labels:
    """Start with one cluster per class, and split those that enclose other classes' points."""
    class_count = labels.max() + 1
    max_clusters = min(class_count * _MAX_UNITS_PER_CLASS, class_count + _MAX_EXTRA_UNITS)
    clusters = labels.copy()
    while (count := clusters.max() + 1) < max_clusters:
        centres = compute_class_means(points, clusters)
        cluster_labels = labels[np.unique(clusters, return_index=True)[1]]
        distances = np.sqrt(compute_squared_distances(points, centres))
        is_member = clusters[:, None] == np.arange(count)
        radii = np.where(is_member, distances, 0).max(axis=0)
        gaps, neighbours = _find_nearest_other_class(centres, cluster_labels)
        foreign_counts = ((distances < radii) & (labels[:, None] != cluster_labels)).sum(axis=0)
        contains_neighbour = radii - radii[neighbours] >= gaps
        impure = np.flatnonzero(
            contains_neighbour | (foreign_counts * alpha > is_member.sum(axis=0))
        )
        for cluster in impure[np.argsort(-foreign_counts[impure])][: max_clusters - count]:
            members = np.flatnonzero(is_member[:, cluster])
            farthest = points[members[distances[members, cluster].argmax()]]
            is_split_off = (points[members] - centres[cluster]) @ (farthest - centres[cluster]) > 0
            if is_split_off.any() and not is_split_off.all():
                clusters[members[is_split_off]] = clusters.max() + 1
        if clusters.max() + 1 == count:
            break
    return clusters
