"""Reports the model version at each door, and the progress of the latest rollout."""

from dataclasses import dataclass
from datetime import UTC, datetime

from broker.messages import ModelStatus
from cloud_matcher.db import rollouts
from cloud_matcher.db.models import (
    MissingTemplate,
    get_rebuild_progress,
    get_site_model,
    list_deleted_versions,
)
from cloud_matcher.db.rollouts import DoorModelStatus, Rollout, ShadowMismatch
from cloud_matcher.services import models
from cloud_matcher.services.context import ModelContext
from model_registry.model_card import MIN_CONCLUSIVE_PROBES
from model_registry.rollout import transitions
from model_registry.rollout.gates import ShadowStats
from model_registry.rollout.plan import CANARY, RolloutStage

_MAX_MISMATCHES = 20


@dataclass(frozen=True)
class DoorRolloutStatus:
    door: str
    online: bool
    running: int | None
    """The version that the door last reported."""

    wanted: int
    pinned: bool
    wave: int | None
    stage: str
    problem: str | None
    holds_deleted: list[int]
    """The deleted versions that the door removes when it is next online."""

    shadow: ShadowStats | None

    @property
    def is_settled(self) -> bool:
        is_blocked = not self.online or self.problem is not None or self.stage == "no camera"
        return is_blocked or self.running == self.wanted


@dataclass(frozen=True)
class RolloutStatus:
    headline: str
    warnings: list[str]
    version: int
    """The version that a door runs, unless it is pinned or a rollout has updated it."""

    pipelines: dict[int, str]
    rollout: Rollout | None
    photos_needed_for: int
    photos_needed: list[MissingTemplate]
    disagreements: list[ShadowMismatch]
    """The latest mismatches of the rollout's shadow stage."""

    doors: list[DoorRolloutStatus]

    @property
    def is_settled(self) -> bool:
        has_ended = self.rollout is None or self.rollout.ended_at is not None
        return has_ended and all(door.is_settled for door in self.doors)


def get_rollout_status(context: ModelContext) -> RolloutStatus:
    database = context.database
    latest = rollouts.find_latest_rollout(database)
    active = latest if latest and not latest.ended_at else None
    pipelines = {model.version: model.manifest.pipeline for model in models.list_models(context)}
    deleted = list_deleted_versions(database)
    shadow_stats = rollouts.list_shadow_stats(database, latest.id) if latest else {}
    version = get_site_model(database).version
    candidate = (
        latest.target if latest and (active or latest.stage is RolloutStage.REFUSED) else version
    )
    return RolloutStatus(
        _format_headline(context, latest, version, pipelines),
        models.list_model_warnings(context),
        version,
        pipelines,
        latest,
        candidate,
        models.list_missing_templates(context, candidate) if candidate in pipelines else [],
        rollouts.list_shadow_mismatches(database, limit=_MAX_MISMATCHES),
        [
            _build_door_status(door, active, deleted, shadow_stats.get(door.id))
            for door in rollouts.list_door_model_statuses(database, active)
        ],
    )


def format_wave(wave: int) -> str:
    return "canary" if wave == CANARY else f"wave {wave}"


def _format_headline(
    context: ModelContext, rollout: Rollout | None, version: int, pipelines: dict[int, str]
) -> str:
    def format_version(number: int) -> str:
        return f"version {number} ({pipelines.get(number, 'deleted')})"

    site = f"The site is on {format_version(version)}."
    if rollout is None:
        return site
    source, target = format_version(rollout.source), format_version(rollout.target)
    if rollout.ended_at:
        if rollout.cause is None:
            return site
        outcome = "refused" if rollout.stage is RolloutStage.REFUSED else "rolled back"
        return f"{site} The rollout of {target} was {outcome}: {rollout.cause}."
    progress = str(rollout.stage)
    if rollout.stage is RolloutStage.MOVING:
        progress = format_wave(rollout.wave)
        if rollout.wave != CANARY:
            progress += f" of {rollout.last_wave}"
    elif rollout.stage is RolloutStage.SHADOW and rollout.is_shadow_required:
        progress += f" (required, with under {MIN_CONCLUSIVE_PROBES} held-back photos to measure)"
    if rollout.paused:
        progress += ", paused"
    elif reason := _find_wait_reason(context, rollout):
        progress += f", waiting for {reason}"
    return f"From {source} to {target}: {progress}."


def _find_wait_reason(context: ModelContext, rollout: Rollout) -> str | None:
    if rollout.stage is RolloutStage.PREPARING:
        feature_space = context.registry.get_entry(rollout.target).manifest.feature_space
        processed_count, photo_count = get_rebuild_progress(context.database, feature_space)
        if processed_count < photo_count:
            return f"templates: {processed_count:,} of {photo_count:,} photos"
        return "the centre's checks"
    metrics = rollouts.load_door_metrics(context.database, rollout)
    action = transitions.get_next_action(rollout.state, rollout.terms, metrics, datetime.now(UTC))
    return action.reason if isinstance(action, transitions.Wait) else None


def _build_door_status(
    door: DoorModelStatus, rollout: Rollout | None, deleted: set[int], shadow: ShadowStats | None
) -> DoorRolloutStatus:
    reported = door.models or ModelStatus()
    return DoorRolloutStatus(
        door.name,
        door.online,
        reported.running,
        door.run_version,
        door.pinned,
        door.wave,
        _format_door_stage(door, reported, rollout),
        reported.error_message if door.online else None,
        sorted(deleted.intersection(reported.installed_versions)),
        shadow,
    )


def _format_door_stage(
    door: DoorModelStatus, reported: ModelStatus, rollout: Rollout | None
) -> str:
    lacks_shadow = door.shadow_version and not reported.shadow
    is_in_later_wave = rollout and door.wave is not None and door.run_version != rollout.target
    failure = "failed" if reported.is_rejected else "stalled"
    # The first stage whose condition holds applies.
    conditions = {
        "no camera": door.has_no_camera,
        "offline": not door.online,
        f"{failure} while {reported.step}": reported.error_message,
        str(reported.step): reported.step,
        "told to install": reported.running != door.run_version or lacks_shadow,
        "pinned": door.pinned,
        "shadowing": reported.shadow,
        "waiting its turn": is_in_later_wave,
    }
    return next((stage for stage, applies in conditions.items() if applies), "up to date")
