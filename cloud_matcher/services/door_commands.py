"""Operators' commands to doors: unlock, hold, lock down, and accept a camera's view."""

import secrets
from contextlib import suppress
from datetime import timedelta
from functools import partial

from broker.reasons import NO_ACCESS_MODES, Reason
from cloud_matcher.access.enums import DoorOverride
from cloud_matcher.access.reason_text import describe_reason
from cloud_matcher.audit_actions import AuditAction
from cloud_matcher.db import access_rules as rules_db
from cloud_matcher.db import doors as doors_db
from cloud_matcher.db.doors import Door
from cloud_matcher.errors import CentreError, ConflictError, DatabaseError
from cloud_matcher.services import doors, overrides, people
from cloud_matcher.services.command_deadline import CommandDeadline
from cloud_matcher.services.context import (
    AuditedTransaction,
    ServiceContext,
    get_entity,
)
from cloud_matcher.services.door_confirmation import (
    CONFIRMATION_TIMEOUT_SECONDS,
    CommandResult,
    wait_for_confirmation,
    wait_until,
)
from cloud_matcher.services.lockdown import SITE_SCOPE, get_scope, is_in_scope, lock_down
from cloud_matcher.services.overrides import OverrideContext
from cloud_matcher.services.recovery.review import validate_not_under_review

MAX_HOLD_MINUTES = 7 * 24 * 60
# Shorter, so that an unlock that is reported as unconfirmed can no longer happen.
_UNLOCK_DELIVERY_TIMEOUT = timedelta(seconds=3)
# Short, because the door learns whatever its camera shows during this time.
_VIEW_ACCEPTANCE_PERIOD = timedelta(seconds=CONFIRMATION_TIMEOUT_SECONDS)


def unlock_door(
    context: ServiceContext, reference: str, deadline: CommandDeadline | None = None
) -> CommandResult:
    """Pulse the lock of the door `reference` once, before `deadline` or never."""
    deadline = deadline or CommandDeadline()
    door, unlock_id = doors.get_online_door(context, reference), secrets.token_bytes(32)
    _require_unlockable(door)
    with deadline.begin_transaction(context) as (transaction, deadline_at):
        expires_at = min(deadline_at, transaction.get_start_time() + _UNLOCK_DELIVERY_TIMEOUT)
        doors_db.insert_unlock(transaction, unlock_id, door.id, context.actor, expires_at)
        transaction.add_audit_entry(AuditAction.DOOR_UNLOCK, door=door.name)
    is_confirmed = partial(doors_db.is_unlock_confirmed, context.database, unlock_id, door.id)
    try:
        if wait_until(is_confirmed, deadline.is_cancelled):
            return CommandResult([door.name], [], [])
        return CommandResult([], [door.name], [])
    finally:
        with suppress(DatabaseError):  # the row then expires
            doors_db.delete_unlock(context.database, unlock_id)


def hold_door(
    context: ServiceContext,
    reference: str,
    override: DoorOverride,
    minutes: int,
    deadline: CommandDeadline | None = None,
) -> CommandResult:
    """Hold the door `reference` unlocked, or locked to everyone, overriding its schedule.

    `deadline` applies only to an open hold, since a late restriction is safer than none.
    """
    deadline = deadline or CommandDeadline()
    if not 1 <= minutes <= MAX_HOLD_MINUTES:
        raise CentreError(f"a hold lasts 1 to {MAX_HOLD_MINUTES:,} minutes, not {minutes:,}")
    door = doors.get_door(context, reference)
    if override is DoorOverride.OPEN or door.posture == Reason.SHADOW:
        _require_unlockable(door)
        doors.get_online_door(context, door.id)
    if override is DoorOverride.OPEN:
        _hold_open(context, door, minutes, deadline)
        return CommandResult([door.name], [], [])
    with context.begin_transaction() as transaction:
        _set_hold(transaction, door, override, minutes)
        issued_at = transaction.get_start_time()
    return wait_for_confirmation(context, issued_at, lambda other: other.id == door.id)


def _hold_open(
    context: ServiceContext, door: Door, minutes: int, deadline: CommandDeadline
) -> None:
    """Unlock `door` until `deadline`, and for `minutes` only once it has confirmed that.

    Otherwise a hold that was stored while the matchers hung would unlock it when they resume.
    """
    with deadline.begin_transaction(context) as (transaction, expires_at):
        doors_db.set_pending_open_hold(transaction, door.id, expires_at)
        issued_at = transaction.get_start_time()
        transaction.add_audit_entry(AuditAction.DOOR_HOLD_REQUEST, door=door.name)

    def is_held_open(other: Door) -> bool:
        return other.id == door.id and other.posture == Reason.KEPT_OPEN

    try:
        result = wait_for_confirmation(context, issued_at, is_held_open, deadline.is_cancelled)
        if not result.confirmed:
            raise ConflictError(f"{door.name} did not confirm the hold, so it was discarded")
        with deadline.begin_transaction(context) as (transaction, _):
            if not doors_db.clear_pending_open_hold(transaction, door.id, expires_at):
                raise ConflictError(f"a later command to {door.name} has replaced this hold")
            _set_hold(transaction, door, DoorOverride.OPEN, minutes)
    finally:
        with suppress(DatabaseError):  # the pending hold then expires
            doors_db.clear_pending_open_hold(context.database, door.id, expires_at)


def _set_hold(
    transaction: AuditedTransaction, door: Door, override: DoorOverride, minutes: int
) -> None:
    doors_db.set_hold(transaction, door.id, override, timedelta(minutes=minutes))
    transaction.add_audit_entry(
        AuditAction.DOOR_HOLD, door=door.name, state=override, minutes=minutes
    )


def release_door(
    context: ServiceContext, reference: str, deadline: CommandDeadline | None = None
) -> CommandResult:
    with (deadline or CommandDeadline()).begin_transaction(context) as (transaction, _):
        door = get_entity(transaction, "door", reference)
        doors_db.set_hold(transaction, door.id, None, None)
        issued_at = transaction.get_start_time()
        transaction.add_audit_entry(AuditAction.DOOR_RELEASE, door=door.name)
    return wait_for_confirmation(context, issued_at, lambda other: other.id == door.id)


def accept_view(
    context: ServiceContext, reference: str, deadline: CommandDeadline | None = None
) -> CommandResult:
    """Make the obstructed cameras of the door `reference` learn their current view.

    Raises ConflictError if the door is offline, has no obstructed camera, or does not confirm.
    """
    deadline = deadline or CommandDeadline()
    door = doors.get_online_door(context, reference)
    if Reason.CAMERA_OBSTRUCTED not in door.conditions:
        raise ConflictError(f"{door.name} reports no covered or moved camera")
    with deadline.begin_transaction(context) as (transaction, _):
        doors_db.upsert_view_acceptance(transaction, door.id, _VIEW_ACCEPTANCE_PERIOD)
        transaction.add_audit_entry(AuditAction.DOOR_ACCEPT_VIEW, door=door.name)

    def is_confirmed() -> bool:
        return Reason.CAMERA_OBSTRUCTED not in doors.get_online_door(context, door.id).conditions

    if not wait_until(is_confirmed):
        raise ConflictError(
            f"{door.name} did not confirm the view; it learns none that is black or shows a face"
        )
    return CommandResult([door.name], [], [])


def set_lockdown(
    context: ServiceContext,
    *,
    zone: str | None = None,
    door: str | None = None,
    lift: bool = False,
    keep_others: bool = False,
    deadline: CommandDeadline | None = None,
) -> CommandResult:
    """Start or `lift` a lockdown of `zone`, of `door`, or of the site if both are None.

    Lifting the site's lockdown also lifts every other, unless `keep_others` is set.
    `deadline` applies only to lifting.
    """
    if not lift:
        return lock_down(OverrideContext.from_context(context), zone=zone, door=door)
    deadline = deadline or CommandDeadline()
    requested_at = overrides.prepare_reversal(context)
    with context.begin_transaction() as transaction:
        scope = get_scope(zone, door, partial(get_entity, transaction))
        issued_at = transaction.get_start_time()
        deadline.enforce_on_commit(transaction)
        validate_not_under_review(transaction)
        overrides.require_no_later_override(transaction, requested_at)
        all_scopes = scope is SITE_SCOPE and not keep_others
        doors_db.delete_lockdowns(transaction, scope.id, all_scopes=all_scopes)
        transaction.add_audit_entry(AuditAction.LOCKDOWN_LIFT, scope=scope.name)
    return wait_for_confirmation(context, issued_at, partial(is_in_scope, scope, zone))


def list_stale_doors(context: ServiceContext) -> list[str]:
    """Return the names of doors whose offline list predates the last revocation.

    Waits up to `CONFIRMATION_TIMEOUT_SECONDS` for online doors to report a newer list.
    """
    wait_until(lambda: not doors_db.has_stale_online_door(context.database))
    return [door.name for door in doors.list_doors(context) if door.missed_revocations]


def reset_anti_passback(
    context: ServiceContext, person: str | None = None, zone: str | None = None
) -> int:
    """Let `person` enter `zone` again without an exit, and return the number of entries reset.

    None matches every person or zone.
    """
    with context.begin_transaction() as transaction:
        person_id = None if person is None else people.get_person(transaction, person).id
        scope = None if zone is None else get_entity(transaction, "zone", zone)
        count = rules_db.reset_anti_passback(transaction, person_id, scope.id if scope else None)
        transaction.add_audit_entry(
            AuditAction.PASSBACK_FORGIVE, person_id, zone=scope and scope.name
        )
        return count


def _require_unlockable(door: Door) -> None:
    if door.panel:
        raise ConflictError(f"the lock of {door.name} is worked by its panel")
    if door.posture in NO_ACCESS_MODES:
        raise ConflictError(f"{door.name} stays shut: {describe_reason(door.posture or '')}")
