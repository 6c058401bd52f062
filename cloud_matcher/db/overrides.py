"""Committed overrides, and the rows that the centre copies for use during a Postgres outage."""

from datetime import UTC, datetime
from typing import NamedTuple

from cloud_matcher.db.connection import Executor


class DoorName(NamedTuple):
    id: str
    name: str
    zone_id: str


class PersonName(NamedTuple):
    id: str
    name: str
    staff_id: str | None


class LoginRecord(NamedTuple):
    """A console session or an API token."""

    digest: str
    """In hex."""

    expires_at: datetime | None
    operator_id: str
    name: str
    role: str


def list_door_names(executor: Executor) -> list[DoorName]:
    return executor.fetch_all(DoorName, "list_door_names")


def dump_person_names(executor: Executor) -> str:
    """Return a JSON array of every `PersonName`. Objects for a large site would take seconds."""
    names: str = executor.fetch_scalar("dump_person_names")
    return names


def list_logins(executor: Executor) -> list[LoginRecord]:
    return executor.fetch_all(LoginRecord, "list_logins")


def list_committed_overrides(executor: Executor, after: int, up_to: int) -> list[str]:
    """Return the ids of the overrides whose audit entries are above `after`, and up to `up_to`."""
    return executor.fetch_column("list_committed_overrides", after, up_to)


def is_override_committed(executor: Executor, override_id: str, person_id: str | None) -> bool:
    """`person_id` is None for a lockdown."""
    return bool(executor.fetch_scalar("is_override_committed", id=override_id, person=person_id))


def has_override_since(executor: Executor, since: datetime, person_id: str | None) -> bool:
    """Return whether a suspension of `person_id`, or a lockdown if None, was requested `since`."""
    now = datetime.now(UTC)
    return bool(executor.fetch_scalar("has_override_since", since=since, now=now, person=person_id))
