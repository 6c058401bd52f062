"""Rebuilding templates, in any feature space, from the stored crops."""

import logging
import random
from collections.abc import Callable, Set
from concurrent.futures import ThreadPoolExecutor

from cloud_matcher.db.faces import FaceRepository, Photo
from cloud_matcher.enrolment.extraction import FaceExtractor
from cloud_matcher.errors import PhotoError
from cloud_matcher.workers.pool import MAX_WORKERS, TRAINING_WORKERS
from model_registry.bundle import Bundle
from model_registry.vision.face import Template

log = logging.getLogger(__name__)

_RESERVED_CORES = 1
_PHOTO_BATCH_SIZE = 200


def load_templates(
    photos: Set[Photo],
    bundle: Bundle,
    faces: FaceRepository,
    should_continue: Callable[[], bool] = lambda: True,
) -> dict[Photo, Template]:
    """Return the templates of the `photos` that `bundle` can use, building the missing ones.

    Each is stored when built, so a run that `should_continue` cancels can be resumed.
    """
    feature_space = bundle.manifest.feature_space

    def build_template(photo: Photo) -> None:
        if not should_continue():
            return
        try:
            face = extractor.extract_face(faces.load_crop(photo), is_crop=True)
        except PhotoError as error:
            log.warning(
                "%s cannot use a photo of person %s: %s", feature_space, photo.person, error
            )
            faces.mark_unusable(photo, feature_space, str(error))
        else:
            faces.upsert_template(photo, feature_space, face.vectors)

    templates = faces.load_templates(feature_space, photos)
    missing = list(photos - templates.keys() - faces.list_unusable_photos(feature_space))
    if not missing:
        return templates
    extractor = FaceExtractor(bundle.read_bytes(), TRAINING_WORKERS)
    # Each matcher uses its own order and loads what the others have stored, to share the work.
    random.shuffle(missing)
    with ThreadPoolExecutor(max(MAX_WORKERS - _RESERVED_CORES, 1)) as executor:
        for start in range(0, len(missing), _PHOTO_BATCH_SIZE):
            batch = missing[start : start + _PHOTO_BATCH_SIZE]
            templates |= faces.load_templates(feature_space, batch)
            unbuilt = set(batch) - templates.keys()
            list(executor.map(build_template, unbuilt))
            # Read back, since storing rounds them, and every process must have the same values.
            templates |= faces.load_templates(feature_space, unbuilt)
    return templates
