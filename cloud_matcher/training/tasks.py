"""The steps of training that run in a worker process. They use neither Postgres nor a key."""

from cloud_matcher.db.faces import Photo
from cloud_matcher.recognition.gallery import Gallery
from cloud_matcher.recognition.pipelines import ExtractorSpec, get_pipeline
from cloud_matcher.training import builder
from cloud_matcher.training.downloads import ModelFiles
from cloud_matcher.training.holdout import HoldoutSplit
from cloud_matcher.training.model_card import build_metadata, build_pipeline
from model_registry.bundle import Bundle
from model_registry.manifest import Manifest
from model_registry.model_card import Accuracy, BundleMetadata, CalibrationSpec
from model_registry.self_test import load_tested_model
from model_registry.vision.face import Image, Template


def build_bundle(
    pipeline_name: str, custom_spec: ExtractorSpec | None, files: ModelFiles, *, liveness: bool
) -> bytes:
    return builder.build_bundle(get_pipeline(pipeline_name, custom_spec), files, liveness=liveness)


def replace_basis(bundle_bytes: bytes, faces: dict[str, list[Image]]) -> bytes:
    return builder.replace_basis(Bundle(bundle_bytes), faces)


def measure_bundle(
    bundle_bytes: bytes, calibration: CalibrationSpec, origin: str
) -> BundleMetadata:
    """Return the bundle's metadata, without the parts that depend on the site's people."""
    model = load_tested_model(Bundle(bundle_bytes))
    return build_metadata(model, build_pipeline(model.manifest, calibration), origin)


def compute_accuracy(
    manifest: Manifest,
    calibration: CalibrationSpec,
    split: HoldoutSplit,
    templates: list[tuple[Photo, Template]],
) -> Accuracy:
    return split.compute_accuracy(build_pipeline(manifest, calibration), dict(templates))


def fit_gallery(
    manifest: Manifest,
    calibration: CalibrationSpec,
    templates: dict[str, list[Template]],
    stranger_rate: float,
) -> bytes:
    """Return the arrays for `Gallery.from_bytes`. The pipeline must support this many people."""
    gallery = Gallery.fit(build_pipeline(manifest, calibration), templates, stranger_rate)
    if arrays := gallery.to_bytes():
        return arrays
    raise ValueError(f"{manifest.pipeline} has no classifier for {len(templates)} people")
