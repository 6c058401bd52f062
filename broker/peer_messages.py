"""The messages between matchers. The wire rules of `broker.messages` apply."""

import hashlib
from collections.abc import Collection
from typing import Annotated, Literal

from pydantic import Field

from broker.messages import AuditSequence, Digest, DoorStatus, Message, MsgpackModel
from broker.topics import MessageType, OpaqueId


class UnknownCardRead(MsgpackModel):
    """A read of an unknown card. Every matcher counts it towards that reader's limit."""

    door: OpaqueId
    is_exit: Annotated[bool, Field(alias="leaving")]
    card: Digest


class Override(MsgpackModel):
    """A lockdown or a suspension that is in force, although Postgres may not hold it yet."""

    id: OpaqueId
    kind: Literal["lockdown", "suspension"]
    target: str
    """The id of the person, zone or door, or "site"."""


class ForwardedStatus(MsgpackModel):
    door: OpaqueId
    status: DoorStatus


class PeerHeartbeat(Message):
    """The state that one matcher broadcasts to the others."""

    message_type = MessageType.PEER_HEARTBEAT

    last_revocation: AuditSequence = 0
    """As just read from the database. A matcher whose own value is lower must not decide."""

    is_fresh: bool = False
    """Whether the sender's cache is current. A stale matcher leaves the doors to a fresh one."""

    unknown_card_read: Annotated[UnknownCardRead | None, Field(alias="guess")] = None
    overrides: list[Override] | None = None
    """Those that a centre has yet to commit."""

    forwarded_status: ForwardedStatus | None = None
    """The status of a door under an override, from which a centre learns that it has confirmed."""


def compute_override_tag(override_ids: Collection[str]) -> str | None:
    """Return a digest of `override_ids`, whatever their order, or None if there are none."""
    if not override_ids:
        return None
    return hashlib.sha256("".join(sorted(override_ids)).encode()).hexdigest()[:16]
