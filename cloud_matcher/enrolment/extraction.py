"""Cropping faces and extracting their templates, in worker processes."""

import hashlib
from typing import NamedTuple

from cloud_matcher.enrolment.photos import align_crop, crop_photo_file
from cloud_matcher.workers.pool import WorkerPool
from model_registry.bundle import Bundle
from model_registry.model import FaceModel
from model_registry.vision.face import Floats, Image

_model_by_digest: dict[bytes, FaceModel] = {}
"""In a worker, the model that it used last."""


class ExtractedFace(NamedTuple):
    crop: bytes
    aligned: Image
    vectors: Floats


class FaceExtractor:
    """Thread-safe. It holds the bundle's content, since a refit may delete the file meanwhile."""

    def __init__(self, bundle_bytes: bytes, workers: WorkerPool) -> None:
        self._bundle_bytes = bundle_bytes
        self._digest = hashlib.sha256(bundle_bytes).digest()
        self._workers = workers

    def extract_face(self, image: bytes, *, is_crop: bool) -> ExtractedFace:
        """Process `image`: a photo file's content, or a stored crop. Raises PhotoError."""
        # A bundle is larger than most photos, so it is sent only to a worker that lacks it.
        for bundle_bytes in (None, self._bundle_bytes):
            if face := self._workers.call(
                _extract_face, self._digest, bundle_bytes, image, is_crop=is_crop
            ):
                return face
        raise AssertionError("the worker ignored bundle_bytes")


def _extract_face(
    digest: bytes, bundle_bytes: bytes | None, image: bytes, *, is_crop: bool
) -> ExtractedFace | None:
    """Return None if `bundle_bytes` is None, and the bundle with `digest` is not loaded."""
    if digest not in _model_by_digest:
        if bundle_bytes is None:
            return None
        _model_by_digest.clear()
        _model_by_digest[digest] = FaceModel.load(Bundle(bundle_bytes))
    model = _model_by_digest[digest]
    crop = image if is_crop else crop_photo_file(model.detector, image)
    aligned = align_crop(model.detector, crop).aligned
    return ExtractedFace(crop, aligned, model.extractor.build_template(aligned))
