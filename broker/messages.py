"""Door message schemas. Unknown fields are ignored, so that different releases interoperate.

A field's wire key is its `alias` if it has one, and otherwise its name. Wire keys and their order
are frozen: messages are hashed, signed and stored.
"""

import hashlib
from typing import Annotated, ClassVar, Self

import msgpack
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    StringConstraints,
    ValidationError,
    model_validator,
)

from broker.cards import MAX_CREDENTIAL_LENGTH
from broker.errors import WireError
from broker.topics import MessageType, OpaqueId

FRAMES_PER_REQUEST = 3
MAX_DIMENSIONS = 2560
"""Keeps an `AccessRequest` under 8 KB."""

EVENT_BATCH_SIZE = 50
MAX_ERROR_MESSAGE_LENGTH = 300
MAX_GRANTS_PER_OPENING = 16
MAX_INSTALLED_BUNDLES = 100
MAX_PIN_REQUEST_BYTES = 8 * 1024 + 256
MAX_RESTORE_CHECKPOINTS = 16

STATUS_INTERVAL_SECONDS = 2.0
"""The interval between a door's statuses, and therefore between desired states."""

NONCE_LIFETIME_SECONDS = 5.0
"""How long a status's nonce is valid for desired states and remote unlocks."""

LEASE_SECONDS = 10.0
"""The longest that one desired state can keep a door unlocked or a sounder on."""

Id128 = Annotated[bytes, Field(min_length=16, max_length=16)]
Digest = Annotated[bytes, Field(min_length=32, max_length=32)]
Credential = Annotated[str, Field(min_length=1, max_length=MAX_CREDENTIAL_LENGTH)]
ReasonCode = Annotated[str, StringConstraints(pattern=r"^[a-z0-9_.-]{1,64}$")]
"""Not an enum, so that a code from a newer release is forwarded and stored unchanged."""

BundleVersion = Annotated[int, Field(ge=1, lt=2**31)]
"""A bundle's version in the site's registry."""

AuditSequence = Annotated[int, Field(ge=0, lt=2**63)]
"""The sequence number of an entry in the centre's audit log."""

CheckpointProof = Annotated[bytes, Field(max_length=64)]
"""A checkpoint that only the centre can issue or read, and that identifies one audit entry."""

ListVersion = Annotated[bytes, Field(max_length=64)]
"""Identifies the entries of an offline list. Opaque to doors."""

UnixSeconds = Annotated[float, Field(ge=0, lt=2**37)]


class MsgpackModel(BaseModel):
    """An immutable model that is serialised as a MessagePack map."""

    model_config = ConfigDict(
        frozen=True,
        strict=True,
        allow_inf_nan=False,
        defer_build=True,
        validate_by_name=True,
        serialize_by_alias=True,
    )

    def pack(self) -> bytes:
        return bytes(msgpack.packb(self.model_dump(exclude_none=True)))

    @classmethod
    def unpack(cls, body: bytes) -> Self:
        """Parse `body` by its wire keys only. Raise `WireError` if it is malformed."""
        try:
            return cls.model_validate(msgpack.unpackb(body), by_alias=True, by_name=False)
        except ValidationError as error:
            first_error = error.errors()[0]
            field = ".".join(map(str, first_error["loc"])) or "body"
            raise WireError(f"malformed {cls.__name__}: {field}: {first_error['msg']}") from error
        except ValueError as error:
            raise WireError(f"malformed {cls.__name__}: not MessagePack") from error


class Message(MsgpackModel):
    message_type: ClassVar[MessageType]


class AccessRequest(Message):
    """A face, card or PIN to decide on. It is self-contained, so that any matcher can respond."""

    message_type = MessageType.REQUEST

    nonce: Id128
    bundle: BundleVersion | None = None
    feature_space: ReasonCode | None = None
    vectors: list[bytes] | None = Field(
        default=None, min_length=FRAMES_PER_REQUEST, max_length=FRAMES_PER_REQUEST
    )
    live: bool | None = None
    """Whether the frames passed a liveness check. False if the door ran none."""

    monochrome: bool | None = None
    """Set instead of `live` for monochrome video. The face then requires a second factor."""

    card: Credential | None = Field(default=None, repr=False)
    pin: Credential | None = Field(default=None, repr=False)
    is_exit: Annotated[bool | None, Field(alias="leaving")] = None
    """Set for the camera or reader on the door's exit side."""

    @model_validator(mode="after")
    def _validate_has_credential(self) -> Self:
        if not (self.vectors or self.card or self.pin):
            raise ValueError("one of vectors, card and pin is required")
        return self


class ShadowResult(Message):
    """One attempt as processed by both of a door's models. It gets no response or grant."""

    message_type = MessageType.SHADOW

    primary_request: Annotated[AccessRequest, Field(alias="acted_on")]
    bundle: BundleVersion
    request: AccessRequest | None = None
    """The request that `bundle` produced. None if it produced a `refusal` instead."""

    refusal: ReasonCode | None = None


class AccessResponse(Message):
    message_type = MessageType.DECISION

    request: Digest
    """The digest of the `AccessRequest`, or the id of a remote unlock."""

    granted: bool
    reason: ReasonCode
    encrypted_details: Annotated[bytes, Field(alias="grounds")] = b""
    """The person and the score, encrypted so that only the centre can read them."""

    nonce: Id128 | None = None
    """The nonce of the door's last status. Set only on a remote unlock, which has no request."""

    panel_number: Credential | None = Field(default=None, repr=False)
    """Set only on a grant at a door that acts as a reader for another panel."""

    is_extended: bool | None = None
    """Set only on a grant to a cardholder who has the extended unlock time."""

    last_revocation: AuditSequence | None = None
    """The last that the decision reflects. A door that knows of a later one ignores a grant."""

    override_tag: OpaqueId | None = None
    """Of the overrides that the decision reflects. A door that holds others ignores a grant."""

    valid_seconds: float | None = None
    """A remote unlock's deadline, counted from when the door generated `nonce`."""


class DoorEvent(MsgpackModel):
    id: Id128
    kind: ReasonCode
    reason: ReasonCode
    occurred_at: Annotated[UnixSeconds, Field(alias="at")]
    """By the door's clock."""

    decision: bytes | None = Field(default=None, max_length=1024)
    """The signed `AccessResponse` as received, so that a door cannot forge one."""

    request: Digest | None = None
    """A request that the centre may have granted, although nobody entered on that grant."""

    unlocked: bool | None = None
    """Whether the lock pulsed. None if unknown: the relay did not confirm, or the agent died."""

    latency_ms: float | None = None
    """From the last frame used to the pulse or denial."""

    # Set only for a face attempt: the active bundle, and the attempt's number within the visit.
    bundle: BundleVersion | None = None
    attempt: int | None = Field(default=None, ge=1, lt=2**31)

    # The details of an offline decision.
    encrypted_cardholder_id: Annotated[bytes | None, Field(alias="holder", max_length=64)] = None
    factors: str | None = Field(default=None, pattern=r"^[a-z+]{0,32}$")
    is_exit: Annotated[bool | None, Field(alias="leaving")] = None
    score: float | None = None
    threshold: float | None = None

    shared_requests: list[Digest] | None = Field(default=None, max_length=MAX_GRANTS_PER_OPENING)
    """Set only on a `shared_opening` notice: the requests that were granted for that opening."""

    encrypted_pin_request: bytes | None = Field(default=None, max_length=MAX_PIN_REQUEST_BYTES)
    """A PIN that no matcher saw, with its card or face. See `broker.pin_encryption`."""


class EventBatch(Message):
    message_type = MessageType.EVENTS

    events: list[DoorEvent] = Field(min_length=1, max_length=EVENT_BATCH_SIZE)


class EventAck(Message):
    """The ids of events that are committed to the database."""

    message_type = MessageType.EVENT_ACK

    events: list[Id128] = Field(max_length=EVENT_BATCH_SIZE)


class ModelStatus(MsgpackModel):
    """The bundles at a door that has a camera."""

    running: BundleVersion | None = None
    shadow: BundleVersion | None = None
    installed_versions: Annotated[
        list[BundleVersion], Field(alias="held", max_length=MAX_INSTALLED_BUNDLES)
    ] = []
    installing: BundleVersion | None = None
    step: ReasonCode | None = None
    error_message: Annotated[
        str | None, Field(alias="problem", max_length=MAX_ERROR_MESSAGE_LENGTH, pattern=r"^\PC*$")
    ] = None
    """Why the installation failed at `step`."""

    is_rejected: Annotated[bool, Field(alias="refused")] = False
    """Whether the bundle or the device caused the failure, as opposed to the network."""


class ModelAssignment(MsgpackModel):
    """The bundles that a door must run and delete."""

    run: BundleVersion | None = None
    """None until the matcher is ready for it. The door then keeps its current bundle."""

    shadow: BundleVersion | None = None
    discard: list[BundleVersion] = []
    """Installed versions that the site has deleted."""


class DoorStatus(Message):
    """The state that a door reports. The centre responds to each with a `DesiredState`."""

    message_type = MessageType.STATUS

    nonce: Id128
    desired_state_issued_ns: Annotated[int, Field(alias="orders", ge=0, lt=2**63)]
    """The `issued_ns` of the desired state in force. A replayed status has an old value."""

    effective_mode: Annotated[ReasonCode, Field(alias="posture")]
    unlocked: bool
    open: bool | None = None
    """None at a door with no position switch."""

    active_faults: Annotated[list[ReasonCode], Field(alias="conditions", max_length=32)]
    """The alarm causes that are still present."""

    # The offline list's revision and expiry. None if the list cannot grant access to anyone.
    revision: AuditSequence | None = None
    expires: UnixSeconds | None = None

    models: ModelStatus | None = None
    restore_checkpoints: Annotated[
        list[AuditSequence], Field(alias="withdrawals", max_length=MAX_RESTORE_CHECKPOINTS)
    ] = []
    """The last `restore_checkpoint` received before any unverified restore, and after each."""

    reader_sides: list[ReasonCode] | None = Field(default=None, max_length=2)
    """The sides that have a reader: "entry" and "exit". None from a door of 0.2.0."""

    override_ids: list[OpaqueId] = []
    """The overrides that the door holds: it has heard of them, and not of their commits."""

    checkpoint_proofs: list[CheckpointProof] = Field(default=[], max_length=MAX_RESTORE_CHECKPOINTS)
    """The `checkpoint_proof` of each of `restore_checkpoints`. A door of 0.2.0 sends none."""

    last_revocation: AuditSequence = 0
    """The highest `last_revocation` of any desired state."""

    list_version: ListVersion | None = None
    """The base for a delta to the offline list: empty if there is none, None from 0.2.0."""

    list_etag: ReasonCode | None = None
    """None unless the door has a usable offline list."""

    has_exit_side: bool | None = None
    """As in `OfflineListRequest`."""


class DesiredState(Message):
    """A door's required state between decisions. Valid only with a recent nonce of that door."""

    message_type = MessageType.DESIRED_STATE

    nonce: Id128
    issued_ns: Annotated[int, Field(alias="issued")]
    """By the centre's clock. Of two desired states with one nonce, the later applies."""

    effective_mode: Annotated[ReasonCode, Field(alias="posture")]
    unlock_seconds: Annotated[float, Field(alias="open_for", ge=0, le=LEASE_SECONDS)] = 0.0
    """Counted from when the door generated `nonce`, so that a delay can only shorten it."""

    faces: bool = True
    sounder_on: Annotated[bool, Field(alias="sound")] = False
    silenced_alarms: Annotated[list[ReasonCode], Field(alias="hushed")] = []
    """Acknowledged alarms, which no longer drive the sounder."""

    enrolment: Id128 | None = None
    """An enrolment session's id. While it is set, the door sends captures instead of requests."""

    view_acceptance: Id128 | None = None
    """An operator's request. While it is set, an obstructed camera learns its current view."""

    snapshots: bool = False
    models: ModelAssignment = ModelAssignment()
    offline_list_etag: Annotated[ReasonCode | None, Field(alias="passes")] = None
    """The `etag` of the door's current offline list."""

    last_revocation: AuditSequence = 0
    """The last that this state reflects. Older lists, grants and states must not be used."""

    restore_checkpoint: Annotated[AuditSequence | None, Field(alias="last_withdrawal")] = None
    """The last removal of anything from a person, door or operator since the last restore."""

    unverified_restore: Annotated[AuditSequence | None, Field(alias="doubted_restore")] = None
    """The last restore, for as long as it may prove to have lost such a removal."""

    has_anti_passback: bool | None = None
    """Whether the door must report each opening that several grants shared."""

    leads_out: bool | None = None
    """Whether the door's entry side leads out of its zone, and its exit side in."""

    override_ids: list[OpaqueId] = []
    """The pending overrides at this door. A list whose `etag` lacks their tag must not be used."""

    committed_override_ids: list[OpaqueId] = []
    """Those of the status's `override_ids` that the door may forget."""

    checkpoint_proof: CheckpointProof | None = None
    """Authenticates `restore_checkpoint`."""

    superseded_revocation: AuditSequence | None = None
    """The door's `last_revocation`, if that is from a history which the site has abandoned."""

    list_delta: bytes | None = Field(default=None, repr=False)
    """A packed `OfflineList`, from the status's `list_version` to `offline_list_etag`."""


def compute_request_digest(request_body: bytes) -> bytes:
    return hashlib.sha256(request_body).digest()
