"""Storing an override, and committing it to Postgres exactly once.

An override is stored before it is committed, whatever the database's health, so no timeout delays
it. Only restrictions take this path: lifting and resuming need Postgres.
"""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Literal, NamedTuple, Self, TypeVar

from broker.peer_messages import Override
from broker.runtime import start_call
from cloud_matcher.audit_actions import AuditAction
from cloud_matcher.db import doors as doors_db
from cloud_matcher.db import overrides as overrides_db
from cloud_matcher.db.people import Person
from cloud_matcher.errors import CentreError, ConflictError, DatabaseError, NotFoundError
from cloud_matcher.overrides.rules import SITE_SCOPE_ID, filter_by_door
from cloud_matcher.overrides.store import OverrideStore, PendingOverride
from cloud_matcher.services import people
from cloud_matcher.services.context import AuditedTransaction, ServiceContext, find_entity
from cloud_matcher.validation import casefold_name, generate_id, normalise_text

Result = TypeVar("Result")

LOOKUP_TIMEOUT_SECONDS = 0.25
"""After this, a name or a login is looked up in the centre's copy instead of in Postgres."""

DATABASE_TIMEOUT_SECONDS = 3.5
_POLL_SECONDS = 0.02


@dataclass(frozen=True)
class OverrideContext:
    """The context of services that work without Postgres."""

    actor: str
    store: OverrideStore
    connect: Callable[[], AbstractContextManager[ServiceContext]]
    """May raise DatabaseError, or block for as long as Postgres is frozen."""

    @classmethod
    def from_context(cls, context: ServiceContext) -> Self:
        def connect() -> AbstractContextManager[ServiceContext]:
            if context.database.is_unavailable:
                raise DatabaseError("database: it is not answering")
            return nullcontext(context)

        return cls(context.actor, context.overrides, connect)

    def call_service(self, service: Callable[[ServiceContext], Result]) -> Result:
        with self.connect() as context:
            return service(context)


class PendingResult(NamedTuple):
    """The doors, by name, that an override covers while it waits for Postgres."""

    confirmed: list[str]
    unconfirmed: list[str]


@dataclass(frozen=True)
class PendingSuspension:
    """A suspension that is in force, and that Postgres has yet to record."""

    id: str
    name: str
    confirmed: list[str]
    unconfirmed: list[str]
    pending: Literal[True] = True


def query_or_read_copy(query: Callable[[], Result], read_copy: Callable[[], Result]) -> Result:
    """Return the result of `query` or, if Postgres fails or is slow, that of `read_copy`.

    `read_copy` raises NotFoundError if it has no match, and `query` is then given more time.
    """
    call = start_call(query)
    with suppress(TimeoutError, DatabaseError):
        return call.result(LOOKUP_TIMEOUT_SECONDS)
    try:
        return read_copy()
    except NotFoundError:
        with suppress(TimeoutError, DatabaseError):
            return call.result(DATABASE_TIMEOUT_SECONDS)
        raise


def submit_override(
    context: OverrideContext, override: Override, scope_name: str | None = None
) -> PendingResult | None:
    """Put `override` in force. Return None if it is also committed.

    Raises CentreError if neither Postgres nor a centre has taken it.
    """
    entry = PendingOverride(
        override=override,
        actor=context.actor,
        requested_at=datetime.now(UTC),
        scope_name=scope_name,
    )
    try:
        context.store.add_pending(entry)
    except (OSError, ConflictError) as error:
        try:
            context.call_service(lambda service_context: _commit_override(service_context, entry))
        except DatabaseError as database_error:
            raise DatabaseError(f"cannot store the {override.kind}: {error}") from database_error
        return None
    deadline = time.monotonic() + DATABASE_TIMEOUT_SECONDS
    commit = start_call(lambda: context.call_service(commit_pending_overrides))
    doors = [
        door
        for door in context.store.site_names.read().doors
        if filter_by_door([override], door.id, door.zone_id)
    ]
    while _is_pending(context.store, entry):
        door_ids = context.store.confirmations.read().door_ids.get(override.id)
        result = PendingResult(
            [door.name for door in doors if door.id in (door_ids or ())],
            [door.name for door in doors if door.id not in (door_ids or ())],
        )
        is_overdue = time.monotonic() > deadline
        if door_ids is not None and (is_overdue or (commit.done() and not result.unconfirmed)):
            return result
        if is_overdue and _is_pending(context.store, entry):
            cause = commit.exception() if commit.done() else "Postgres is not answering"
            raise CentreError(
                f"the {override.kind} is stored, but no door has received it. It takes effect once"
                f" this site's centre is running ({cause})"
            )
        time.sleep(_POLL_SECONDS)
    return None


def commit_pending_overrides(context: ServiceContext) -> None:
    """Commit each stored override with its own actor, in order, and then delete it."""
    for entry in context.overrides.list_pending():
        _commit_override(context, entry)
        context.overrides.remove_pending([entry.override.id])


def suspend_person(context: OverrideContext, reference: str) -> Person | PendingSuspension:
    def load_person(service_context: ServiceContext) -> Person:
        return people.get_person(service_context.database, reference)

    def query() -> Person | overrides_db.PersonName:
        return context.call_service(load_person)

    person = query_or_read_copy(query, lambda: _get_copied_person(context.store, reference))
    if isinstance(person, Person) and person.status == "suspended":
        return person
    override = Override(id=generate_id(), kind="suspension", target=person.id)
    if pending := submit_override(context, override):
        return PendingSuspension(person.id, person.name, *pending)
    reference = person.id
    return context.call_service(load_person)


def resume_person(context: ServiceContext, reference: str, details: people.PersonUpdate) -> Person:
    """Apply `details`, which end the suspension of `reference`."""
    requested_at = prepare_reversal(context)
    with context.begin_transaction() as transaction:
        person = people.get_person(transaction, reference)
        require_no_later_override(transaction, requested_at, person.id)
        return people.apply_person_update(context, transaction, person.id, details)


def prepare_reversal(context: ServiceContext) -> datetime:
    """Commit the overrides that a lift or a resumption follows, and return its time."""
    requested_at = datetime.now(UTC)
    commit_pending_overrides(context)
    return requested_at


def require_no_later_override(
    transaction: AuditedTransaction, requested_at: datetime, person_id: str | None = None
) -> None:
    """Raise ConflictError if a reversal was blocked by an outage until after a new override."""
    _lock_overrides(transaction)
    if overrides_db.has_override_since(transaction, requested_at, person_id):
        kind = "suspension" if person_id else "lockdown"
        raise ConflictError(f"a new {kind} began while this waited, so nothing was changed")


def _is_pending(store: OverrideStore, entry: PendingOverride) -> bool:
    return any(other.override == entry.override for other in store.list_pending())


def _lock_overrides(transaction: AuditedTransaction) -> None:
    transaction.acquire_advisory_lock("overrides", idle_timeout_seconds=10)


def _commit_override(context: ServiceContext, entry: PendingOverride) -> None:
    """Do nothing if `entry` is in the audit log, so that it cannot undo a later reversal."""
    override = entry.override
    person_id = override.target if override.kind == "suspension" else None
    origin = {"override": override.id, "requested_at": entry.requested_at.isoformat()}
    with replace(context, actor=entry.actor).begin_transaction() as transaction:
        _lock_overrides(transaction)
        if overrides_db.is_override_committed(transaction, override.id, person_id):
            return
        if person_id:
            people.record_suspension(context, transaction, person_id, origin)
            return
        if override.target == SITE_SCOPE_ID or any(
            find_entity(transaction, kind, override.target) for kind in ("zone", "door")
        ):
            doors_db.insert_lockdown(transaction, override.target)
        # Otherwise a door that was held open would unlock when the lockdown is lifted.
        doors_db.end_open_holds(transaction, override.target)
        transaction.add_audit_entry(
            AuditAction.LOCKDOWN_BEGIN, None, scope=entry.scope_name, **origin
        )


def _get_copied_person(store: OverrideStore, reference: str) -> overrides_db.PersonName:
    text = normalise_text(reference, "a name")
    matches = [
        person
        for person in store.person_names.read().people
        if text == person.id
        or casefold_name(text) == casefold_name(person.name)
        or text.lower() == (person.staff_id or "").lower()
    ]
    if len(matches) > 1:
        choices = ", ".join(f"{person.id} ({person.staff_id or person.name})" for person in matches)
        raise ConflictError(f"{text!r} could be any of these, so give the id: {choices}")
    if not matches:
        raise NotFoundError(f"Postgres is unavailable, and the centre knows nobody called {text!r}")
    return matches[0]
