"""Doors, their reported status, and operators' commands to them."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from cloud_matcher.access.enums import (
    AuthenticationMode,
    Direction,
    DoorMode,
    DoorOverride,
    OfflineMode,
)
from cloud_matcher.db.access import DOOR_OFFLINE_TIMEOUT
from cloud_matcher.db.audit import OFFLINE_LIST_ACTIONS
from cloud_matcher.db.connection import Executor, Transaction


@dataclass(frozen=True)
class Door:
    id: str
    name: str
    zone: str | None
    direction: str
    policy: str
    mode: str
    schedule: str | None
    offline: str
    panel: bool
    snapshots: bool
    free_exit: bool
    first_person: bool
    added_at: datetime
    revoked_at: datetime | None
    seen_at: datetime | None
    online: bool
    reported_posture: str | None
    """The door reports this field and the next three, so they are unknown while it is offline."""

    unlocked: bool | None
    open: bool | None
    conditions: list[str]
    missed_revocations: int
    """The number of revocations made since its offline list was built."""

    posture: str | None = None
    """The effective mode that its policy requires now."""


@dataclass(frozen=True)
class MissedRevocation:
    door: str
    at: datetime
    action: str
    person: str | None
    list_expires_at: datetime
    """From this time the door denies everyone, until it reconnects."""


def list_doors(executor: Executor, door_id: str | None = None) -> list[Door]:
    """Return the door `door_id`, or every door if it is None, with `posture` unset."""
    return executor.fetch_all(
        Door, "list_doors", silence=DOOR_OFFLINE_TIMEOUT, id=door_id, actions=OFFLINE_LIST_ACTIONS
    )


def has_stale_online_door(executor: Executor) -> bool:
    """Return whether the offline list of any online door predates a revocation."""
    return bool(
        executor.fetch_scalar("has_stale_online_door", OFFLINE_LIST_ACTIONS, DOOR_OFFLINE_TIMEOUT)
    )


def list_missed_revocations(executor: Executor) -> list[MissedRevocation]:
    return executor.fetch_all(MissedRevocation, "list_missed_revocations", OFFLINE_LIST_ACTIONS)


def insert_door(executor: Executor, door_id: str, name: str, zone_id: str) -> None:
    executor.execute("insert_door", door_id, name, zone_id)


def update_door(
    executor: Executor,
    door_id: str,
    *,
    name: str | None,
    zone_id: str | None,
    direction: Direction | None,
    policy: AuthenticationMode | None,
    mode: DoorMode | None,
    schedule_id: str | None,
    offline_mode: OfflineMode | None,
    has_panel: bool | None,
    has_snapshots: bool | None,
    has_free_exit: bool | None,
    requires_first_person: bool | None,
) -> None:
    """Write the values that are not None. `schedule_id` is written whenever `mode` is."""
    executor.execute(
        "update_door",
        id=door_id,
        name=name,
        zone=zone_id,
        direction=direction,
        policy=policy,
        mode=mode,
        schedule=schedule_id,
        offline=offline_mode,
        panel=has_panel,
        snapshots=has_snapshots,
        free_exit=has_free_exit,
        first_person=requires_first_person,
    )


def revoke_door(executor: Executor, door_id: str) -> None:
    executor.execute("revoke_door", door_id)


def set_hold(
    executor: Executor, door_id: str, hold: DoorOverride | None, duration: timedelta | None
) -> None:
    executor.execute("set_hold", hold, duration, door_id)


def set_pending_open_hold(executor: Executor, door_id: str, expires_at: datetime) -> None:
    executor.execute("set_pending_open_hold", expires_at, door_id)


def clear_pending_open_hold(executor: Executor, door_id: str, expires_at: datetime) -> bool:
    """Return False if the door's pending hold is no longer the one that ends at `expires_at`."""
    return executor.execute("clear_pending_open_hold", door_id, expires_at) > 0


def end_open_holds(executor: Executor, scope_id: str) -> None:
    """End the open holds in `scope_id`, which is "site", a zone's id or a door's id."""
    executor.execute("end_open_holds", scope=scope_id)


def insert_lockdown(executor: Executor, scope_id: str) -> None:
    executor.execute("insert_lockdown", scope=scope_id)


def delete_lockdowns(executor: Executor, scope_id: str, *, all_scopes: bool) -> None:
    executor.execute("delete_lockdowns", scope=scope_id, all=all_scopes)


def set_commit_deadline(transaction: Transaction, deadline: datetime) -> None:
    transaction.execute("set_commit_deadline", deadline.isoformat())


def insert_unlock(
    executor: Executor, unlock_id: bytes, door_id: str, actor: str, expires_at: datetime
) -> None:
    executor.execute("insert_unlock", unlock_id, door_id, actor, expires_at)


def delete_unlock(executor: Executor, unlock_id: bytes) -> None:
    executor.execute("delete_unlock", unlock_id)


def is_unlock_confirmed(executor: Executor, unlock_id: bytes, door_id: str) -> bool:
    return bool(executor.fetch_scalar("is_unlock_confirmed", door_id, unlock_id))


def upsert_view_acceptance(executor: Executor, door_id: str, duration: timedelta) -> None:
    executor.execute("upsert_view_acceptance", door_id, duration)
