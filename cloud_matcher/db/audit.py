"""The audit log: a chain of HMACs, whose signed head is stored outside the database.

Write access to the database lets an attacker alter or delete entries, but not compute an entry's
HMAC or move the head.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from cryptography.exceptions import InvalidSignature

from cloud_matcher.audit_actions import AuditAction
from cloud_matcher.db.connection import Executor, Transaction
from cloud_matcher.errors import DatabaseError
from cloud_matcher.keys import KeyLabel, SiteKeys
from model_registry.files import lock_file, write_atomically

OFFLINE_LIST_ACTIONS = [action.value for action in AuditAction if action.invalidates_offline_list]
_PAGE_SIZE = 10_000
_MAX_REPORTED_ERRORS = 20


class PendingAuditEntry(NamedTuple):
    """An entry that is written when its transaction commits."""

    action: AuditAction
    person_id: str | None
    details: Mapping[str, object]


class ChainHead(NamedTuple):
    """Identifies the last entry of a chain. The default is that of an empty chain."""

    sequence_number: int = 0
    mac: bytes = b""


class Restore(NamedTuple):
    """A `site.restore` entry: its HMAC in hex, and the backup's last sequence number."""

    mac: str
    backed_up_to: int


class EntryTime(NamedTuple):
    sequence_number: int
    occurred_at: datetime


class LastRevocation(NamedTuple):
    sequence_number: int
    database_time: float
    """The database's Unix time when the query ran."""


class _ChainEntry(NamedTuple):
    sequence_number: int
    occurred_at: datetime
    actor: str
    action: str
    person_id: str | None
    details: str
    mac: bytes = b""


@dataclass(frozen=True)
class AuditEntry:
    position: int
    at: datetime
    actor: str
    action: str
    person_id: str | None
    person: str | None
    """The person's name, or None once they are erased."""

    details: dict[str, Any]


@dataclass(frozen=True)
class AuditVerification:
    intact: bool
    entries: int
    problems: list[str]


class AuditLog:
    def __init__(self, keys: SiteKeys, head_file: Path) -> None:
        self._keys = keys
        self._head_file = head_file

    def append(
        self,
        transaction: Transaction,
        actor: str,
        entries: Sequence[PendingAuditEntry],
        after: int = 0,
    ) -> ChainHead:
        """Insert `entries`, and return the head to pass to `save_head` after the commit.

        Only a restore passes `after`, the sequence number above which numbering continues.
        """
        lock_audit_log(transaction)
        stored, head = get_last_entry(transaction), self.load_head()
        if head is None and stored.sequence_number:
            entries = [PendingAuditEntry(AuditAction.AUDIT_HEAD_LOST, None, {}), *entries]
        if head and head.sequence_number > stored.sequence_number and not after:
            # A new entry would hide the loss, and prevent the journal's replay.
            raise DatabaseError(
                "database: it has lost its latest changes, and takes no more until the centre has"
                " dealt with that. Start or restart the centre"
            )
        # Continuing from the head leaves a truncated tail as a gap that verification reports.
        last = head if head and head.sequence_number >= stored.sequence_number else stored
        last = ChainHead(max(last.sequence_number, after), last.mac)
        rows, now = [], datetime.now(UTC)
        for action, person_id, details in entries:
            text = json.dumps(details, default=str, ensure_ascii=False)
            row = _ChainEntry(last.sequence_number + 1, now, actor, action, person_id, text)
            last = ChainHead(row.sequence_number, self._compute_mac(last.mac, row))
            rows.append(row._replace(mac=last.mac))
        _insert_entries(transaction, rows)
        return last

    def save_head(self, head: ChainHead) -> None:
        """Sign and store `head`, unless a later one is stored already."""
        with lock_file(self._head_file.with_suffix(".lock")):
            if head.sequence_number > (self.load_head() or ChainHead()).sequence_number:
                signature = self._keys.signing_key.sign(self._build_signed_message(head))
                line = f"{head.sequence_number} {head.mac.hex()} {signature.hex()}\n"
                write_atomically(self._head_file, line.encode())

    def advance_head(self, executor: Executor) -> None:
        """Save the head of the authentic entries that follow the stored head, if there are any.

        They exist if a process could not call `save_head` after its commit.
        """
        if not (head := self.load_head()):
            return
        last = head
        for entry in _iterate_chain(executor, after=head.sequence_number):
            if entry.mac != self._compute_mac(last.mac, entry):
                break
            last = ChainHead(entry.sequence_number, entry.mac)
        if last != head:
            self.save_head(last)

    def load_head(self) -> ChainHead | None:
        """Return the stored head, or None if its file is missing or not signed by this site."""
        try:
            sequence_number, mac, signature = self._head_file.read_text().split()
            head = ChainHead(int(sequence_number), bytes.fromhex(mac))
            self._keys.signing_key.public_key().verify(
                bytes.fromhex(signature), self._build_signed_message(head)
            )
        except (FileNotFoundError, ValueError, InvalidSignature):
            return None
        return head

    def verify_chain(self, executor: Executor) -> AuditVerification:
        """Check every entry's HMAC, and that the chain has no gap and reaches the stored head."""
        # The head is loaded first, so that concurrently appended entries lie beyond it.
        head, last, entry_count, errors = self.load_head(), ChainHead(), 0, []
        for entry in _iterate_chain(executor):
            number = entry.sequence_number
            is_authentic = entry.mac == self._compute_mac(last.mac, entry)
            # Only a restore may follow a gap, which represents the entries made after the backup.
            may_follow_gap = is_authentic and entry.action == AuditAction.SITE_RESTORE
            if number > last.sequence_number + 1 and not may_follow_gap:
                errors.append(_format_gap(last.sequence_number + 1, number - 1))
            elif not is_authentic or (
                head and head.sequence_number == number and head.mac != entry.mac
            ):
                errors.append(f"entry {number} has been altered")
            if entry.action == AuditAction.AUDIT_HEAD_LOST:
                errors.append(f"the head was lost before entry {number}; some may be gone")
            last, entry_count = ChainHead(number, entry.mac), entry_count + 1
        if head is None and entry_count:
            errors.append(f"{self._head_file} is missing, or was not signed by this site")
        if head and head.sequence_number > last.sequence_number:
            gap = _format_gap(last.sequence_number + 1, head.sequence_number)
            errors.append(f"{gap} from the end")
        return AuditVerification(not errors, entry_count, errors[:_MAX_REPORTED_ERRORS])

    def _compute_mac(self, previous_mac: bytes, entry: _ChainEntry) -> bytes:
        timestamp = entry.occurred_at.astimezone(UTC).isoformat()
        texts = entry.actor, entry.action, entry.person_id, entry.details
        content = json.dumps([previous_mac.hex(), entry.sequence_number, timestamp, *texts])
        return self._keys.compute_digest(KeyLabel.AUDIT_ENTRY, content.encode())

    def _build_signed_message(self, head: ChainHead) -> bytes:
        return KeyLabel.AUDIT_HEAD.format(
            site_id=self._keys.site_id, sequence_number=head.sequence_number, mac=head.mac.hex()
        ).encode()


def get_last_entry(executor: Executor) -> ChainHead:
    return executor.fetch_one(ChainHead, "get_last_entry") or ChainHead()


def get_last_entry_before(
    executor: Executor, sequence_number: int, timestamp: datetime | None
) -> EntryTime:
    """Return the last entry that precedes `sequence_number` and, if given, `timestamp`."""
    return executor.fetch_all(EntryTime, "get_last_entry_before", sequence_number, timestamp)[0]


def has_audit_entry(executor: Executor, entry: ChainHead) -> bool:
    return bool(executor.fetch_scalar("has_audit_entry", entry.sequence_number, entry.mac))


def is_entry_committed(executor: Executor, entry: ChainHead) -> bool:
    """Wait for the transaction that appended `entry` to end, and return whether it committed."""
    with executor.transaction() as transaction:
        transaction.execute("require_primary")  # a standby may not have received the commit yet
        lock_audit_log(transaction)
        return has_audit_entry(transaction, entry)


def list_audit_entries(
    executor: Executor, person_id: str | None, limit: int | None, before: int | None
) -> list[AuditEntry]:
    """Return entries newest first, below the sequence number `before` if it is given."""
    return executor.fetch_all(
        AuditEntry, "list_audit_entries", person_id=person_id, limit=limit, before=before
    )


def list_restores(executor: Executor) -> list[Restore]:
    return executor.fetch_all(Restore, "list_restores")


def get_offline_list_revision(executor: Executor) -> int:
    """Return the sequence number of the last entry that could have changed an offline list."""
    return int(executor.fetch_scalar("get_offline_list_revision"))


def get_last_revocation(executor: Executor) -> LastRevocation:
    """Return the last entry that invalidated offline lists; its number is 0 if there is none."""
    return executor.fetch_all(LastRevocation, "get_last_revocation", OFFLINE_LIST_ACTIONS)[0]


def lock_audit_log(transaction: Transaction) -> None:
    """Order `transaction` with other writers of audit entries, and with changes of the hold."""
    transaction.acquire_advisory_lock("audit", idle_timeout_seconds=10)


def _insert_entries(transaction: Transaction, entries: Sequence[_ChainEntry]) -> None:
    transaction.execute_many("insert_entries", entries)


def _iterate_chain(executor: Executor, after: int = -(2**63)) -> Iterator[_ChainEntry]:
    """Yield the entries above `after`. A forged one may have any bigint as its sequence number."""
    while page := executor.fetch_all(_ChainEntry, "iterate_chain", after, _PAGE_SIZE):
        yield from page
        after = page[-1].sequence_number


def _format_gap(first: int, last: int) -> str:
    return (
        f"entry {first} is missing" if first == last else f"entries {first} to {last} are missing"
    )
