"""Applies to a restored site the revocations and configuration that its journal records."""

import secrets
from dataclasses import dataclass, field
from datetime import datetime
from typing import assert_never

from cloud_matcher.audit_actions import REPLAYED_ACTIONS, RESTRICTIONS, AuditAction, ReplayedAction
from cloud_matcher.db import people, recovery, review
from cloud_matcher.db.audit import PendingAuditEntry, list_restores, lock_audit_log
from cloud_matcher.db.config_tables import replace_config_tables
from cloud_matcher.db.entities import EntityRef
from cloud_matcher.db.models import retire_bundle
from cloud_matcher.db.recovery import UnverifiedRestore
from cloud_matcher.db.snapshots import delete_snapshots_of_person
from cloud_matcher.services.context import AuditedTransaction, ModelContext
from cloud_matcher.services.recovery.journal import Journal

# Doors may hold bundle versions and list revisions above those in the backup and the journal, so
# numbering continues from the next multiple of these.
_VERSION_STEP, _SEQUENCE_STEP = 1000, 10**6

# The journal does not hold the new credential, so a replay can only delete the old one.
_REPLACED_CREDENTIALS = {
    AuditAction.PIN_SET: "PIN",
    AuditAction.PIN_DURESS: "duress PIN",
    AuditAction.PANEL_NUMBER_SET: "panel number",
    AuditAction.FACE_REPLACE: "face",
}


@dataclass
class ReplayResult:
    journal_written_at: datetime
    person_ids: set[str] = field(default_factory=set)
    """The ids of the people to whom a revocation was applied again."""

    deleted_credentials: list[tuple[EntityRef, str]] = field(default_factory=list)
    """Pairs of a person and the kind of credential that was deleted."""


def replay_journal(
    context: ModelContext,
    backed_up_at: datetime,
    backed_up_to: int,
    journal: Journal | None,
    *,
    is_current: bool = False,
) -> ReplayResult | None:
    """Audit the restore of a site that is held for review, and replay `journal` if there is one.

    `backed_up_to` is the backup's last audit sequence number. After a replay the hold waits only
    for the doors' checkpoints, or ends if the caller has shown that `journal` `is_current`.
    """
    registry = context.registry
    lost_versions = range(registry.next_version, journal.next_version if journal else 0)
    next_version = max(lost_versions.start, lost_versions.stop)
    registry.set_next_version(_compute_next_multiple(next_version, _VERSION_STEP) + 1)
    registry.repository.restore_state(journal.repository_state if journal else None)

    _audit_restore(context, backed_up_at, backed_up_to, journal)
    if journal is None:
        return None
    with context.begin_transaction() as transaction:
        for version in lost_versions:
            retire_bundle(transaction, version, deleted=True)
        replace_config_tables(transaction, journal.tables)
        if not is_current:
            review.hold_until_confirmed(transaction)
        return _replay_revocations(transaction, journal, backed_up_to)


def _audit_restore(
    context: ModelContext, backed_up_at: datetime, backed_up_to: int, journal: Journal | None
) -> None:
    gap_start = journal.audit_position if journal else backed_up_to
    # The random offset stops a door from confusing the entries of two restores.
    gap_end = _compute_next_multiple(gap_start, _SEQUENCE_STEP) + secrets.randbelow(_SEQUENCE_STEP)
    # The lost site may itself have had a restore that was still unverified.
    earlier = (
        journal.unverified_restore
        if journal
        else recovery.find_unverified_restore(context.database)
    )
    earlier = earlier or UnverifiedRestore(
        since=journal.written_at if journal else backed_up_at, gaps=[]
    )
    restore = UnverifiedRestore(since=earlier.since, gaps=[*earlier.gaps, (gap_start, gap_end)])
    details = {
        "backed_up_at": backed_up_at,
        "backed_up_to": backed_up_to,
        "journal_up_to": journal and journal.written_at,
        "lost_entries": _count_lost_entries(context, journal, backed_up_to),
        "doubt": restore.model_dump(),
    }
    with context.database.transaction() as transaction:
        lock_audit_log(transaction)
        review.delete_checkpoint_results(transaction)
        recovery.skip_lost_ids(transaction)
        entry = PendingAuditEntry(AuditAction.SITE_RESTORE, None, details)
        head = context.audit.append(transaction, context.actor, [entry], after=gap_end)
    context.audit.save_head(head)


def _count_lost_entries(
    context: ModelContext, journal: Journal | None, backed_up_to: int
) -> int | None:
    """Return None with no journal, or if a restore in the lost time made the numbering skip."""
    if journal is None or journal.restores != list_restores(context.database):
        return None
    return journal.audit_position - backed_up_to


def _compute_next_multiple(number: int, step: int) -> int:
    return (number // step + 1) * step


def _replay_revocations(
    transaction: AuditedTransaction, journal: Journal, backed_up_to: int
) -> ReplayResult:
    result = ReplayResult(journal.written_at)
    for action in REPLAYED_ACTIONS:
        for person_id, sequence_number in journal.revocations.get(action, {}).items():
            if sequence_number <= backed_up_to:
                continue
            name = recovery.find_active_person_name(transaction, person_id)
            if action in RESTRICTIONS:
                access = journal.remaining_access[person_id]
                if name:
                    recovery.restrict_person(transaction, person_id, access)
                else:
                    people.upsert_tombstones(
                        transaction, list(map(bytes.fromhex, access.tombstones))
                    )
            _apply_revocation(transaction, action, person_id)
            transaction.add_audit_entry(action, person_id, replayed=True)
            if name:
                result.person_ids.add(person_id)
            if name and (credential := _REPLACED_CREDENTIALS.get(action)):
                result.deleted_credentials.append((EntityRef(person_id, name), credential))
    return result


def _apply_revocation(
    transaction: AuditedTransaction, action: ReplayedAction, person_id: str
) -> None:
    match action:
        case AuditAction.PERSON_RESTRICT | AuditAction.CARD_REMOVE:
            pass  # `restrict_person` has applied it
        case AuditAction.PIN_SET | AuditAction.PIN_REMOVE:
            people.set_pin(transaction, person_id, None)
        case AuditAction.PIN_DURESS:
            people.set_duress_pin(transaction, person_id, None)
        case AuditAction.PANEL_NUMBER_SET | AuditAction.PANEL_NUMBER_REMOVE:
            people.set_panel_number(transaction, person_id, None)
        case AuditAction.FACE_REPLACE:
            people.delete_face(transaction, person_id)
        case AuditAction.CONSENT_WITHDRAW:
            people.delete_face(transaction, person_id)
            people.block_photo_import(transaction, person_id)
        case AuditAction.PERSON_REMOVE:
            people.remove_person(transaction, person_id)
        case AuditAction.PERSON_ERASE:
            delete_snapshots_of_person(transaction, person_id)
            people.erase_person(transaction, person_id)
        case _:
            assert_never(action)
