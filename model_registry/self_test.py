"""Checks that a bundle reproduces the outputs that were recorded when it was built.

Run as a module with a bundle's path, it isolates a model that may crash, hang or exhaust memory.
"""

import math
import sys
from pathlib import Path
from typing import cast

import cv2
import numpy as np

from model_registry.bundle import Bundle, pack_array
from model_registry.errors import ModelError
from model_registry.model import FaceModel
from model_registry.process_limits import limit_memory
from model_registry.vision.face import Face, Floats, Image
from model_registry.vision.geometry import ALIGNED_SIDE, resize_portably

# Frozen: stored bundles record the boxes that were detected at this scale.
_DETECTION_SCALE = 2.5
_MAX_MEMORY_GIB = 2
_SIDE = 2 * ALIGNED_SIDE
_FACE = Face(np.array([62, 60, 100, 120], np.float32), np.zeros((5, 2), np.float32))
# Centre, half-axes and colour of each ellipse. Both detectors detect the drawing as a face.
_HEAD = [((112, 96), (56, 62), (30, 35, 45)), ((112, 120), (47, 61), (140, 165, 205))]
_EYE = [
    (106, (14, 9), (100, 120, 160)),
    (94, (13, 3), (40, 45, 60)),
    (107, (9, 4), (190, 190, 200)),
    (107, (5, 5), (30, 30, 35)),
]
_NOSE_AND_MOUTH = [
    ((112, 120), (5, 15), (165, 190, 225)),
    ((112, 136), (10, 3), (85, 100, 140)),
    ((112, 153), (18, 5), (80, 85, 150)),
]
# Relative to each output's norm. Processors round differently, a quantised network amplifies that
# to whole quantisation steps, and a detector's box changes discontinuously.
_TOLERANCES = {"detector": 0.1, "extractor": 0.1, "liveness": 0.02}


def draw_synthetic_face() -> Image:
    """Draw a synthetic face, so that a bundle contains no photo of a person."""
    image = np.full((_SIDE, _SIDE, 3), (96, 88, 80), np.uint8)
    eyes = [((x, y), *ellipse) for y, *ellipse in _EYE for x in (92, 132)]
    for centre, axes, colour in (*_HEAD, *eyes, *_NOSE_AND_MOUTH):
        cv2.ellipse(image, centre, axes, 0, 0, 360, colour, cv2.FILLED, cv2.LINE_AA)
    return cast("Image", cv2.GaussianBlur(image, (0, 0), 1.5))


def record_outputs(model: FaceModel) -> dict[str, bytes]:
    """Return the bundle members that hold the self-test's input and `model`'s outputs."""
    image = draw_synthetic_face()
    outputs = {
        _get_member_name(component): pack_array(output)
        for component, output in _compute_outputs(model, image).items()
    }
    return {_get_member_name("picture"): pack_array(image), **outputs}


def load_tested_model(bundle: Bundle) -> FaceModel:
    model = FaceModel.load(bundle)
    if failed := list_mismatched_components(model, bundle):
        raise ModelError(f"the bundle failed its self-test: its {failed[0]} gives a wrong answer")
    return model


def run_self_test(bundle_bytes: bytes) -> int:
    """Return the dimensions of the bundle's vectors. Raise ModelError if the self-test fails."""
    return load_tested_model(Bundle(bundle_bytes)).extractor.dimensions


def list_mismatched_components(model: FaceModel, bundle: Bundle) -> list[str]:
    """Return the components of `model` whose outputs differ from those recorded in `bundle`."""
    # Negated, so that NaN is a mismatch.
    return [name for name, error in measure_errors(model, bundle).items() if not error < 1]


def measure_errors(model: FaceModel, bundle: Bundle) -> dict[str, float]:
    """Return each component's distance from its recorded output, as a fraction of its tolerance."""
    image = bundle.read_array(_get_member_name("picture")).astype(np.uint8)
    if image.shape != (_SIDE, _SIDE, 3):
        raise ModelError(f"the bundle's self-test picture has the wrong size: {image.shape}")
    try:
        outputs = _compute_outputs(model, image)
    except (ValueError, IndexError, cv2.error) as error:
        raise ModelError(f"the bundle failed its self-test: {error}") from error
    return {
        component: _compute_relative_error(output, bundle.read_array(_get_member_name(component)))
        / _TOLERANCES[component]
        for component, output in outputs.items()
    }


def _compute_outputs(model: FaceModel, image: Image) -> dict[str, Floats]:
    """Run each component on an input that is bit-identical on every processor."""
    liveness_score = model.liveness.compute_score(image, _FACE) if model.liveness else 1.0
    aligned = resize_portably(image, ALIGNED_SIDE)
    downscaled = resize_portably(aligned, round(_SIDE / _DETECTION_SCALE))
    # With a `min_size` of 0, the detector does not resize its input again.
    faces = model.detector.detect(downscaled, min_size=0)
    return {
        "detector": np.array([face.transform(_DETECTION_SCALE).box for face in faces], np.float32),
        "extractor": model.extractor.extract_features(aligned),
        "liveness": np.array([liveness_score, 1 - liveness_score], np.float32),
    }


def _compute_relative_error(output: Floats, expected: Floats) -> float:
    """Return infinity if the shapes differ, or if `expected` is empty or zero."""
    expected_norm = float(np.linalg.norm(expected))
    if output.shape != expected.shape or expected_norm == 0:
        return math.inf
    return float(np.linalg.norm(output - expected)) / expected_norm


def _get_member_name(component: str) -> str:
    return f"self-test-{component}.npy"


if __name__ == "__main__":
    limit_memory(_MAX_MEMORY_GIB * 2**30)
    try:
        load_tested_model(Bundle(Path(sys.argv[1])))
    except ModelError as error:
        sys.exit(str(error))
