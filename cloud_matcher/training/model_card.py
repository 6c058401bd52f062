"""Building a bundle's metadata, and reconstructing its pipeline from that metadata."""

import platform
import time
from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime
from importlib.metadata import version
from statistics import median

import numpy as np

from cloud_matcher.recognition.calibration import GaussianCalibrator
from cloud_matcher.recognition.pipelines import (
    CUSTOM_EXTRACTOR,
    ExtractorSpec,
    Pipeline,
    get_pipeline,
)
from model_registry.manifest import Manifest
from model_registry.model import FaceModel
from model_registry.model_card import (
    BundleMetadata,
    CalibrationSpec,
    InferenceTimings,
    ModelCard,
    ScoreDistribution,
)
from model_registry.self_test import draw_synthetic_face
from model_registry.vision.geometry import align_face

_FRAME_SHAPE = (720, 1280)
_MIN_FACE_PIXELS = 86
_TIMING_RUNS = 5


def build_metadata(model: FaceModel, pipeline: Pipeline, origin: str) -> BundleMetadata:
    card = ModelCard(
        made_at=datetime.now(UTC),
        origin=origin,
        doorward=version("doorward"),
        fewest_people=pipeline.min_people,
        most_people=pipeline.max_people,
        accuracy=None,
        speed=_measure_inference(model),
    )
    return BundleMetadata(calibration=describe_calibration(pipeline), card=card)


def describe_calibration(pipeline: Pipeline) -> CalibrationSpec:
    if isinstance(calibrator := pipeline.calibrator, GaussianCalibrator):
        curve = ScoreDistribution(mean=calibrator.mean, deviation=calibrator.deviation)
        return CalibrationSpec(method="known-curve", curve=curve)
    return CalibrationSpec(method="leave-people-out")


def build_pipeline(manifest: Manifest, calibration: CalibrationSpec) -> Pipeline:
    custom_spec = (
        ExtractorSpec(CUSTOM_EXTRACTOR, "yunet", embedder=manifest.embedder)
        if manifest.extractor == CUSTOM_EXTRACTOR
        else None
    )
    pipeline = get_pipeline(manifest.pipeline, custom_spec)
    if curve := calibration.curve:
        return replace(pipeline, calibrator=GaussianCalibrator(curve.mean, curve.deviation))
    return pipeline


def _measure_inference(model: FaceModel) -> InferenceTimings:
    image = draw_synthetic_face()
    margins = [((side - len(image)) // 2,) * 2 for side in _FRAME_SHAPE]
    frame = np.pad(image, [*margins, (0, 0)], mode="edge")
    faces = model.detector.detect(frame, _MIN_FACE_PIXELS)

    def process_face() -> None:
        for detection in faces[:1]:
            face = model.detector.refine(frame, detection) or detection
            model.extractor.extract_features(align_face(frame, face))
            if model.liveness:
                model.liveness.compute_score(frame, face)

    return InferenceTimings(
        machine=platform.machine(),
        detect_ms=_measure_median_ms(lambda: model.detector.detect(frame, _MIN_FACE_PIXELS)),
        face_ms=_measure_median_ms(process_face),
        dimensions=model.extractor.dimensions,
    )


def _measure_median_ms(function: Callable[[], object]) -> float:
    """Measure CPU time, because a worker of low priority is often preempted."""
    durations = []
    for _ in range(_TIMING_RUNS):
        started_at = time.process_time()
        function()
        durations.append(time.process_time() - started_at)
    return round(median(durations) * 1000, 1)
