"""The checks that a bundle must pass before any door installs it."""

from collections.abc import Iterator
from contextlib import suppress

from cloud_matcher.db.connection import Executor
from cloud_matcher.db.models import has_photos, list_offline_face_doors
from cloud_matcher.db.rollouts import PreflightResult, Rollout
from cloud_matcher.recognition.gallery import Gallery
from cloud_matcher.training.registration import BundleRegistrar
from model_registry.errors import ModelError
from model_registry.registry import RegistryEntry


def run_preflight_checks(
    executor: Executor, registrar: BundleRegistrar, rollout: Rollout, gallery: Gallery
) -> PreflightResult:
    """Compare the target of `rollout` with its source. `gallery` is the target's, fully rebuilt."""
    target, source = registrar.registry.get_entry(rollout.target), None
    source_accuracy = target_accuracy = None
    # A damaged source must not block its own replacement.
    with suppress(ModelError):
        source = registrar.registry.get_entry(rollout.source)
    if not rollout.is_return:
        split = registrar.build_holdout_split()
        target_accuracy = registrar.measure_accuracy(target, split)
        with suppress(ModelError):
            source_accuracy = registrar.measure_accuracy(source, split) if source else None

    reasons = list(_find_lost_capabilities(executor, source, target, gallery))
    if source_accuracy and target_accuracy and target_accuracy.is_worse_than(source_accuracy):
        reasons.append(
            f"it measures worse here: {target} {target_accuracy}, where {source} {source_accuracy}"
        )
    # The shadow stage compares with the source, on enrolled people.
    can_compare = source is not None and not rollout.is_return and has_photos(executor)
    return PreflightResult(
        source=source_accuracy,
        target=target_accuracy,
        objections=reasons,
        requires_shadow=can_compare and not (target_accuracy and target_accuracy.is_conclusive),
    )


def _find_lost_capabilities(
    executor: Executor, source: RegistryEntry | None, target: RegistryEntry, gallery: Gallery
) -> Iterator[str]:
    if has_photos(executor) and gallery.calibration is None:
        limits = gallery.pipeline.size_limit_text.removesuffix(".")
        yield f"{limits}, and it could use the photos of {len(gallery.people):,}"
    if not target.manifest.liveness and (source is None or source.manifest.liveness):
        yield "it has no liveness check, so a photo would open the doors"
    door_names = list_offline_face_doors(executor)
    if door_names and not target.manifest.supports_template_matching:
        yield f"{', '.join(door_names)} could no longer match faces while offline"
