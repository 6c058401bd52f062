"""Door policies, cardholders, and the PIN and anti-passback history that decisions depend on."""

import sys
from collections import defaultdict
from collections.abc import Collection, Iterable
from datetime import datetime, timedelta, tzinfo
from typing import Any, NamedTuple

from cloud_matcher.access.decision import MAX_WRONG_PINS, AccessHistory, HistoryWrite
from cloud_matcher.access.enums import (
    AuthenticationMode,
    Direction,
    DoorMode,
    DoorOverride,
    OfflineMode,
    PassbackMode,
    PassbackOutageMode,
)
from cloud_matcher.access.policy import (
    AccessLevel,
    AntiPassback,
    Cardholder,
    DoorPolicy,
    NamedSchedule,
)
from cloud_matcher.access.schedule import Calendar, WeeklySchedule
from cloud_matcher.db.access_rules import list_schedules
from cloud_matcher.db.connection import Database, Executor

DOOR_OFFLINE_TIMEOUT = timedelta(seconds=15)
"""A door that has not reported for this long is offline."""

_WRITE_QUERIES = {
    HistoryWrite.WRONG_PIN: "write_wrong_pin",
    HistoryWrite.ZONE_ENTRY: "write_zone_entry",
    HistoryWrite.ZONE_EXIT: "write_zone_exit",
    HistoryWrite.PASSAGE: "write_passage",
}


class HistoryKey(NamedTuple):
    """Identifies one request in the history."""

    person_id: str
    door_id: str
    request_digest: bytes


class _AccessLevelRow(NamedTuple):
    zone_id: str
    group_id: str
    group_name: str
    schedule_id: str | None


class _DoorPolicyRow(NamedTuple):
    id: str
    zone_id: str
    zone_name: str
    anti_passback_hours: int | None
    anti_passback_mode: str
    anti_passback_outage: str
    anti_passback_exempt_group_ids: list[str]
    free_exit: bool
    direction: str
    policy: str
    mode: str
    schedule_id: str | None
    hold: str | None
    hold_until: datetime | None
    pending_open_until: datetime | None
    offline: str
    panel: bool
    snapshots: bool
    first_person: bool
    first_entry_at: datetime | None
    lockdown: str | None
    is_restore_held: bool


def load_cardholders(
    executor: Executor, ids: Collection[str] | None = None
) -> dict[str, Cardholder]:
    """Return the cardholders with `ids`, or all of them, by id. Removed people are omitted."""
    if ids is not None:
        rows = executor.fetch_all(_build_cardholder, "load_cardholders", ids=list(ids))
    else:
        with executor.transaction() as transaction:
            transaction.execute("disable_jit")
            rows = transaction.fetch_all(_build_cardholder, "load_cardholders", ids=None)
    return {cardholder.id: cardholder for cardholder in rows}


def _build_cardholder(
    groups: list[str], cards: list[bytes], photos: list[str], **fields: Any
) -> Cardholder:
    """Use tuples and shared group ids, which take less memory than the row's lists."""
    return Cardholder(
        groups=tuple(map(sys.intern, groups)), cards=tuple(cards), photos=tuple(photos), **fields
    )


def load_door_policies(database: Database, time_zone: tzinfo) -> dict[str, DoorPolicy]:
    """Return the policy of every unrevoked door, by id, from one consistent snapshot."""
    with database.transaction() as transaction:
        transaction.use_read_only_snapshot()
        schedule_rows = list_schedules(transaction)
        holidays = transaction.fetch_column("load_holiday_dates")
        level_rows = transaction.fetch_all(_AccessLevelRow, "load_access_levels")
        door_rows = transaction.fetch_all(_DoorPolicyRow, "load_door_policies")

    calendar = Calendar(time_zone, frozenset(holidays))
    schedules = {
        row.id: NamedSchedule(row.name, WeeklySchedule.parse(row.hours)) for row in schedule_rows
    }
    levels_by_zone = defaultdict(list)
    for row in level_rows:
        schedule = schedules[row.schedule_id] if row.schedule_id else None
        levels_by_zone[row.zone_id].append(AccessLevel(row.group_id, row.group_name, schedule))
    return {
        door.id: DoorPolicy(
            calendar,
            door.zone_id,
            door.zone_name,
            levels_by_zone[door.zone_id],
            _build_anti_passback(door),
            Direction(door.direction),
            AuthenticationMode(door.policy),
            DoorMode(door.mode),
            schedules[door.schedule_id] if door.schedule_id else None,
            DoorOverride(door.hold) if door.hold else None,
            door.hold_until,
            door.lockdown,
            OfflineMode(door.offline),
            has_panel=door.panel,
            has_free_exit=door.free_exit,
            sends_snapshots=door.snapshots,
            requires_first_person=door.first_person,
            first_entry_at=door.first_entry_at,
            pending_open_until=door.pending_open_until,
            is_restore_held=door.is_restore_held,
        )
        for door in door_rows
    }


def _build_anti_passback(door: _DoorPolicyRow) -> AntiPassback | None:
    if not door.anti_passback_hours:
        return None
    return AntiPassback(
        timedelta(hours=door.anti_passback_hours),
        PassbackMode(door.anti_passback_mode),
        PassbackOutageMode(door.anti_passback_outage),
        frozenset(door.anti_passback_exempt_group_ids),
    )


def find_zone_entry_time(
    executor: Executor, policy: DoorPolicy, person_id: str, request_digest: bytes = b""
) -> datetime | None:
    """Return the time of the entry that bars `person_id` from entering by `policy`'s door again.

    An entry that was recorded for `request_digest` itself is ignored.
    """
    if not policy.anti_passback or policy.direction is Direction.OUT:
        return None
    entered_at: datetime | None = executor.fetch_scalar(
        "find_zone_entry_time",
        person=person_id,
        zone=policy.zone_id,
        max_age=policy.anti_passback.duration,
        request=request_digest,
    )
    return entered_at


def load_access_history(
    executor: Executor, policy: DoorPolicy, key: HistoryKey, *, checks_pin: bool
) -> AccessHistory:
    """Load only the parts of the history that `policy` and `checks_pin` require."""
    wrong_pin_counts = {
        period: executor.fetch_scalar("count_recent_wrong_pins", key.person_id, period)
        for period in MAX_WRONG_PINS
        if checks_pin
    }
    if not policy.anti_passback:
        return AccessHistory(wrong_pin_counts)
    return AccessHistory(
        wrong_pin_counts,
        executor.fetch_scalar("has_request_passed", door=key.door_id, request=key.request_digest),
        find_zone_entry_time(executor, policy, key.person_id, key.request_digest),
    )


def write_access_history(
    executor: Executor,
    policy: DoorPolicy,
    key: HistoryKey,
    pin_digest: bytes | None,
    writes: Iterable[HistoryWrite],
) -> None:
    for write in writes:
        executor.execute(
            _WRITE_QUERIES[write],
            person=key.person_id,
            zone=policy.zone_id,
            request=key.request_digest,
            pin=pin_digest,
        )
