"""Fitting a bundle to a site's people, evaluating it, and adding it to the registry."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby, islice

from cloud_matcher.db.faces import FaceRepository
from cloud_matcher.enrolment.extraction import FaceExtractor
from cloud_matcher.errors import PhotoError
from cloud_matcher.recognition.pipelines import Pipeline
from cloud_matcher.training import tasks
from cloud_matcher.training.builder import MAX_BASIS_PEOPLE, has_basis
from cloud_matcher.training.holdout import HoldoutSplit
from cloud_matcher.training.model_card import build_pipeline, describe_calibration
from cloud_matcher.training.templates import load_templates
from cloud_matcher.workers.pool import TRAINING_WORKERS
from model_registry.bundle import Bundle
from model_registry.model_card import Accuracy, CalibrationSpec
from model_registry.registry import Registry, RegistryEntry
from model_registry.self_test import run_self_test
from model_registry.vision.face import Image


@dataclass(frozen=True)
class BundleRegistrar:
    registry: Registry
    faces: FaceRepository
    stranger_rate: float

    def register_bundle(
        self, bundle_bytes: bytes, pipeline: Pipeline, origin: str
    ) -> RegistryEntry:
        """Register `bundle_bytes`, replacing any basis with one fitted on the site's people."""
        fitted_on = {}
        if has_basis(Bundle(bundle_bytes).manifest):
            # A new basis records new self-test outputs, which would hide a fault in the old ones.
            TRAINING_WORKERS.call(run_self_test, bundle_bytes)
            fitted_on = dict(islice(self._load_aligned_faces(bundle_bytes), MAX_BASIS_PEOPLE))
            if len(fitted_on) < pipeline.min_people:
                fitted_on = {}
            images = {person: list(by_photo.values()) for person, by_photo in fitted_on.items()}
            bundle_bytes = TRAINING_WORKERS.call(tasks.replace_basis, bundle_bytes, images)
        bundle, calibration = Bundle(bundle_bytes), describe_calibration(pipeline)
        metadata = TRAINING_WORKERS.call(tasks.measure_bundle, bundle_bytes, calibration, origin)
        accuracy = self._evaluate_bundle(self.build_holdout_split(), bundle, calibration)
        card = metadata.card.model_copy(update={"accuracy": accuracy})
        photos = {person: list(by_photo) for person, by_photo in fitted_on.items()}
        metadata = metadata.model_copy(update={"card": card, "fitted_on": photos})
        return self.registry.add_bundle(bundle_bytes, bundle.manifest, metadata)

    def refit_bundle(self, entry: RegistryEntry) -> RegistryEntry:
        bundle_bytes = self.registry.load_bundle(entry.version).read_bytes()
        return self.register_bundle(
            TRAINING_WORKERS.call(tasks.replace_basis, bundle_bytes, {}),
            build_pipeline(entry.manifest, entry.calibration),
            f"version {entry.version}, refitted",
        )

    def build_holdout_split(self) -> HoldoutSplit:
        return HoldoutSplit.from_photos(self.faces.list_photos(), self.stranger_rate)

    def measure_accuracy(self, entry: RegistryEntry, split: HoldoutSplit) -> Accuracy | None:
        if (cached := entry.card.accuracy) and cached.gallery == split.fingerprint:
            return cached
        bundle = self.registry.load_bundle(entry.version)
        return self._evaluate_bundle(split, bundle, entry.calibration)

    def _evaluate_bundle(
        self, split: HoldoutSplit, bundle: Bundle, calibration: CalibrationSpec
    ) -> Accuracy | None:
        templates = list(load_templates(split.photos, bundle, self.faces).items())
        if not split.probes:
            return None
        return TRAINING_WORKERS.call(
            tasks.compute_accuracy, bundle.manifest, calibration, split, templates
        )

    def _load_aligned_faces(self, bundle_bytes: bytes) -> Iterator[tuple[str, dict[str, Image]]]:
        """Yield each person who has a usable photo, with the aligned faces by photo id."""
        extractor = FaceExtractor(bundle_bytes, TRAINING_WORKERS)
        for person, photos in groupby(self.faces.list_photos(), lambda photo: photo.person):
            aligned = {}
            for photo in photos:
                with suppress(PhotoError):
                    crop = self.faces.load_crop(photo)
                    aligned[photo.id] = extractor.extract_face(crop, is_crop=True).aligned
            if aligned:
                yield person, aligned
