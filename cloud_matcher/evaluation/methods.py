"""Each paper's method as published and as tuned, and the baselines that the papers compare with."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from cloud_matcher.recognition.classifiers.base import Classifier
from cloud_matcher.recognition.classifiers.bp import BpClassifier
from cloud_matcher.recognition.classifiers.kda import (
    KdaClassifier,
    KernelSide,
    compute_scatter,
    fit_discriminant_axes,
)
from cloud_matcher.recognition.classifiers.lle_svm import LleSvmClassifier, SvmClassifier
from cloud_matcher.recognition.classifiers.rbf import RbfClassifier
from cloud_matcher.recognition.linear_algebra import Labels, compute_squared_distances, to_float32
from cloud_matcher.training.basis import fit_basis, fit_smooth_basis
from model_registry.extractors.base import resize_grey
from model_registry.extractors.block_svd import BlockSvd
from model_registry.extractors.gabor import Gabor
from model_registry.extractors.wavelets import Basis, compute_haar_bands, compute_low_band
from model_registry.vision.face import Floats, Image

PUBLISHED, TUNED = "published", "tuned"
_ALL_COMPONENTS = 1000

Projection = Callable[[Floats], Floats]


@dataclass(frozen=True)
class MethodSpec:
    method: str
    variant: str
    extract_features: Callable[[Image], Floats]
    classifier: Callable[[], Classifier]
    basis: Callable[[Floats], Basis] | None = None
    """Fitted on each split's training photos, to project the bands of `extract_features`."""

    view_count: int = 1
    """The number of augmented views of each training photo."""


class TwoSidedNearestNeighbour(Classifier):
    """The 2D methods: reduce a matrix's rows, then its columns, then take the nearest neighbour."""

    def __init__(
        self, rows: int, fit_side: Callable[[Floats, Labels, int], Projection], axes: int
    ) -> None:
        self.rows = rows
        self.fit_side = fit_side
        self.axes = axes

    def _fit_encoded(self, vectors: Floats, labels: Labels) -> None:
        matrices = vectors.reshape(len(vectors), self.rows, -1)
        self._right = self.fit_side(matrices, labels, self.axes)
        self._left = self.fit_side(self._right(matrices).mT, labels, self.axes)
        self._training_vectors, self._labels = self._project_vectors(vectors), labels

    def compute_similarity(self, vectors: Floats) -> Floats:
        distances = compute_squared_distances(
            self._project_vectors(vectors), self._training_vectors
        )
        people = range(len(self.classes_))
        return -to_float32(
            [distances[:, self._labels == person].min(axis=1) for person in people]
        ).T

    def _project_vectors(self, vectors: Floats) -> Floats:
        matrices = vectors.reshape(len(vectors), self.rows, -1)
        return self._left(self._right(matrices).mT).reshape(len(vectors), -1)


def _fit_pca_side(matrices: Floats, _: Labels, count: int) -> Projection:
    axes = to_float32(
        np.linalg.eigh(compute_scatter(matrices - matrices.mean(axis=0)))[1][:, -count:]
    )
    return lambda others: others @ axes


def _fit_fisher_side(matrices: Floats, labels: Labels, count: int) -> Projection:
    axes = fit_discriminant_axes(matrices, labels, count, ridge=1)
    return lambda others: others @ axes


def _fit_kernel_side(matrices: Floats, labels: Labels, count: int) -> Projection:
    return KernelSide.fit(matrices, labels, count, landmarks=300, ridge=0.1, width=16).project


def _extract_pixels(grey: Image) -> Floats:
    return resize_grey(grey, 64, 64).ravel()


def _extract_pixel_band(grey: Image) -> Floats:
    return resize_grey(grey, 24, 28).reshape(1, -1)


_PLAIN_GABOR, _GABOR = Gabor(tuned=False), Gabor()
_PLAIN_HAAR = partial(compute_haar_bands, tuned=False)
_LOSSLESS = partial(fit_basis, components=_ALL_COMPONENTS)


def list_wavelet_pca_bp_methods() -> list[MethodSpec]:
    plain_network = partial(BpClassifier, decay=0, whitening=None)
    ninety_percent = partial(_LOSSLESS, variance=0.9)
    return [
        MethodSpec(
            "wavelet-pca-bp",
            PUBLISHED,
            partial(compute_low_band, tuned=False),
            plain_network,
            ninety_percent,
        ),
        MethodSpec(
            "wavelet-pca-bp", TUNED, compute_low_band, BpClassifier, fit_smooth_basis, view_count=2
        ),
    ]


def list_2d_methods(axes: int = 10) -> list[MethodSpec]:
    """Return Gabor+2DKDA as published and its three baselines, each reduced to `axes` x `axes`."""
    gabor, gabor_rows = _PLAIN_GABOR.extract_grey_features, Gabor.shape[0]
    return [
        MethodSpec(method, PUBLISHED, extract, partial(TwoSidedNearestNeighbour, rows, side, axes))
        for method, extract, rows, side in (
            ("gabor-2dkda", gabor, gabor_rows, _fit_kernel_side),
            ("gabor-2dfda", gabor, gabor_rows, _fit_fisher_side),
            ("2dfda", _extract_pixels, 64, _fit_fisher_side),
            ("2dpca", _extract_pixels, 64, _fit_pca_side),
        )
    ]


def list_gabor_2dkda_methods() -> list[MethodSpec]:
    tuned = partial(KdaClassifier, Gabor.shape[0])
    return [
        MethodSpec(
            "gabor-2dkda", TUNED, _GABOR.extract_grey_features, tuned, view_count=Gabor.view_count
        ),
        *list_2d_methods(),
    ]


def build_published_svd_rbf(
    alpha: float = 3.5, gamma: float = 0.8, values: int = 10, grid: tuple[int, int] = (8, 4)
) -> MethodSpec:
    network = partial(RbfClassifier, alpha=alpha, gamma=gamma, fusion=False)
    return MethodSpec(
        "block-svd-rbf",
        PUBLISHED,
        BlockSvd(grid, values, tuned=False).extract_grey_features,
        network,
    )


def list_block_svd_rbf_methods() -> list[MethodSpec]:
    blocks = BlockSvd()
    tuned = MethodSpec(
        "block-svd-rbf",
        TUNED,
        blocks.extract_grey_features,
        partial(RbfClassifier, blocks.shape[0]),
        view_count=blocks.view_count,
    )
    return [build_published_svd_rbf(), tuned]


def list_embedding_methods(dimensions: int = 50) -> list[MethodSpec]:
    """Return Haar+LLE as published and its two baselines, each reduced to `dimensions`."""
    lle = partial(LleSvmClassifier, dimensions=dimensions, whitening=None)
    return [
        MethodSpec("haar-lle-svm", PUBLISHED, _PLAIN_HAAR, partial(lle, 4), _LOSSLESS),
        MethodSpec("lle", PUBLISHED, _extract_pixel_band, lle, _LOSSLESS),
        MethodSpec(
            "pca",
            PUBLISHED,
            _extract_pixel_band,
            SvmClassifier,
            partial(fit_basis, components=dimensions),
        ),
    ]


def list_haar_lle_svm_methods() -> list[MethodSpec]:
    tuned = MethodSpec(
        "haar-lle-svm",
        TUNED,
        compute_haar_bands,
        partial(LleSvmClassifier, 4),
        fit_basis,
        view_count=2,
    )
    return [tuned, *list_embedding_methods()]
