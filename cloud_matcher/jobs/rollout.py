"""Advances the active rollout through its stages. All of its state is in Postgres."""

import logging
import threading
import time
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from typing import assert_never

from cloud_matcher.cache.galleries import GalleryManager
from cloud_matcher.db import rollouts
from cloud_matcher.db.models import approve_bundle, lock_model_assignments
from cloud_matcher.db.rollouts import PreflightResult, Rollout
from cloud_matcher.errors import DatabaseError, WorkerError
from cloud_matcher.jobs.rollout_preflight import run_preflight_checks
from cloud_matcher.services.context import AuditedTransaction, ServiceContext
from cloud_matcher.services.rollout_status import format_wave
from cloud_matcher.services.rollouts import transition_rollout
from cloud_matcher.timeouts import CentreTimeouts
from cloud_matcher.training.registration import BundleRegistrar
from model_registry.errors import ModelError
from model_registry.rollout import transitions
from model_registry.rollout.plan import CANARY, RolloutStage

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.2
# Limits evaluating the gates to a fifth of this thread's time.
_IDLE_TO_WORK_RATIO = 4


class RolloutController:
    def __init__(
        self,
        context: ServiceContext,
        registrar: BundleRegistrar,
        galleries: GalleryManager,
        timeouts: CentreTimeouts,
    ) -> None:
        self._context = context
        self._registrar = registrar
        self._galleries = galleries
        self._timeouts = timeouts

    def run(self, stop: threading.Event) -> None:
        delay = _POLL_SECONDS
        with suppress(DatabaseError):
            # Time during which no controller ran must not count towards the observation period.
            if rollouts.set_observation_start(self._context.database, None):
                delay = self._timeouts.rollout_startup_delay_seconds
        while not stop.wait(delay):
            try:
                delay = self.run_once()
            except DatabaseError:
                delay = _POLL_SECONDS

    def run_once(self) -> float:
        """Take the active rollout's next step, and return the seconds until the next run."""
        started_at = time.monotonic()
        rollout = rollouts.find_active_rollout(self._context.database)
        if rollout and rollout.findings is None:
            self._run_preflight(rollout)
        elif rollout:
            self._apply_next_action()
            return max(_POLL_SECONDS, _IDLE_TO_WORK_RATIO * (time.monotonic() - started_at))
        return _POLL_SECONDS

    def _run_preflight(self, rollout: Rollout) -> None:
        """Check the target once its gallery is fitted, then start or reject the rollout."""
        face_matcher, rejection_reason = self._galleries.get_fit_result(rollout.target)
        result = None
        try:
            if face_matcher and not rejection_reason:
                result = run_preflight_checks(
                    self._context.database, self._registrar, rollout, face_matcher.gallery
                )
        except (ModelError, WorkerError) as error:
            rejection_reason = str(error)
        if not (result or rejection_reason):
            return
        with self._context.begin_transaction() as transaction:
            lock_model_assignments(transaction)
            current = rollouts.find_active_rollout(transaction)
            if not current or (current.id, current.target) != (rollout.id, rollout.target):
                return
            result = result or PreflightResult()
            rollouts.save_preflight_result(transaction, rollout.id, result)
            if result.objections and not rollout.terms.force:
                rejection_reason = "; ".join(result.objections)
            if rejection_reason:
                _enter_stage(transaction, current, RolloutStage.REFUSED, cause=rejection_reason)
            else:
                _start_first_stage(transaction, replace(current, findings=result))

    def _apply_next_action(self) -> None:
        with self._context.begin_transaction() as transaction:
            lock_model_assignments(transaction)
            rollout = rollouts.find_active_rollout(transaction)
            if not rollout or rollout.findings is None:
                return
            if rollout.stage is RolloutStage.PREPARING:
                _start_first_stage(transaction, rollout)
                return
            now, metrics = datetime.now(UTC), rollouts.load_door_metrics(transaction, rollout)
            match action := transitions.get_next_action(rollout.state, rollout.terms, metrics, now):
                case transitions.Advance(stage, wave):
                    _enter_stage(transaction, rollout, stage, wave)
                case transitions.RollBack(cause):
                    _enter_stage(
                        transaction, rollout, RolloutStage.ROLLED_BACK, rollout.wave, cause
                    )
                case transitions.StartObservation():
                    rollouts.set_observation_start(transaction, now)
                case transitions.Wait():
                    pass
                case _:
                    assert_never(action)


def _start_first_stage(transaction: AuditedTransaction, rollout: Rollout) -> None:
    if not rollout.paused:
        approve_bundle(transaction, rollout.target)
        has_shadow = rollout.terms.shadow or rollout.is_shadow_required
        first_stage = RolloutStage.SHADOW if has_shadow else RolloutStage.MOVING
        _enter_stage(transaction, rollout, RolloutStage.DONE if rollout.is_return else first_stage)


def _enter_stage(
    transaction: AuditedTransaction,
    rollout: Rollout,
    stage: RolloutStage,
    wave: int = CANARY,
    cause: str | None = None,
) -> None:
    transition_rollout(transaction, rollout, stage, wave, cause)
    level = logging.WARNING if cause else logging.INFO
    log.log(
        level, "Rollout of version %d: %s, %s", rollout.target, stage, cause or format_wave(wave)
    )
