"""The review hold: a restored site that may have lost a revocation denies all access."""

from dataclasses import dataclass
from datetime import UTC, datetime

from cloud_matcher.audit_actions import AuditAction
from cloud_matcher.db import recovery, review
from cloud_matcher.db.audit import lock_audit_log
from cloud_matcher.db.connection import Executor
from cloud_matcher.db.recovery import is_under_review
from cloud_matcher.db.review import DoorConflict
from cloud_matcher.errors import ConflictError
from cloud_matcher.services.context import ServiceContext


@dataclass(frozen=True)
class PendingReview:
    since: datetime | None
    """The time after which changes may be lost. None until the centre has audited a rollback."""

    requires_approval: bool
    """False if the hold ends by itself once `awaited_doors` agree."""

    awaited_doors: list[str]
    conflicts: list[DoorConflict]


def validate_not_under_review(executor: Executor) -> None:
    """Raise during a review: the backup may hold the credentials of a since removed operator."""
    if is_under_review(executor):
        raise ConflictError(
            "the site has been restored, and is closed until it is shown to be current: run"
            " `doorward review` at the centre"
        )


def find_pending_review(context: ServiceContext) -> PendingReview | None:
    with context.database.transaction() as transaction:
        transaction.use_read_only_snapshot()
        if not is_under_review(transaction):
            return None
        restore = recovery.find_unverified_restore(transaction)
        return PendingReview(
            restore.since if restore else None,
            review.requires_approval(transaction),
            review.list_awaited_doors(transaction),
            review.list_door_conflicts(transaction),
        )


def confirm_site(context: ServiceContext) -> bool:
    """Release a hold that waits only for doors, if all agree. Return whether it was released."""
    with context.begin_transaction() as transaction:
        lock_audit_log(transaction)
        if is_released := review.end_confirmed_hold(transaction):
            review.delete_checkpoint_results(transaction)
            transaction.add_audit_entry(AuditAction.SITE_CONFIRM)
        return is_released


def approve_site(context: ServiceContext) -> None:
    """End the hold. If it only waited for doors, one that proves a loss later begins another."""
    with context.begin_transaction() as transaction:
        lock_audit_log(transaction)
        reviewed_up_to = None
        if review.requires_approval(transaction):
            # The lost site's clock may have been ahead of this one.
            lost_times = [conflict.lost_at for conflict in review.list_door_conflicts(transaction)]
            reviewed_up_to = max([datetime.now(UTC), *filter(None, lost_times)])
        if not recovery.end_review(transaction):
            raise ConflictError("the site is not waiting for a review")
        review.delete_checkpoint_results(transaction)
        transaction.add_audit_entry(AuditAction.SITE_APPROVE, reviewed_up_to=reviewed_up_to)
