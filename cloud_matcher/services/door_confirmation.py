"""Waiting for doors to confirm a command."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime

from broker.reasons import Reason
from cloud_matcher.db.control_state import list_doors_with_later_state, request_desired_states
from cloud_matcher.db.doors import Door
from cloud_matcher.services import doors
from cloud_matcher.services.context import (
    ServiceContext,
)

CONFIRMATION_TIMEOUT_SECONDS = 3.5
_MIN_POLL_DELAY_SECONDS, _MAX_POLL_DELAY_SECONDS = 0.02, 0.25
_IDLE_TO_WORK_RATIO = 4


@dataclass(frozen=True)
class CommandResult:
    """Doors by name. An unconfirmed one is offline or has not answered yet."""

    confirmed: list[str]
    unconfirmed: list[str]
    locked_down: list[str]
    """Those of either list that are now under a lockdown."""

    pending: bool = False
    """Whether this lockdown is in force without Postgres, which will record it once it is back."""


def wait_for_confirmation(
    context: ServiceContext,
    issued_at: datetime,
    is_affected: Callable[[Door], bool],
    is_cancelled: Callable[[], bool] = lambda: False,
) -> CommandResult:
    """Wait for each online door that `is_affected` to confirm a command that has been committed.

    A door confirms by reporting the required mode, and a desired state from after `issued_at`.
    A status's time of receipt proves nothing: it may have been in transit when the door failed.
    """
    confirmed: list[Door] = []
    unconfirmed: list[Door] = []
    requested_ids: set[str] = set()

    def poll_doors() -> bool:
        updated_ids = list_doors_with_later_state(context.database, issued_at)
        confirmed.clear()
        unconfirmed.clear()
        for door in doors.list_doors(context):
            if not door.revoked_at and is_affected(door):
                is_confirmed = door.id in updated_ids and door.reported_posture == door.posture
                (confirmed if is_confirmed else unconfirmed).append(door)
        # A matcher sends no desired state after a command that leaves it unchanged.
        unchanged_ids = {door.id for door in unconfirmed if door.reported_posture == door.posture}
        if new_ids := unchanged_ids - requested_ids:
            request_desired_states(context.database, sorted(new_ids))
            requested_ids.update(new_ids)
        return not any(door.online for door in unconfirmed)

    wait_until(poll_doors, is_cancelled)
    locked_down = [door for door in confirmed + unconfirmed if door.posture == Reason.LOCKDOWN]
    return CommandResult(
        [door.name for door in confirmed],
        [door.name for door in unconfirmed],
        sorted(door.name for door in locked_down),
    )


def wait_until(
    predicate: Callable[[], bool], is_cancelled: Callable[[], bool] = lambda: False
) -> bool:
    """Poll `predicate`, less often if it is slow: the doors' replies need the same processors."""
    deadline = time.monotonic() + CONFIRMATION_TIMEOUT_SECONDS
    while True:
        started_at = time.monotonic()
        if predicate():
            return True
        if (now := time.monotonic()) > deadline or is_cancelled():
            return False
        delay = min(_IDLE_TO_WORK_RATIO * (now - started_at), _MAX_POLL_DELAY_SECONDS)
        time.sleep(max(min(delay, deadline - now), _MIN_POLL_DELAY_SECONDS))
