"""The hold of a restored site, and the comparison of doors' checkpoints with its audit log."""

import json
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from cloud_matcher.checkpoints import Checkpoint
from cloud_matcher.db.connection import Executor


class CheckpointResult(NamedTuple):
    door_id: str
    is_conflict: bool
    lost_at: datetime | None = None
    """The time of the revocation that the site has lost, if the door proved it."""


class DoorConflict(NamedTuple):
    door: str
    """The door's name, or its id if the site lacks the door."""

    lost_at: datetime | None


class _ReplayedRange(NamedTuple):
    """The entries that one restore replayed from the journal, and those that may be lost."""

    backed_up_to: int
    gaps: list[list[int]]


def is_proven_checkpoint_lost(executor: Executor, checkpoint: Checkpoint) -> bool:
    """Return whether `checkpoint` is neither in the log, nor replayed, nor settled by a review."""
    number = checkpoint.sequence_number
    if executor.fetch_scalar("is_checkpoint_settled", **checkpoint._asdict()):
        return False
    return not any(
        backed_up_to < number <= gaps[-1][0]
        and not any(first < number <= last for first, last in gaps)
        for backed_up_to, gaps in executor.fetch_all(_ReplayedRange, "list_replayed_ranges")
    )


def hold_until_confirmed(executor: Executor) -> None:
    """Deny all access until every door in service has agreed, unless the site has none."""
    executor.execute("hold_until_confirmed")


def end_confirmed_hold(executor: Executor) -> bool:
    """Release a hold that waits only for doors, if all agree. Return whether it was released."""
    return executor.execute("end_confirmed_hold") > 0


def requires_approval(executor: Executor) -> bool:
    """Return whether the site has a hold that its doors cannot release."""
    return bool(executor.fetch_scalar("requires_approval"))


def save_checkpoint_results(
    executor: Executor, results: Sequence[CheckpointResult], *, is_rollback: bool = False
) -> None:
    """Store `results` if the site is held. An agreement never replaces a conflict."""
    rows = json.dumps([result._asdict() for result in results], default=str)
    executor.execute("save_checkpoint_results", rows=rows, is_rollback=is_rollback)


def delete_checkpoint_results(executor: Executor) -> None:
    executor.execute("delete_checkpoint_results")


def list_awaited_doors(executor: Executor) -> list[str]:
    """Return the names of the doors in service that have not reported since the hold began."""
    return executor.fetch_column("list_awaited_doors")


def list_door_conflicts(executor: Executor) -> list[DoorConflict]:
    return executor.fetch_all(DoorConflict, "list_door_conflicts")


def find_unaudited_loss_time(executor: Executor) -> datetime | None:
    """Return the time of the first lost revocation, if only doors have revealed a rollback."""
    lost_at: datetime | None = executor.fetch_scalar("find_unaudited_loss_time")
    return lost_at
