"""The offline access list, from which a door decides when no matcher responds.

A door fetches a full list over HTTPS. Changes follow as deltas, in its desired state if they are
small. Wire keys are frozen, as in `broker.messages`.
"""

from bisect import bisect_right
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from broker.errors import WireError
from broker.messages import (
    MAX_DIMENSIONS,
    AuditSequence,
    Id128,
    ListVersion,
    Message,
    MsgpackModel,
    ReasonCode,
    UnixSeconds,
)
from broker.topics import MessageType

MAX_LIST_BYTES = 64 * 2**20
RENEWAL_SECONDS = 600


def _wrap_index(value: object) -> object:
    """A list in the format of 0.2.0 has a single index."""
    return [value] if isinstance(value, int) else value


ScheduleIndices = Annotated[list[Annotated[int, Field(ge=0)]], BeforeValidator(_wrap_index)]


class OfflineListRequest(MsgpackModel):
    nonce: Id128
    etag: Annotated[ReasonCode | None, Field(alias="edition")] = None
    """Identifies the door's cached list. If that is current, the response is empty."""

    has_exit_side: bool | None = None
    """Whether the door has an exit camera or an exit reader."""

    base_version: ListVersion | None = None
    """As `DoorStatus.list_version`. Without it, the response is in the format of 0.2.0."""


class OfflineEntry(MsgpackModel):
    encrypted_cardholder_id: Annotated[bytes, Field(alias="holder", max_length=64)]
    """Readable only by the centre, and valid only at this door. Deltas identify entries by it."""

    # Indices into `OfflineList.schedules`. Any one of them grants access.
    entry_schedule_indices: Annotated[ScheduleIndices, Field(alias="entering")]
    exit_schedule_indices: Annotated[ScheduleIndices, Field(alias="leaving")]

    cards: list[bytes] = []  # noqa: RUF012  (pydantic copies it)
    template: bytes | None = None
    is_extended: bool | None = None
    """Set only for a cardholder who has the extended unlock time."""

    valid_from: float | None = None
    valid_until: float | None = None

    def has_expired(self, now: float) -> bool:
        return self.valid_until is not None and now >= self.valid_until


class FaceMatchSettings(MsgpackModel):
    feature_space: ReasonCode
    dimensions: int = Field(ge=1, le=MAX_DIMENSIONS)
    needs_liveness: bool
    threshold: float
    margin: float = Field(ge=0, le=2)


class OfflineList(Message):
    """One door's offline list, or a delta to it. Times are Unix seconds by the centre's clock."""

    message_type = MessageType.OFFLINE_LIST

    nonce: Id128
    """The request's nonce, so that the door can trust `issued_at` as the current time."""

    etag: Annotated[ReasonCode, Field(alias="edition")]
    revision: AuditSequence
    """The list reflects every audit entry up to this one."""

    issued_at: Annotated[UnixSeconds, Field(alias="issued")]
    expires: UnixSeconds
    combinations: list[Annotated[list[ReasonCode], Field(min_length=1)]] = []  # noqa: RUF012
    """The sets of factors that grant access."""

    schedules: Annotated[list[list[float]], Field(alias="hours")] = []  # noqa: RUF012
    """Each schedule is a sorted list of alternating start and end times."""

    entries: Annotated[list[OfflineEntry], Field(alias="passes")] = []  # noqa: RUF012
    card_key: bytes = b""
    faces: FaceMatchSettings | None = None
    last_revocation: AuditSequence | None = None
    """The last that the list reflects. None from a centre of 0.2.0."""

    leads_out: bool | None = None
    """As in `DesiredState`, for a door that starts offline."""

    free_exit_schedule: list[float] | None = None
    """When every entry may pass out of the zone, whatever its own schedules and validity."""

    version: ListVersion | None = None
    """Identifies the entries. None in the format of 0.2.0."""

    base_version: ListVersion | None = None
    """Set only on a delta, whose `entries` are those added or changed since that version."""

    removed_ids: list[bytes] | None = None
    """The `encrypted_cardholder_id` of each entry that a delta removes, if the base has it."""

    @model_validator(mode="after")
    def _validate_schedules(self) -> Self:
        schedules = [*self.schedules, self.free_exit_schedule or []]
        if any(len(times) % 2 or times != sorted(times) for times in schedules):
            raise ValueError("a schedule is not a sorted list of start and end times")
        count = len(self.schedules)
        for entry in self.entries:
            for index in entry.entry_schedule_indices + entry.exit_schedule_indices:
                if index >= count:
                    raise ValueError(
                        f"schedule index {index} is out of range for {count} schedules"
                    )
        return self

    @property
    def can_grant(self) -> bool:
        """False for an empty list, and in a lockdown, which empties the schedules."""
        return bool(self.entries and (any(self.schedules) or self.free_exit_schedule))

    def is_scheduled(self, entry: OfflineEntry, now: float, *, is_exit: bool) -> bool:
        """Return whether `entry` may pass at `now`, from the exit side if `is_exit`."""
        schedules = []
        if (entry.valid_from is None or entry.valid_from <= now) and not entry.has_expired(now):
            indices = entry.exit_schedule_indices if is_exit else entry.entry_schedule_indices
            schedules = [self.schedules[index] for index in indices]
        if self.free_exit_schedule and is_exit != bool(self.leads_out):
            schedules.append(self.free_exit_schedule)
        return any(bisect_right(times, now) % 2 for times in schedules)

    def accepts_delta(self, delta: Self) -> bool:
        """A delta also applies to its own result, whose header it then replaces."""
        has_version = bool(self.version) and self.version in (delta.base_version, delta.version)
        is_delta = delta.base_version is not None
        return is_delta and has_version and len(delta.schedules) == len(self.schedules)

    def apply_delta(self, delta: Self) -> Self:
        """Return the full list of `delta.version`, without the entries that have expired."""
        if not self.accepts_delta(delta):
            raise WireError("the delta is not for this offline list's version")
        replaced_ids = {entry.encrypted_cardholder_id for entry in delta.entries}
        replaced_ids.update(delta.removed_ids or ())
        has_free_exit = delta.free_exit_schedule is not None
        entries = [
            entry
            for entry in self.entries
            if entry.encrypted_cardholder_id not in replaced_ids
            and (has_free_exit or not entry.has_expired(delta.issued_at))
        ]
        return delta.model_copy(
            update={"entries": entries + delta.entries, "base_version": None, "removed_ids": None}
        )
