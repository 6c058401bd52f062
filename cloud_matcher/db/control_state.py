"""What operators and jobs require of doors besides their policies, and what doors report back."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from datetime import datetime, timedelta
from typing import NamedTuple
from uuid import UUID

from broker.messages import DoorStatus
from cloud_matcher.checkpoints import Checkpoint
from cloud_matcher.db.audit import get_offline_list_revision
from cloud_matcher.db.card_enrolments import OpenCardEnrolment, load_open_card_enrolments
from cloud_matcher.db.connection import Executor
from cloud_matcher.db.enrolments import REQUIRED_CAPTURE_COUNT
from cloud_matcher.db.models import list_deleted_versions
from cloud_matcher.db.recovery import find_last_restore_checkpoint, find_unverified_restore


class RecentAlarm(NamedTuple):
    door_id: str
    reason: str
    is_acknowledged: bool
    expires_at: datetime


class DoorToken(NamedTuple):
    """Identifies an enrolment session, or an operator's acceptance of a camera's view."""

    door_id: str
    id: UUID
    expires_at: datetime


class DoorAssignment(NamedTuple):
    door_id: str
    run: int
    shadow: int | None


class RemoteUnlock(NamedTuple):
    id: bytes
    operator: str
    remaining_time: timedelta


class AuditWatermarks(NamedTuple):
    """Sequence numbers in the audit log."""

    revision: int
    restore_checkpoint: Checkpoint | None = None
    unverified_restore: int | None = None


class ControlState(NamedTuple):
    """The mappings are by door id."""

    alarms: Mapping[str, Sequence[RecentAlarm]]
    enrolments: Mapping[str, DoorToken]
    assignments: Mapping[str, DoorAssignment]
    deleted_versions: Set[int]
    watermarks: AuditWatermarks
    view_acceptances: Mapping[str, DoorToken]
    required_versions: Set[int]
    """Those that some door is assigned to run."""

    card_enrolments: Mapping[str, OpenCardEnrolment]


def load_control_state(executor: Executor) -> ControlState:
    alarms = defaultdict(list)
    for alarm in executor.fetch_all(RecentAlarm, "load_recent_alarms"):
        alarms[alarm.door_id].append(alarm)
    enrolments = executor.fetch_all(DoorToken, "load_open_enrolments", REQUIRED_CAPTURE_COUNT)
    assignments = executor.fetch_all(DoorAssignment, "load_door_assignments")
    return ControlState(
        dict(alarms),
        {enrolment.door_id: enrolment for enrolment in enrolments},
        {assignment.door_id: assignment for assignment in assignments},
        list_deleted_versions(executor),
        _load_watermarks(executor),
        {row.door_id: row for row in executor.fetch_all(DoorToken, "load_view_acceptances")},
        {assignment.run for assignment in assignments},
        load_open_card_enrolments(executor),
    )


def _load_watermarks(executor: Executor) -> AuditWatermarks:
    unverified, checkpoint = (
        find_unverified_restore(executor),
        find_last_restore_checkpoint(executor),
    )
    restore = unverified.sequence_number if unverified else None
    return AuditWatermarks(get_offline_list_revision(executor), checkpoint, restore)


def list_doors_to_unlock(executor: Executor) -> list[str]:
    """Delete expired remote unlocks, and return the ids of the doors that have one pending."""
    return executor.fetch_column("list_doors_to_unlock")


def claim_remote_unlocks(executor: Executor, door_id: str) -> list[RemoteUnlock]:
    return executor.fetch_all(RemoteUnlock, "claim_remote_unlocks", door_id)


def build_status_row(status: DoorStatus) -> dict[str, object]:
    """Return the stored columns of `status` that change only when the door's state does."""
    return {
        "posture": status.effective_mode,
        "unlocked": status.unlocked,
        "open": status.open,
        "conditions": status.active_faults,
        "revision": status.revision,
        "expires": status.expires,
        "models": status.models and status.models.model_dump(),
        "reader_sides": status.reader_sides,
    }


def save_door_statuses(
    executor: Executor, statuses: Mapping[str, tuple[float, DoorStatus]]
) -> None:
    """Store `statuses`, which maps a door's id to the Unix time of receipt and its status."""
    rows = [
        {"door": door_id, "at": received_at, "issued": status.desired_state_issued_ns / 1e9}
        | build_status_row(status)
        for door_id, (received_at, status) in statuses.items()
    ]
    executor.execute("save_door_statuses", json.dumps(rows))


def list_doors_with_later_state(executor: Executor, issued_after: datetime) -> set[str]:
    """Return the ids of the doors that have applied a desired state from after `issued_after`."""
    return set(executor.fetch_column("list_doors_with_later_state", issued_after))


def request_desired_states(executor: Executor, door_ids: list[str]) -> None:
    """Make the matchers send `door_ids` their desired states, even if those are unchanged."""
    executor.execute("request_desired_states", door_ids)


def raise_offline_alarms(executor: Executor, last_seen_before: datetime) -> None:
    executor.execute("raise_offline_alarms", last_seen_before)


def raise_duress_alarm(executor: Executor, door_id: str, person_id: str, request: bytes) -> None:
    """Raise the alarm for the request whose digest is `request`."""
    executor.execute("raise_duress_alarm", door_id, person_id, request)
