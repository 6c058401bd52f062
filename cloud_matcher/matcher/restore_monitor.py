"""Detecting, from doors' checkpoints, a restore or a rollback that has undone a revocation."""

import logging
import threading
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import cache, lru_cache, partial
from typing import NamedTuple

from broker.messages import DoorStatus
from cloud_matcher.cache.change_signal import ChangeSignal
from cloud_matcher.cache.site import SiteCache
from cloud_matcher.checkpoints import Checkpoint, verify_proof
from cloud_matcher.db import recovery, review
from cloud_matcher.db.audit import get_last_revocation, lock_audit_log
from cloud_matcher.db.connection import Database, Executor
from cloud_matcher.db.entities import list_entities
from cloud_matcher.db.review import CheckpointResult
from cloud_matcher.errors import DatabaseError
from cloud_matcher.keys import SiteKeys
from cloud_matcher.matcher.status import is_recent_status

log = logging.getLogger(__name__)

_DEBOUNCE_SECONDS = 0.1
_CACHE_SYNC_TIMEOUT_SECONDS = 2


class DoorReport(NamedTuple):
    proven: frozenset[Checkpoint] = frozenset()
    unproven: frozenset[int] = frozenset()
    """From a door of 0.2.0. They can be forged, so they count only soon after a restore."""

    revocation_ahead: int | None = None
    """The door's last revocation, if this matcher's is lower."""

    is_recent: bool = False
    hold_state: tuple[object, ...] = ()
    """Changes when the site is restored, held or released, so that the door is compared again."""


class RestoreMonitor:
    """An old copy of the site is as valid as the latest, so only doors can show that it is old."""

    def __init__(self, database: Database, keys: SiteKeys, cache: SiteCache) -> None:
        self._database = database
        # Nearly every status has the same proof.
        self._verify_proof = lru_cache(partial(verify_proof, keys))
        self._cache = cache
        self._pending: dict[str, DoorReport] = {}
        self._compared_reports: dict[str, DoorReport] = {}
        self._compared_checkpoints: set[Checkpoint] = set()
        self._superseded_revocations: dict[str, int | None] = {}
        self._changed = ChangeSignal()

    def admit_status(self, door_id: str, status: DoorStatus) -> bool:
        """Queue `status` for comparison, and return whether the door may have a reply yet.

        A reply could unlock the door and replace its checkpoint. The door resends in a moment.
        """
        control, policy = self._cache.control_state, self._cache.doors.get(door_id)
        if control is None or policy is None:
            return False
        freshness, watermarks = self._cache.freshness, control.watermarks
        proven = frozenset(filter(None, map(self._verify_proof, status.checkpoint_proofs)))
        is_ahead = status.last_revocation > freshness.last_revocation
        report = DoorReport(
            proven,
            frozenset(status.restore_checkpoints) - {item.sequence_number for item in proven},
            status.last_revocation if is_ahead else None,
            is_recent_status(status, freshness.get_unix_time()),
            (watermarks.unverified_restore, policy.lockdown),
        )
        if report != self._compared_reports.get(door_id):
            self._superseded_revocations.pop(door_id, None)
            self._submit_report(door_id, report)
        uncompared = proven - self._compared_checkpoints - {watermarks.restore_checkpoint}
        return not uncompared or self._database.is_unavailable

    def submit_unknown_door(self, door_id: str) -> None:
        """Report a device that has a site certificate, but is revoked or unknown."""
        control = self._cache.control_state
        if control and control.watermarks.unverified_restore:
            self._submit_report(door_id, DoorReport())

    def find_superseded_revocation(self, door_id: str) -> int | None:
        """Return the door's last revocation, if the site lacks it and is released all the same."""
        return self._superseded_revocations.get(door_id)

    def run(self, stop: threading.Event) -> None:
        version = None
        while version := self._changed.wait_for_change(version, stop):
            # No retry is needed: every door reports again within seconds.
            with suppress(DatabaseError):
                self.compare_pending_reports()
            stop.wait(_DEBOUNCE_SECONDS)

    def compare_pending_reports(self) -> None:
        """Hold the site if a door's report conflicts with it, and record each door's result."""
        database = self._database
        reports = {door_id: self._pending.pop(door_id) for door_id in list(self._pending)}
        # A rollback that the cache has detected is left to the centre, which has the journal.
        if not reports or self._cache.is_ahead_of_database:
            return
        if conflicts := _find_conflicts(database, reports):
            self._hold_site({door_id: reports[door_id] for door_id in conflicts})
            if not self._cache.wait_until_current(_CACHE_SYNC_TIMEOUT_SECONDS):
                return
        agreeing = {door_id: reports[door_id] for door_id in reports.keys() - conflicts}
        if recovery.is_under_review(database):
            recent_ids = [door_id for door_id, report in agreeing.items() if report.is_recent]
            results = [CheckpointResult(door_id, is_conflict=False) for door_id in recent_ids]
            review.save_checkpoint_results(database, results)
        else:
            self._supersede_revocations(agreeing)
        self._compared_reports.update(reports)
        self._compared_checkpoints.update(*(report.proven for report in reports.values()))

    def _submit_report(self, door_id: str, report: DoorReport) -> None:
        self._pending[door_id] = report
        self._changed.notify()

    def _hold_site(self, reports: Mapping[str, DoorReport]) -> None:
        with self._database.transaction() as transaction:
            # Compared again under this lock, as a replay or an approval may just have settled it.
            lock_audit_log(transaction)
            if not (conflicts := _find_conflicts(transaction, reports)):
                return
            is_rollback = recovery.find_unverified_restore(transaction) is None
            if recovery.hold_for_review(transaction):
                log.error(
                    "Door %s knows of a change that the site has lost, so no door opens until the"
                    " site is approved: doorward review",
                    min(conflicts),
                )
            review.save_checkpoint_results(
                transaction, [*conflicts.values()], is_rollback=is_rollback
            )

    def _supersede_revocations(self, reports: Mapping[str, DoorReport]) -> None:
        """Let doors forget a revocation that the database lacks, not just this matcher's cache."""
        last_revocation = get_last_revocation(self._database).sequence_number
        for door_id, report in reports.items():
            if report.revocation_ahead and report.revocation_ahead > last_revocation:
                self._superseded_revocations[door_id] = report.revocation_ahead


def _find_conflicts(
    executor: Executor, reports: Mapping[str, DoorReport]
) -> dict[str, CheckpointResult]:
    """Return a result, by door id, for each door that knows of something that the site lacks."""
    is_lost = cache(partial(review.is_proven_checkpoint_lost, executor))
    suspect_ids = _list_unproven_conflicts(executor, reports)
    conflicts = {}
    for door_id, report in reports.items():
        lost_times = [checkpoint.occurred_at for checkpoint in filter(is_lost, report.proven)]
        if lost_times or door_id in suspect_ids:
            lost_at = max(lost_times, default=None)
            conflicts[door_id] = CheckpointResult(door_id, is_conflict=True, lost_at=lost_at)
    return conflicts


def _list_unproven_conflicts(
    executor: Executor, reports: Mapping[str, DoorReport]
) -> Collection[str]:
    """Return the doors that an unverified restore lacks, or whose unproven checkpoint it lost."""
    if not (restore := recovery.find_unverified_restore(executor)):
        return ()
    is_lost = cache(partial(recovery.is_checkpoint_lost, executor, restore))
    known_ids = {door.id for door in list_entities(executor, "any_door")}
    return {
        door_id
        for door_id, report in reports.items()
        if door_id not in known_ids or any(map(is_lost, report.unproven))
    }
