"""Updating or refitting one bundle version's gallery whenever the enrolled photos change."""

import hashlib
import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Set
from functools import partial
from typing import NamedTuple

from cloud_matcher.cache.face_matcher import FaceMatcher, compute_generation
from cloud_matcher.cache.gallery_update import update_face_matcher
from cloud_matcher.cache.site import SiteCache
from cloud_matcher.db.faces import FaceRepository, Photo, group_by_person
from cloud_matcher.errors import DatabaseError, WorkerError
from cloud_matcher.recognition.gallery import Gallery
from cloud_matcher.recognition.pipelines import Pipeline
from cloud_matcher.training import tasks
from cloud_matcher.training.model_card import build_pipeline
from cloud_matcher.training.templates import load_templates
from cloud_matcher.workers.pool import TRAINING_WORKERS
from model_registry.bundle import Bundle
from model_registry.errors import ModelError
from model_registry.model_card import CalibrationSpec
from model_registry.registry import RegistryEntry
from model_registry.self_test import run_self_test
from model_registry.vision.face import Template

log = logging.getLogger(__name__)

_MIN_INTERVAL_SECONDS, _MAX_INTERVAL_SECONDS = 0.05, 1.0
_RETRY_SECONDS = 10.0


class TrainerDependencies(NamedTuple):
    load_bundle: Callable[[int], tuple[RegistryEntry, Bundle]]
    faces: FaceRepository
    stranger_rate: float


class _TestedBundle(NamedTuple):
    bundle: Bundle
    calibration: CalibrationSpec
    dimensions: int


class GalleryTrainer:
    """The previous `face_matcher` stays in use until its replacement is fitted."""

    def __init__(self, version: int, dependencies: TrainerDependencies, cache: SiteCache) -> None:
        self.version = version
        self.face_matcher: FaceMatcher | None = None
        self.error_message: str | None = None
        self.stop = threading.Event()
        self._dependencies = dependencies
        self._cache = cache
        self._loaded: _TestedBundle | None = None
        self._templates: dict[Photo, Template] = {}
        self._fitted_photos_version: int | None = None

    def run(self) -> None:
        while self._cache.photos_changed.wait_for_change(self._fitted_photos_version, self.stop):
            started_at = time.monotonic()
            self.refit()
            # An import changes photos continuously, and needs the CPU more.
            duration = time.monotonic() - started_at
            interval = min(max(duration, _MIN_INTERVAL_SECONDS), _MAX_INTERVAL_SECONDS)
            self.stop.wait(_RETRY_SECONDS if self.error_message else interval)

    def refit(self) -> None:
        photos_version = self._cache.photos_changed.version
        try:
            face_matcher = self._train()
        except DatabaseError:
            return
        except Exception as error:  # a bad bundle must not stop the centre, and card access with it
            if str(error) != self.error_message:
                is_bug = not isinstance(error, ModelError | WorkerError)
                log.error("Cannot serve version %d: %s", self.version, error, exc_info=is_bug)
            self.error_message = str(error)
        else:
            if face_matcher and not self.stop.is_set():
                self.face_matcher = face_matcher
                log.info("Gallery of version %d: %s", self.version, face_matcher.gallery)
                self._fitted_photos_version, self.error_message = photos_version, None
                self._cache.desired_state_changed.notify()

    def _train(self) -> FaceMatcher | None:
        """Once `stop` is set, the result is None or may lack templates."""
        bundle, calibration, _ = self._load_bundle()
        pipeline = build_pipeline(bundle.manifest, calibration)
        if pipeline.is_incremental:
            stranger_rate = self._dependencies.stranger_rate
            return update_face_matcher(
                self.face_matcher
                or self._build_face_matcher(Gallery.fit(pipeline, {}, stranger_rate), ()),
                self._cache.photos_changed.find_changed_keys(self._fitted_photos_version),
                partial(self._load_templates, bundle),
                stranger_rate,
            )
        photos = self._cache.list_photos()
        templates = {photo: value for photo, value in self._templates.items() if photo in photos}
        templates |= self._load_templates(bundle, photos - templates.keys())
        if self.stop.is_set():
            return None
        self._templates = templates
        gallery = self._fit_gallery(pipeline, templates)
        return self._build_face_matcher(gallery, templates)

    def _load_templates(self, bundle: Bundle, photos: Set[Photo]) -> dict[Photo, Template]:
        faces = self._dependencies.faces
        return load_templates(photos, bundle, faces, lambda: not self.stop.is_set())

    def _build_face_matcher(self, gallery: Gallery, photos: Collection[Photo]) -> FaceMatcher:
        bundle, _, dimensions = self._load_bundle()
        fitted_photos = defaultdict(list)
        for photo in photos:
            fitted_photos[photo.person].append(photo.id)
        return FaceMatcher(
            bundle.manifest,
            dimensions,
            gallery,
            self._cache.cardholders,
            fitted_photos,
            compute_generation(f"{self.version:x}", (photo.id for photo in photos)),
        )

    def _load_bundle(self) -> _TestedBundle:
        if self._loaded is None:
            entry, bundle = self._dependencies.load_bundle(self.version)
            # In memory, since a retired version's file is deleted while doors may still run it.
            bundle = Bundle(bundle.read_bytes())
            dimensions = TRAINING_WORKERS.call(run_self_test, bundle.read_bytes())
            if not bundle.manifest.liveness:
                log.warning("Version %d has no liveness check: a photo passes", self.version)
            self._loaded = _TestedBundle(bundle, entry.calibration, dimensions)
        return self._loaded

    def _fit_gallery(self, pipeline: Pipeline, templates: dict[Photo, Template]) -> Gallery:
        """Fit a gallery in a worker. It is stored, so that a restart need not fit it again."""
        faces, stranger_rate = self._dependencies.faces, self._dependencies.stranger_rate
        (bundle, calibration, _), by_person = self._load_bundle(), group_by_person(templates)
        if not pipeline.supports_size(len(by_person)):
            return Gallery(pipeline, list(by_person))
        feature_space = bundle.manifest.feature_space
        inputs = [feature_space, stranger_rate, *pipeline.hyperparameters, *sorted(templates)]
        fingerprint = hashlib.sha256(repr(inputs).encode()).hexdigest()
        if not (arrays := faces.find_classifier(self.version, fingerprint)):
            arrays = TRAINING_WORKERS.call(
                tasks.fit_gallery, bundle.manifest, calibration, by_person, stranger_rate
            )
            faces.save_classifier(self.version, fingerprint, arrays, templates)
        return Gallery.from_bytes(pipeline, arrays)
