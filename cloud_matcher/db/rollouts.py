"""Rollouts, and the door statistics that their gates evaluate."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from broker.messages import ModelStatus, ShadowResult
from cloud_matcher.db.access import DOOR_OFFLINE_TIMEOUT
from cloud_matcher.db.connection import Executor
from model_registry.manifest import FrozenModel
from model_registry.model_card import Accuracy
from model_registry.rollout.gates import AttemptStats, DoorMetrics, ShadowStats
from model_registry.rollout.plan import CandidateDoor, RolloutOptions, RolloutStage
from model_registry.rollout.transitions import RolloutState

_Row = dict[str, Any]


class PreflightResult(FrozenModel):
    """The accuracy of both versions, and the reasons to reject the rollout."""

    source: Accuracy | None = None
    target: Accuracy | None = None
    objections: list[str] = []  # noqa: RUF012  (pydantic copies it)
    requires_shadow: bool = False
    """Whether the site's photos were too few to compare the versions."""


@dataclass(frozen=True)
class Rollout:
    id: int
    source: int
    target: int
    is_return: bool
    terms: RolloutOptions
    started_by: str
    started_at: datetime
    stage: RolloutStage
    wave: int
    last_wave: int
    paused: bool
    hurried: bool
    watched_since: datetime | None
    findings: PreflightResult | None
    ended_at: datetime | None
    cause: str | None

    @property
    def can_be_undone(self) -> bool:
        """Whether `roll_back_rollout` applies, which includes retrying a rejected rollback."""
        is_unfinished = self.stage is not RolloutStage.DONE
        return self.ended_at is None or self.is_return == is_unfinished

    @property
    def is_shadow_required(self) -> bool:
        return bool(self.findings and self.findings.requires_shadow and not self.terms.force)

    @property
    def state(self) -> RolloutState:
        return RolloutState(self.stage, self.wave, self.paused, self.hurried, self.watched_since)


@dataclass(frozen=True)
class DoorModelStatus:
    """The versions assigned to a door, and the model status that it last reported."""

    id: str
    name: str
    online: bool
    has_reported: bool
    models: ModelStatus | None
    run_version: int
    shadow_version: int | None
    pinned: bool
    wave: int | None

    @property
    def has_no_camera(self) -> bool:
        return self.has_reported and self.models is None


@dataclass(frozen=True)
class ShadowMismatch:
    at: datetime
    door: str
    old_reason: str
    old_person: str | None
    new_reason: str
    new_person: str | None


def list_rollouts(executor: Executor, limit: int) -> list[Rollout]:
    """Return the latest `limit` rollouts, newest first."""
    return [_parse_rollout(row) for row in executor.fetch_all(_Row, "list_rollouts", limit)]


def find_latest_rollout(executor: Executor) -> Rollout | None:
    return next(iter(list_rollouts(executor, 1)), None)


def find_active_rollout(executor: Executor) -> Rollout | None:
    latest = find_latest_rollout(executor)
    return latest if latest and not latest.ended_at else None


def insert_rollout(
    executor: Executor,
    source: int,
    target: int,
    options: RolloutOptions,
    actor: str,
    *,
    is_return: bool,
) -> int:
    """Insert a rollout from version `source` to version `target`, and return its id."""
    values = source, target, is_return, options.model_dump_json(), actor
    return int(executor.fetch_scalar("insert_rollout", *values))


def insert_rollout_doors(executor: Executor, rollout_id: int, waves: Mapping[str, int]) -> None:
    rows = [(rollout_id, door_id, wave) for door_id, wave in waves.items()]
    executor.execute_many("insert_rollout_doors", rows)


def save_preflight_result(executor: Executor, rollout_id: int, result: PreflightResult) -> None:
    executor.execute("save_preflight_result", result.model_dump_json(), rollout_id)


def set_rollout_stage(
    executor: Executor, rollout_id: int, stage: RolloutStage, wave: int, cause: str | None
) -> None:
    executor.execute("set_rollout_stage", id=rollout_id, stage=stage, wave=wave, cause=cause)


def set_observation_start(executor: Executor, started_at: datetime | None) -> bool:
    """Set when the active rollout's observation period began. Return False if none is active."""
    return executor.execute("set_observation_start", started_at) > 0


def set_rollout_paused(executor: Executor, *, paused: bool) -> None:
    executor.execute("set_rollout_paused", paused)


def skip_rollout_wait(executor: Executor) -> None:
    executor.execute("skip_rollout_wait")


def unpin_rollout_doors(executor: Executor, rollout: Rollout) -> None:
    """Unpin the doors of `rollout` that are pinned to its target."""
    executor.execute("unpin_rollout_doors", rollout.target, rollout.id)


def list_candidate_doors(executor: Executor, source: int) -> list[CandidateDoor]:
    """Return the doors that a rollout may update, with their visit counts on version `source`."""
    rows = executor.fetch_all(
        _Row, "list_candidate_doors", offline_after=DOOR_OFFLINE_TIMEOUT, source=source
    )
    return [CandidateDoor(row["id"], row["online"], row["visits"]) for row in rows]


def list_door_model_statuses(executor: Executor, rollout: Rollout | None) -> list[DoorModelStatus]:
    """Return every door in service, with its wave in `rollout`."""
    rows = executor.fetch_all(
        _Row,
        "list_door_model_statuses",
        offline_after=DOOR_OFFLINE_TIMEOUT,
        rollout_id=rollout and rollout.id,
    )
    for row in rows:
        if row["models"] is not None:
            row["models"] = ModelStatus.model_validate(row["models"])
    return [DoorModelStatus(**row) for row in rows]


def list_shadow_stats(executor: Executor, rollout_id: int) -> dict[str, ShadowStats]:
    """Return the outcomes of the shadow comparisons, by door id."""
    rows = executor.fetch_all(_Row, "list_shadow_stats", rollout_id)
    return {row.pop("door_id"): ShadowStats(**row) for row in rows}


def list_shadow_mismatches(
    executor: Executor, *, person: str | None = None, limit: int | None
) -> list[ShadowMismatch]:
    return executor.fetch_all(ShadowMismatch, "list_shadow_mismatches", person=person, limit=limit)


def insert_comparison(
    executor: Executor,
    door_id: str,
    result: ShadowResult,
    outcome: str,
    reasons: tuple[str, str],
    person_ids: tuple[str | None, str | None],
) -> None:
    """Store a shadow `result`. `reasons` and `person_ids` are the old model's, then the new's."""
    executor.execute(
        "insert_comparison",
        door=door_id,
        bundle=result.bundle,
        nonce=result.primary_request.nonce,
        outcome=outcome,
        old_reason=reasons[0],
        new_reason=reasons[1],
        old_person=person_ids[0],
        new_person=person_ids[1],
    )


def delete_comparisons(executor: Executor) -> None:
    executor.execute("delete_comparisons")


def load_door_metrics(executor: Executor, rollout: Rollout) -> list[DoorMetrics]:
    """Return the gates' input, omitting doors that are pinned, revoked or have no camera."""
    is_shadow_stage = rollout.stage is RolloutStage.SHADOW
    shadow_stats = list_shadow_stats(executor, rollout.id) if is_shadow_stage else {}
    attempt_stats = _list_attempt_stats(executor, rollout.id)
    metrics = []
    for door in list_door_model_statuses(executor, rollout):
        if door.wave is None or door.pinned or door.has_no_camera:
            continue
        models = door.models or ModelStatus()
        has_rejected = door.online and models.is_rejected and models.installing == rollout.target
        before, after = attempt_stats.get(door.id, (AttemptStats(), AttemptStats()))
        metrics.append(
            DoorMetrics(
                door.name,
                door.wave,
                door.online,
                ready=rollout.target
                in (models.running, models.shadow if is_shadow_stage else None),
                error_message=models.error_message if has_rejected else None,
                step=models.step,
                before=before,
                after=after,
                shadow_stats=shadow_stats.get(door.id, ShadowStats()),
            )
        )
    return metrics


def _list_attempt_stats(
    executor: Executor, rollout_id: int
) -> dict[str, tuple[AttemptStats, AttemptStats]]:
    """Return each updated door's statistics on the source version and on the target version."""
    return {
        row["door_id"]: (_parse_attempt_stats(row["before"]), _parse_attempt_stats(row["after"]))
        for row in executor.fetch_all(_Row, "list_attempt_stats", rollout_id)
    }


def _parse_attempt_stats(row: _Row) -> AttemptStats:
    return AttemptStats(
        row["tries"], row["errors"], row["visits"], row["refused"], row["median_ms"]
    )


def _parse_rollout(row: _Row) -> Rollout:
    row["terms"], row["stage"] = (
        RolloutOptions.model_validate(row["terms"]),
        RolloutStage(row["stage"]),
    )
    row["findings"] = row["findings"] and PreflightResult.model_validate(row["findings"])
    return Rollout(**row)
