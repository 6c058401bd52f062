"""The site directory's `overrides/`: what a lockdown or a suspension needs without Postgres."""

from collections.abc import Collection
from datetime import UTC, datetime
from pathlib import Path

from pydantic import BaseModel

from broker.peer_messages import Override
from cloud_matcher.db.connection import Executor
from cloud_matcher.db.entities import EntityRef, list_entities
from cloud_matcher.db.operators import Operator
from cloud_matcher.db.overrides import (
    DoorName,
    LoginRecord,
    PersonName,
    dump_person_names,
    list_door_names,
    list_logins,
)
from cloud_matcher.db.recovery import is_under_review
from cloud_matcher.errors import ConflictError
from cloud_matcher.keys import SiteKeys
from cloud_matcher.overrides.reserved_file import ReservedFile

# All must fit in one MQTT message, and suspensions must leave room for a lockdown.
_MAX_PENDING = {"suspension": 400, "lockdown": 500}


class PendingOverride(BaseModel, frozen=True):
    override: Override
    actor: str
    requested_at: datetime
    scope_name: str | None = None
    """For the audit entry of a lockdown."""


class PendingOverrides(BaseModel, frozen=True):
    entries: list[PendingOverride] = []


class Confirmations(BaseModel, frozen=True):
    door_ids: dict[str, list[str]] = {}
    """By override id. An override has an entry once a centre has relayed it."""


class SiteNames(BaseModel, frozen=True):
    doors: list[DoorName] = []
    zones: list[EntityRef] = []


class PersonNames(BaseModel, frozen=True):
    people: list[PersonName] = []


class Logins(BaseModel, frozen=True):
    read_at: datetime | None = None
    logins: list[LoginRecord] = []


class OverrideStore:
    """Shared by the centre and the commands, each in its own process."""

    def __init__(self, directory: Path, keys: SiteKeys) -> None:
        self.confirmations = ReservedFile(directory / "confirmations", keys, Confirmations)
        self.site_names = ReservedFile(directory / "site", keys, SiteNames)
        self.person_names = ReservedFile(directory / "people", keys, PersonNames)
        self._logins = ReservedFile(directory / "logins", keys, Logins)
        self._pending = ReservedFile(directory / "pending", keys, PendingOverrides, is_polled=True)

    def reserve_space(self) -> None:
        self.remove_pending(())
        self.save_confirmations({})

    def list_pending(self) -> list[PendingOverride]:
        return self._pending.read().entries

    def add_pending(self, entry: PendingOverride) -> None:
        """Raise ConflictError if too many overrides are pending."""
        with self._pending.lock():
            entries = self.list_pending()
            limit = _MAX_PENDING[entry.override.kind]
            if len(entries) >= limit:
                raise ConflictError(f"{limit} overrides are waiting for Postgres already")
            self._pending.write(PendingOverrides(entries=[*entries, entry]))

    def remove_pending(self, override_ids: Collection[str]) -> None:
        with self._pending.lock():
            remaining = [
                entry for entry in self.list_pending() if entry.override.id not in override_ids
            ]
            self._pending.write(PendingOverrides(entries=remaining))

    def replace_pending(self, entries: list[PendingOverride]) -> None:
        """For a store with a single writer. It takes no lock, which a share may not support."""
        self._pending.write(PendingOverrides(entries=entries))

    def save_confirmations(self, door_ids: dict[str, list[str]]) -> None:
        with self.confirmations.lock():
            self.confirmations.write(Confirmations(door_ids=door_ids))

    def save_names(self, executor: Executor) -> None:
        """Copy the names of doors, zones and people from the database."""
        site = SiteNames(doors=list_door_names(executor), zones=list_entities(executor, "zone"))
        self.site_names.update_json(site.model_dump_json())
        self.person_names.update_json(f'{{"people":{dump_person_names(executor)}}}')

    def save_logins(self, executor: Executor) -> None:
        """Copy the digests of sessions and tokens from the database."""
        started_at = datetime.now(UTC)
        logins = [] if is_under_review(executor) else list_logins(executor)
        with self._logins.lock():
            stored = self._logins.read()
            # Another process may have saved a revocation that this query was too early to see.
            is_superseded = stored.read_at and started_at < stored.read_at <= datetime.now(UTC)
            if not is_superseded and logins != stored.logins:
                self._logins.write(Logins(read_at=started_at, logins=logins))

    def find_operator(self, digest: bytes) -> Operator | None:
        """Return the owner of the session or token `digest`, unless it is unknown or expired."""
        now = datetime.now(UTC)
        for login in self._logins.read().logins:
            if login.digest == digest.hex() and (not login.expires_at or now < login.expires_at):
                return Operator.from_row(login.operator_id, login.name, login.role)
        return None
