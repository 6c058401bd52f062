"""The four papers' closed-set experiments, with seeded splits."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from itertools import starmap
from pathlib import Path
from typing import TypeVar, cast

import cv2
import numpy as np

from cloud_matcher.enrolment.photos import detect_central_face, read_photo
from cloud_matcher.errors import CentreError, PhotoError
from cloud_matcher.evaluation import datasets, methods
from cloud_matcher.evaluation.methods import MethodSpec
from cloud_matcher.evaluation.metrics import ProgressCallback
from model_registry.vision.detectors import CascadeDetector
from model_registry.vision.face import Face, Floats, Image
from model_registry.vision.geometry import align_face, augment_face, crop_grey_face

_FaceT = TypeVar("_FaceT")

Split = list[tuple[list[int], list[int]]]
"""For each person, the indices of the training photos and of the test photos."""


@dataclass(frozen=True)
class SplitProtocol:
    dataset: str
    people: int
    """The number of people used, from the start of the data set."""

    train: int
    repeats: int
    test: int | None = None
    """Photos per person. None is all the rest."""

    shuffled: bool = True


@dataclass(frozen=True)
class ExperimentResult:
    """The accuracy of one method under one protocol. Field names are JSON keys."""

    method: str
    variant: str
    dataset: str
    train_per_person: int
    accuracy: float
    std: float
    published: float | None
    people: int
    repeats: int
    accuracy_without_duplicates: float | None
    """On Yale, with one photo of each identical pair left out."""


@dataclass(frozen=True)
class ParameterSweep:
    title: str
    setting: str
    lines: dict[str, list[tuple[float, float]]]


_GABOR_YALE = SplitProtocol("yale", 15, train=6, repeats=20)
_RBF_YALE = SplitProtocol("yale", 15, train=6, repeats=1, shuffled=False)
_HAAR_ORL = SplitProtocol("orl", 20, train=5, repeats=300)
_EXPERIMENTS: list[tuple[Callable[[], list[MethodSpec]], SplitProtocol]] = [
    *(
        (methods.list_wavelet_pca_bp_methods, SplitProtocol("orl", 10, train, repeats=50, test=2))
        for train in (3, 6)
    ),
    *(
        (methods.list_gabor_2dkda_methods, SplitProtocol("orl", 40, train, repeats=20))
        for train in (2, 3, 4, 5)
    ),
    (methods.list_gabor_2dkda_methods, _GABOR_YALE),
    (methods.list_block_svd_rbf_methods, _RBF_YALE),
    (methods.list_haar_lle_svm_methods, _HAAR_ORL),
]
_PUBLISHED_ACCURACIES = {
    ("wavelet-pca-bp", "orl", 3): 0.80,
    ("gabor-2dkda", "orl", 5): 0.9731,
    ("gabor-2dkda", "yale", 6): 0.9278,
}
_SWEEP_REPEATS = 10
_HEAD_SCALE, _HEAD_MARGIN = 1.2, 11


class PaperExperiments:
    def __init__(
        self, orl: Path, yale: Path, max_repeats: int | None, progress: ProgressCallback
    ) -> None:
        self._max_repeats = max_repeats
        self._progress = progress
        cascade = CascadeDetector(locate_eyes=True)
        orl_faces = _load_faces(datasets.list_orl_photos(orl), lambda photo: photo[:, :, 0])
        detections = _load_faces(
            datasets.list_yale_photos(yale), partial(detect_central_face, cascade)
        )
        # ORL comes cropped to the head. Yale does not, and the papers do not give their crop.
        crops: dict[str, Callable[[Image, Face], Image]] = {
            methods.PUBLISHED: _crop_head,
            methods.TUNED: partial(_crop_as_door, cascade),
        }
        self._faces = {("orl", variant): orl_faces for variant in crops} | {
            ("yale", variant): [list(starmap(crop, person)) for person in detections]
            for variant, crop in crops.items()
        }
        self._feature_cache: dict[tuple[object, ...], Floats] = {}

    def run_experiments(self) -> list[ExperimentResult]:
        runs = [
            (spec, protocol) for list_methods, protocol in _EXPERIMENTS for spec in list_methods()
        ]
        return [self._run_experiment(*run) for run in self._progress(runs, len(runs), "Protocols")]

    def run_sweeps(self) -> list[ParameterSweep]:
        """Run the papers' parameter sweeps on the methods as published."""
        rbf = methods.build_published_svd_rbf
        grids = {8: (4, 2), 16: (4, 4), 32: (8, 4), 64: (8, 8)}
        plans: list[tuple[str, SplitProtocol, dict[float, list[MethodSpec]]]] = [
            (
                "Axes on each side",
                _GABOR_YALE,
                {n: methods.list_2d_methods(n) for n in range(2, 13, 2)},
            ),
            (
                "Dimensions",
                _HAAR_ORL,
                {n: methods.list_embedding_methods(n) for n in range(10, 101, 10)},
            ),
            ("alpha", _RBF_YALE, {x: [rbf(alpha=x)] for x in (0.5, 1, 2, 3, 3.5, 4, 5)}),
            ("gamma", _RBF_YALE, {x: [rbf(gamma=x)] for x in (0.2, 0.4, 0.6, 0.8, 1, 1.5, 2)}),
            (
                "Singular values kept",
                _RBF_YALE,
                {n: [rbf(values=n)] for n in (1, 2, 4, 6, 8, 10, 12)},
            ),
            ("Blocks", _RBF_YALE, {n: [rbf(grid=grid)] for n, grid in grids.items()}),
        ]
        return [self._run_sweep(*plan) for plan in self._progress(plans, len(plans), "Sweeps")]

    def _run_sweep(
        self, setting: str, protocol: SplitProtocol, specs_by_value: dict[float, list[MethodSpec]]
    ) -> ParameterSweep:
        short_protocol = replace(protocol, repeats=min(protocol.repeats, _SWEEP_REPEATS))
        lines: dict[str, list[tuple[float, float]]] = {}
        for value, specs in specs_by_value.items():
            for spec in specs:
                accuracy = float(np.mean(self._compute_accuracies(spec, short_protocol)))
                lines.setdefault(spec.method, []).append((value, accuracy))
        return ParameterSweep(f"{next(iter(lines))} on {protocol.dataset}", setting, lines)

    def _run_experiment(self, spec: MethodSpec, protocol: SplitProtocol) -> ExperimentResult:
        accuracies = self._compute_accuracies(spec, protocol)
        distinct = (
            self._compute_accuracies(spec, protocol, keep_duplicates=False)
            if protocol.dataset == "yale"
            else None
        )
        return ExperimentResult(
            method=spec.method,
            variant=spec.variant,
            dataset=protocol.dataset,
            train_per_person=protocol.train,
            accuracy=float(np.mean(accuracies)),
            std=float(np.std(accuracies)),
            published=_PUBLISHED_ACCURACIES.get((spec.method, protocol.dataset, protocol.train)),
            people=protocol.people,
            repeats=len(accuracies),
            accuracy_without_duplicates=float(np.mean(distinct)) if distinct else None,
        )

    def _compute_accuracies(
        self, spec: MethodSpec, protocol: SplitProtocol, *, keep_duplicates: bool = True
    ) -> list[float]:
        faces = self._faces[protocol.dataset, spec.variant]
        key = (spec.extract_features, spec.view_count, protocol.dataset, spec.variant)
        if key not in self._feature_cache:
            views = [[augment_face(face)[: spec.view_count] for face in person] for person in faces]
            self._feature_cache[key] = np.array(
                [[[*map(spec.extract_features, photo)] for photo in person] for person in views]
            )
        repeats = min(protocol.repeats, self._max_repeats or protocol.repeats)
        usable = [
            [*range(len(person))] if keep_duplicates else _list_distinct_indices(person)
            for person in faces
        ]
        splits = _generate_splits(replace(protocol, repeats=repeats), usable)
        with ThreadPoolExecutor(os.cpu_count()) as executor:
            return list(
                executor.map(
                    lambda split: _compute_accuracy(spec, self._feature_cache[key], split), splits
                )
            )


def _crop_as_door(detector: CascadeDetector, photo: Image, face: Face) -> Image:
    return crop_grey_face(align_face(photo, detector.refine(photo, face) or face))


def _crop_head(photo: Image, face: Face) -> Image:
    """Crop from the hair to the chin, as ORL is framed, and equalise the histogram."""
    mouth = face.landmarks[3:].mean(axis=0)
    head = align_face(photo, face.transform(_HEAD_SCALE, mouth * np.float32(1 - _HEAD_SCALE)))
    return cast("Image", cv2.equalizeHist(head[:, _HEAD_MARGIN:-_HEAD_MARGIN, 0]))


def _load_faces(
    groups: datasets.PhotosByPerson, find_face: Callable[[Image], _FaceT]
) -> list[list[_FaceT]]:
    def load_face(path: Path) -> _FaceT:
        try:
            return find_face(read_photo(path))
        except PhotoError as error:
            raise CentreError(f"{path}: {error}") from error

    return [[load_face(path) for path in paths] for paths in groups.values()]


def _list_distinct_indices(faces: Sequence[Image]) -> list[int]:
    return [
        index
        for index, face in enumerate(faces)
        if not any(np.array_equal(face, earlier) for earlier in faces[:index])
    ]


def _generate_splits(protocol: SplitProtocol, usable: list[list[int]]) -> Iterator[Split]:
    """Yield the seeded splits of `protocol`, which are the same for every method."""
    rng = np.random.default_rng(0)
    for _ in range(protocol.repeats):
        orders = [
            rng.permutation(photos).tolist() if protocol.shuffled else photos
            for photos in usable[: protocol.people]
        ]
        yield [
            (order[: protocol.train], order[protocol.train :][: protocol.test]) for order in orders
        ]


def _compute_accuracy(spec: MethodSpec, features: Floats, split: Split) -> float:
    """Return `spec`'s accuracy on `features` (people x photos x views x feature dimensions)."""
    gallery = [np.concatenate(features[person, train]) for person, (train, _) in enumerate(split)]
    probes = [features[person, test, 0] for person, (_, test) in enumerate(split)]
    labels, truth = (np.repeat(range(len(split)), [*map(len, part)]) for part in (gallery, probes))
    training, testing = np.concatenate(gallery), np.concatenate(probes)
    if spec.basis:
        basis = spec.basis(training)
        training, testing = basis.project(training), basis.project(testing)
    return float(np.mean(spec.classifier().fit(training, labels).predict(testing) == truth))
