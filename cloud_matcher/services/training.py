"""Trains, evaluates, exports and imports model versions."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

from cloud_matcher.audit_actions import AuditAction
from cloud_matcher.db.faces import FaceRepository
from cloud_matcher.db.models import MissingTemplate
from cloud_matcher.errors import CentreError
from cloud_matcher.recognition.pipelines import CUSTOM_EXTRACTOR, Pipeline
from cloud_matcher.services import models
from cloud_matcher.services.context import ModelContext
from cloud_matcher.services.models import ModelVersion
from cloud_matcher.services.outcome import record_applied_actions
from cloud_matcher.training import bundle_archive, tasks
from cloud_matcher.training.builder import build_manifest, select_detector, strip_basis_id
from cloud_matcher.training.registration import BundleRegistrar
from cloud_matcher.workers.pool import TRAINING_WORKERS
from model_registry.bundle import MAX_BUNDLE_BYTES
from model_registry.model_card import Accuracy, InferenceTimings
from model_registry.registry import RegistryEntry


@dataclass(frozen=True)
class ModelEvaluation:
    version: int
    pipeline: str
    liveness: bool
    accuracy: Accuracy | None
    speed: InferenceTimings
    photos_needed: list[MissingTemplate]


def create_registrar(context: ModelContext) -> BundleRegistrar:
    faces = FaceRepository(context.database, context.keys)
    return BundleRegistrar(context.registry, faces, context.stranger_rate)


def train_model(
    context: ModelContext, pipeline: Pipeline, *, liveness: bool | None = None
) -> ModelVersion:
    """Register a new version without assigning it. `liveness` defaults to the current version's."""
    liveness = _resolve_liveness(context, liveness=liveness)
    spec, files = pipeline.extractor_spec, context.create_model_files()
    custom_spec = spec if spec.extractor == CUSTOM_EXTRACTOR else None
    bundle_bytes = TRAINING_WORKERS.call(
        tasks.build_bundle, pipeline.name, custom_spec, files, liveness=liveness
    )
    entry = create_registrar(context).register_bundle(bundle_bytes, pipeline, "trained here")
    return _audit_new_version(context, AuditAction.MODEL_TRAIN, entry)


def get_or_train_version(
    context: ModelContext, pipeline: Pipeline, *, liveness: bool | None = None
) -> int:
    """Return an existing version that `train_model` would reproduce, or else train one."""
    liveness = _resolve_liveness(context, liveness=liveness)
    pipeline = select_detector(pipeline, context.create_model_files(), liveness=liveness)
    manifest = build_manifest(pipeline, liveness=liveness)
    matches = [
        model
        for model in models.list_models(context)
        if model.state != "retired" and strip_basis_id(model.manifest) == manifest
    ]
    best = max(matches, key=lambda model: (model.state == "current", model.version), default=None)
    return (best or train_model(context, pipeline, liveness=liveness)).version


def compare_models(context: ModelContext, versions: Sequence[int]) -> list[ModelEvaluation]:
    """Evaluate `versions` on one hold-out split of the people who are enrolled now."""
    entries = [models.get_usable_entry(context, context.database, version) for version in versions]
    registrar = create_registrar(context)
    split = registrar.build_holdout_split()
    return [
        ModelEvaluation(
            entry.version,
            entry.manifest.pipeline,
            bool(entry.manifest.liveness),
            registrar.measure_accuracy(entry, split),
            entry.card.speed,
            models.list_missing_templates(context, entry.version),
        )
        for entry in entries
    ]


def export_model(context: ModelContext, version: int) -> bytes:
    models.get_usable_entry(context, context.database, version)
    content = bundle_archive.export_bundle(context.registry, version)
    with context.begin_transaction() as transaction:
        digest = hashlib.sha256(content).hexdigest()
        transaction.add_audit_entry(AuditAction.MODEL_EXPORT, version=version, sha256=digest)
    return content


def import_model(context: ModelContext, content: bytes, sha256: str | None = None) -> ModelVersion:
    """Register `content` without assigning it. The same content again gives the same version."""
    if len(content) > MAX_BUNDLE_BYTES:
        raise CentreError(f"a bundle is at most {MAX_BUNDLE_BYTES // 2**20} MiB")
    digest = hashlib.sha256(content).hexdigest()
    if sha256 is not None and sha256.strip().lower() != digest:
        raise CentreError(f"the file's SHA-256 is {digest}, not the one given; copy it again")
    origin = f"imported from a file with SHA-256 {digest}"
    for model in models.list_models(context):
        if model.card.origin == origin and model.state != "retired":
            return model
    bundle_bytes, pipeline = bundle_archive.unpack_archive(content, context.registry)
    entry = create_registrar(context).register_bundle(bundle_bytes, pipeline, origin)
    return _audit_new_version(context, AuditAction.MODEL_IMPORT, entry)


def _resolve_liveness(context: ModelContext, *, liveness: bool | None) -> bool:
    return bool(context.get_current_model().manifest.liveness) if liveness is None else liveness


def _audit_new_version(
    context: ModelContext, action: AuditAction, entry: RegistryEntry
) -> ModelVersion:
    record_applied_actions([action])  # the registry's files do not roll back
    with context.begin_transaction() as transaction:
        transaction.add_audit_entry(
            action,
            version=entry.version,
            pipeline=entry.manifest.pipeline,
            liveness=bool(entry.manifest.liveness),
            sha256=entry.sha256,
        )
    return models.get_model(context, entry.version)
