"""Pipeline definitions: the extractor, classifiers, calibrator and gallery size limits of each."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from cloud_matcher.errors import CentreError
from cloud_matcher.recognition.calibration import (
    Calibrator,
    GaussianCalibrator,
)
from cloud_matcher.recognition.classifiers import BAND_WEIGHTS
from cloud_matcher.recognition.leave_people_out import (
    WAVELET_TAIL,
    BasisLayout,
    LeavePeopleOutCalibrator,
)
from model_registry.extractors.fusion import BLOCK_SIZE, GABOR_SIZE
from model_registry.extractors.wavelets import BAND_TRANSFORMS
from model_registry.manifest import EmbedderInput

if TYPE_CHECKING:
    from cloud_matcher.recognition.classifiers.base import Classifier

CUSTOM_EXTRACTOR = "own"


@dataclass(frozen=True)
class ClassifierFactory:
    """Imports its class on use: scikit-learn is large, and the default pipeline never needs it."""

    path: str
    """The module in `classifiers`, and the class."""

    row_count: int | None = None

    def __call__(self) -> Classifier:
        module_name, class_name = self.path.split(".")
        module = import_module(f"cloud_matcher.recognition.classifiers.{module_name}")
        arguments = () if self.row_count is None else (self.row_count,)
        classifier: Classifier = getattr(module, class_name)(*arguments)
        return classifier


_COSINE = ClassifierFactory("cosine.CosineClassifier")
_WHITENED_COSINE = ClassifierFactory("cosine.WhitenedCosineClassifier")


@dataclass(frozen=True)
class ExtractorSpec:
    """The part of a pipeline that runs at the door."""

    extractor: str
    detector: Literal["yunet", "cascade"]
    row_count: int = 1
    """The number of rows when the vector is read as a matrix."""

    embedder: EmbedderInput | None = None
    custom_graph_path: Path | None = None
    custom_licence: str = "not stated"
    revision: int = 1
    """Increment on any code change that alters the vectors. It is hashed into the feature space."""


@dataclass(frozen=True)
class Pipeline:
    name: str
    extractor_spec: ExtractorSpec
    open_set_classifier: Callable[[], Classifier]
    """Its scores are compared with the calibrated threshold, to accept or reject a face."""

    closed_set_classifier: Callable[[], Classifier] | None = None
    """Its scores cannot reject an impostor, but a match requires it to pick the same person."""

    calibrator: Calibrator = LeavePeopleOutCalibrator()  # noqa: RUF009  (it is frozen)
    min_people: int = 10
    max_people: int = 1_000

    @property
    def is_trained(self) -> bool:
        """Whether fitting is more than averaging each person's vectors."""
        return self.closed_set_classifier is not None or self.open_set_classifier != _COSINE

    @property
    def is_incremental(self) -> bool:
        """Whether a gallery can add or remove one person without reading the others' templates."""
        return not self.is_trained and self.extractor_spec.extractor == "sface"

    @property
    def hyperparameters(self) -> list[object]:
        """Everything except the photos that a fitted gallery depends on."""
        factories = (self.open_set_classifier, self.closed_set_classifier)
        parameters = [factory().get_params() for factory in factories if factory]
        return [self.name, self.calibrator, *parameters]

    def supports_size(self, person_count: int) -> bool:
        return self.min_people <= person_count <= self.max_people

    @property
    def size_limit_text(self) -> str:
        people = f"{self.min_people:,} to {self.max_people:,} people"
        return f"{self.name} opens doors only while {people} are enrolled."


_EXTRACTOR_SPECS = {
    spec.extractor: spec
    for spec in (
        ExtractorSpec("sface", "yunet", embedder=EmbedderInput(), revision=2),
        ExtractorSpec("gabor", "cascade", row_count=40),
        ExtractorSpec("wavelet-pca", "cascade"),
        ExtractorSpec("block-svd", "cascade", row_count=32),
        ExtractorSpec("haar-pca", "cascade", row_count=4),
    )
}
_CLOSED_SET_CLASSIFIERS: dict[str, Callable[[int], ClassifierFactory]] = {
    "2dkda": partial(ClassifierFactory, "kda.KdaClassifier"),
    "bp": lambda _: ClassifierFactory("bp.BpClassifier"),
    "rbf": partial(ClassifierFactory, "rbf.RbfClassifier"),
    "lle-svm": partial(ClassifierFactory, "lle_svm.LleSvmClassifier"),
}
# Its extractor and classifier share one vector layout, so neither joins any other.
FUSION = Pipeline(
    "fusion",
    ExtractorSpec("fusion", "cascade"),
    ClassifierFactory("fusion.FusionClassifier"),
    calibrator=LeavePeopleOutCalibrator(BasisLayout(GABOR_SIZE + BLOCK_SIZE, band_count=1)),
)
_PRESETS = {
    "sface": "sface+cosine",
    "wavelet-pca-bp": "wavelet-pca+bp",
    "gabor-2dkda": "gabor+2dkda",
    "block-svd-rbf": "block-svd+rbf",
    "haar-lle-svm": "haar-pca+lle-svm",
}
# Measured on half of the people in Labeled Faces in the Wild; see docs/accuracy.md.
SFACE_CALIBRATOR = GaussianCalibrator(mean=0.111, deviation=0.087)


def get_pipeline(name: str, custom_spec: ExtractorSpec | None = None) -> Pipeline:
    """Return the preset or `extractor+classifier` pipeline `name`.

    `custom_spec` describes the site's own embedder. Raise `CentreError` for an invalid combination.
    """
    name = name.lower()
    extractor, _, classifier = (
        (_PRESETS | {CUSTOM_EXTRACTOR: f"{CUSTOM_EXTRACTOR}+cosine"}).get(name, name).partition("+")
    )
    if (extractor == CUSTOM_EXTRACTOR) != (custom_spec is not None):
        raise CentreError(
            f"an embedder's manifest goes with the pipeline {CUSTOM_EXTRACTOR!r}, and only with it"
        )
    if name == FUSION.name:
        return FUSION
    spec = custom_spec or _EXTRACTOR_SPECS.get(extractor)
    if spec is None or classifier not in ("cosine", *_CLOSED_SET_CLASSIFIERS):
        raise CentreError(
            f"there is no pipeline {name!r}. Choose from {', '.join(PIPELINES)}; or join one of"
            f" {', '.join([*_EXTRACTOR_SPECS, CUSTOM_EXTRACTOR])} to one of cosine,"
            f" {', '.join(_CLOSED_SET_CLASSIFIERS)} with a +"
        )
    if classifier == "lle-svm" and spec.row_count > len(BAND_WEIGHTS):
        raise CentreError(
            f"lle-svm fuses up to {len(BAND_WEIGHTS)} bands; {extractor} has {spec.row_count}"
        )

    factory = _CLOSED_SET_CLASSIFIERS.get(classifier)
    closed_set = factory(spec.row_count) if factory else None
    if extractor in ("gabor", "block-svd"):
        # On these homogeneous rows 2DKDA rejects impostors best, and it also identifies.
        kda = _CLOSED_SET_CLASSIFIERS["2dkda"](spec.row_count)
        confirming = _WHITENED_COSINE if classifier == "cosine" else closed_set
        return Pipeline(name, spec, kda, None if classifier == "2dkda" else confirming)
    open_set = _COSINE if spec.embedder else _WHITENED_COSINE
    if extractor in BAND_TRANSFORMS:
        calibrator = LeavePeopleOutCalibrator(BasisLayout(0, spec.row_count), WAVELET_TAIL)
        return Pipeline(name, spec, open_set, closed_set, calibrator)
    if extractor != "sface":
        return Pipeline(name, spec, open_set, closed_set)
    if closed_set:
        return Pipeline(name, spec, open_set, closed_set, SFACE_CALIBRATOR)
    return Pipeline(name, spec, open_set, None, SFACE_CALIBRATOR, min_people=1, max_people=100_000)


PIPELINES = {name: get_pipeline(name) for name in (*_PRESETS, FUSION.name)}
SFACE, GABOR_2DKDA = PIPELINES["sface"], PIPELINES["gabor-2dkda"]
