import numpy as np
import pytest
from sklearn.manifold import LocallyLinearEmbedding
from sklearn.utils.estimator_checks import parametrize_with_checks

from cloud_matcher.recognition.classifiers.bp import BpClassifier
from cloud_matcher.recognition.classifiers.cosine import CosineClassifier, WhitenedCosineClassifier
from cloud_matcher.recognition.classifiers.fusion import FusionClassifier
from cloud_matcher.recognition.classifiers.kda import KdaClassifier
from cloud_matcher.recognition.classifiers.lle_svm import LleSvmClassifier, SvmClassifier
from cloud_matcher.recognition.classifiers.rbf import RbfClassifier
from cloud_matcher.training.basis import fit_basis

RNG = np.random.default_rng(0)
WHOLE_VECTOR = (0, None, 1)


@parametrize_with_checks(
    [
        CosineClassifier(),
        WhitenedCosineClassifier(),
        KdaClassifier(),
        BpClassifier(steps=60),
        RbfClassifier(),
        SvmClassifier(),
        LleSvmClassifier(),
        FusionClassifier(WHOLE_VECTOR, WHOLE_VECTOR, WHOLE_VECTOR, bp_steps=20),
    ]
)
def test_classifier_passes_scikit_learn_estimator_checks(estimator, check):
    check(estimator)


def test_rbf_splits_cluster_that_contains_another_class():
    angles = np.linspace(0, 2 * np.pi, 24, endpoint=False)
    ring = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    points, labels = np.vstack([ring * 5, ring * 0.5 + 0.1]), np.repeat([0, 1], 24)
    network = RbfClassifier(gamma=0.8, fusion=False).fit(points, labels)
    assert 2 < len(network.units_) <= 16
    assert network.score(points, labels) == 1


def test_rbf_uses_one_unit_per_separated_class():
    points = RNG.normal(size=(30, 2)) + np.repeat([[0, 0], [50, 0], [0, 50]], 10, axis=0)
    assert len(RbfClassifier().fit(points, np.repeat([0, 1, 2], 10)).units_) == 3


def test_bp_posterior_ranges_from_zero_to_at_most_one():
    points = RNG.normal(size=(30, 5))
    posterior = BpClassifier().fit(points, np.arange(30) % 3).compute_similarity(points.astype("f"))
    assert posterior.min(axis=1) == pytest.approx(0, abs=1e-6)
    assert posterior.max() <= 1


def test_lle_embedding_matches_scikit_learn():
    points = RNG.normal(size=(60, 12)).astype("f")
    classifier = LleSvmClassifier(dimensions=3, neighbours=8, whitening=None).fit(
        points, np.arange(60) % 2
    )
    reference = LocallyLinearEmbedding(n_neighbors=8, n_components=3, reg=classifier.ridge).fit(
        classifier.anchors_[0]
    )
    for axis, expected in zip(classifier.embeddings_[0].T, reference.embedding_.T, strict=True):
        assert abs(np.corrcoef(axis, expected)[0, 1]) > 0.999


def test_fit_basis_selects_minimum_components_for_variance():
    bands = (RNG.normal(size=(2000, 1, 4)) * np.sqrt([60, 35, 4, 1])).astype("f")
    assert fit_basis(bands, variance=0.9).axes.shape == (1, 4, 2)
    assert fit_basis(bands, components=3).axes.shape == (1, 4, 3)
