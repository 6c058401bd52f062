"""Publishing each door's desired state, and relaying operators' remote unlocks."""

import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache, partial

from broker.messages import (
    NONCE_LIFETIME_SECONDS,
    STATUS_INTERVAL_SECONDS,
    AccessResponse,
    DesiredState,
    DoorStatus,
    ModelAssignment,
)
from broker.reasons import NO_ACCESS_MODES, Reason
from cloud_matcher.access.enums import Direction, Factor
from cloud_matcher.access.policy import DoorPolicy, compute_unlock_seconds, get_effective_mode
from cloud_matcher.cache.face_matcher import FaceMatcher, compute_list_etag
from cloud_matcher.cache.galleries import GalleryManager
from cloud_matcher.cache.offline_lists import OfflineListSource
from cloud_matcher.cache.site import SiteCache
from cloud_matcher.checkpoints import create_proof
from cloud_matcher.db.connection import Database
from cloud_matcher.db.control_state import (
    ControlState,
    DoorToken,
    RecentAlarm,
    claim_remote_unlocks,
    list_doors_to_unlock,
)
from cloud_matcher.decision_details import DecisionDetails
from cloud_matcher.errors import DatabaseError
from cloud_matcher.keys import SiteKeys
from cloud_matcher.matcher.restore_monitor import RestoreMonitor
from cloud_matcher.matcher.sender import MessageSender
from cloud_matcher.overrides.rules import find_unknown_ids

_DOOR_BATCH_SIZE = 8
# Above the status interval, and below the nonce's lifetime.
_MAX_UNLOCK_NONCE_AGE_SECONDS = (STATUS_INTERVAL_SECONDS + NONCE_LIFETIME_SECONDS) / 2


def build_desired_state(
    door_id: str,
    policy: DoorPolicy,
    status: DoorStatus,
    control: ControlState,
    find_face_matcher: Callable[[int | None], FaceMatcher | None],
    now: datetime,
    issued_ns: int,
) -> DesiredState:
    """Return the state required at `now` of the door that last reported `status`."""
    # A duress alarm is silent: it must not reach the door, even as a silenced one.
    alarms = [
        alarm
        for alarm in control.alarms.get(door_id, ())
        if now < alarm.expires_at and alarm.reason != Reason.DURESS
    ]
    # A door is never assigned a version before this matcher can match its vectors.
    assignment = control.assignments.get(door_id)
    run, shadow = (assignment.run, assignment.shadow) if assignment else (None, None)
    installed = status.models.installed_versions if status.models else []
    face_matcher = find_face_matcher(_find_active_version(door_id, status, control))
    return DesiredState(
        nonce=status.nonce,
        issued_ns=issued_ns,
        effective_mode=get_effective_mode(policy, now).reason,
        unlock_seconds=compute_unlock_seconds(policy, now),
        faces=policy.authentication.accepts(Factor.FACE),
        sounder_on=any(_is_audible(alarm, status) for alarm in alarms),
        silenced_alarms=sorted({alarm.reason for alarm in alarms if alarm.is_acknowledged}),
        enrolment=_get_unexpired_id(control.enrolments.get(door_id), now),
        view_acceptance=_get_unexpired_id(control.view_acceptances.get(door_id), now),
        override_ids=sorted(policy.override_ids),
        snapshots=policy.sends_snapshots,
        has_anti_passback=policy.anti_passback is not None,
        leads_out=policy.direction is Direction.OUT,
        models=ModelAssignment(
            run=run if find_face_matcher(run) else None,
            shadow=shadow if find_face_matcher(shadow) else None,
            discard=sorted(control.deleted_versions & set(installed)),
        ),
        offline_list_etag=compute_list_etag(control.watermarks.revision, policy, face_matcher),
        unverified_restore=control.watermarks.unverified_restore,
    )


def _find_active_version(
    door_id: str, status: DoorStatus | None, control: ControlState | None
) -> int | None:
    """Return the version that the door runs, or else the one that it is assigned."""
    if status and status.models and status.models.running:
        return status.models.running
    assignment = control.assignments.get(door_id) if control else None
    return assignment.run if assignment else None


def _is_audible(alarm: RecentAlarm, status: DoorStatus) -> bool:
    """Return whether `alarm` keeps the sounder on after the door's own short pulse."""
    is_held_open = alarm.reason == Reason.HELD_OPEN and alarm.reason in status.active_faults
    is_latched = alarm.reason in (Reason.FORCED, Reason.TAMPER)
    return not alarm.is_acknowledged and (is_held_open or is_latched)


def _get_unexpired_id(token: DoorToken | None, now: datetime) -> bytes | None:
    return token.id.bytes if token and now < token.expires_at else None


class DesiredStatePublisher:
    """Only the MQTT thread builds states, so a later timestamp means newer data.

    `wake_loop` makes that thread call `publish_batch`.
    """

    def __init__(
        self,
        database: Database,
        keys: SiteKeys,
        cache: SiteCache,
        galleries: GalleryManager,
        sender: MessageSender,
        restore_monitor: RestoreMonitor,
        wake_loop: Callable[[], None],
    ) -> None:
        self.offline_lists = OfflineListSource(keys, cache, self.find_face_matcher)
        self._restore_monitor = restore_monitor
        self._database = database
        self._keys = keys
        self._create_proof = lru_cache(1)(partial(create_proof, keys))
        self._cache = cache
        self._galleries = galleries
        self._sender = sender
        self._wake_loop = wake_loop
        # By door id, with the monotonic time of receipt.
        self._statuses: dict[str, tuple[DoorStatus, float]] = {}
        self._last_sent: dict[str, DesiredState] = {}
        self._outdated_door_ids: set[str] = set()

    def reply_to_status(self, door_id: str, status: DoorStatus) -> None:
        self._statuses[door_id] = (status, time.monotonic())
        self._last_sent.pop(door_id, None)
        self._outdated_door_ids.discard(door_id)
        self._publish_state(door_id)
        if (policy := self._cache.doors.get(door_id)) and policy.override_tag:
            self._sender.forward_status(door_id, status)

    def get_held_override_ids(self, door_id: str) -> list[str]:
        """Return the `override_ids` of the door's last status."""
        status, _ = self._statuses.get(door_id, (None, 0.0))
        return status.override_ids if status else []

    def find_face_matcher(self, door_id: str) -> FaceMatcher | None:
        """Return the face matcher for the model that the door runs now."""
        status, _ = self._statuses.get(door_id, (None, 0.0))
        version = _find_active_version(door_id, status, self._cache.control_state)
        return self._galleries.find_face_matcher(version)

    def has_models(self) -> bool:
        """Return whether every version that doors are assigned to run has a face matcher."""
        control = self._cache.control_state
        return control is not None and all(
            map(self._galleries.find_face_matcher, control.required_versions)
        )

    def run(self, stop: threading.Event) -> None:
        """Publish changed states to the doors whose unexpired nonces this matcher holds."""
        version = None
        while version := self._cache.desired_state_changed.wait_for_change(version, stop):
            if self._cache.freshness.wait_until_usable():
                self._mark_outdated(list(self._statuses))

    def resend_states(self, stop: threading.Event) -> None:
        """Publish even unchanged states on request, so that doors can confirm a command."""
        for door_ids in self._database.listener.subscribe("resend", stop):
            for door_id in door_ids or ():
                self._last_sent.pop(door_id, None)
            self._mark_outdated(list(door_ids or ()))

    def publish_batch(self) -> float:
        """Publish some outdated states, and return the seconds until the next batch is due."""
        for _ in range(min(_DOOR_BATCH_SIZE, len(self._outdated_door_ids))):
            door_id = self._outdated_door_ids.pop()
            status, received_at = self._statuses.get(door_id, (None, 0.0))
            if status and time.monotonic() < received_at + NONCE_LIFETIME_SECONDS:
                self._publish_state(door_id)
        return 0 if self._outdated_door_ids else math.inf

    def _mark_outdated(self, door_ids: list[str]) -> None:
        self._outdated_door_ids.update(door_ids)
        self._wake_loop()

    def relay_remote_unlocks(self, stop: threading.Event) -> None:
        for _ in self._database.listener.subscribe("orders", stop):
            with suppress(DatabaseError):
                for door_id in list_doors_to_unlock(self._database):
                    self._send_unlocks(door_id)

    def _send_unlocks(self, door_id: str) -> None:
        """Claim the door's unlocks, unless this matcher lacks a recent nonce from it."""
        # Read before the claim, so that the nonce expires if this process then stalls.
        status, received_at = self._statuses.get(door_id, (None, 0.0))
        is_recent = time.monotonic() < received_at + _MAX_UNLOCK_NONCE_AGE_SECONDS
        if not (status and is_recent and self._cache.freshness.wait_until_usable()):
            return
        # A lower bound, so that the door's deadline is never later than the operator's.
        nonce_age_seconds = time.monotonic() - received_at
        for unlock in claim_remote_unlocks(self._database, door_id):
            policy, now = self._cache.doors.get(door_id), self._cache.freshness.get_datetime()
            if policy and get_effective_mode(policy, now).reason not in NO_ACCESS_MODES:
                response = AccessResponse(
                    request=unlock.id,
                    granted=True,
                    reason=Reason.REMOTE_UNLOCK,
                    encrypted_details=DecisionDetails(
                        rule=f"Unlocked by {unlock.operator}"
                    ).encrypt(self._keys),
                    nonce=status.nonce,
                    valid_seconds=nonce_age_seconds + unlock.remaining_time.total_seconds(),
                )
                self._sender.send_to_door(door_id, response)

    def _publish_state(self, door_id: str) -> None:
        """Send the door its desired state, unless only the timestamp would differ from the last."""
        freshness = self._cache.freshness
        if freshness.stale_reason:
            return
        last_revocation = freshness.last_revocation
        committed_ids = self._cache.committed_override_ids
        policy, control = self._cache.doors.get(door_id), self._cache.control_state
        if policy is None or control is None:
            return
        previous, checkpoint = (
            self._last_sent.get(door_id),
            control.watermarks.restore_checkpoint,
        )
        status, received_at = self._statuses[door_id]
        held_ids = set(status.override_ids) - policy.override_ids
        unknown_ids = find_unknown_ids(door_id, held_ids, committed_ids)
        fields: dict[str, object] = {
            "last_revocation": last_revocation,
            "committed_override_ids": sorted(held_ids - unknown_ids),
            "superseded_revocation": self._restore_monitor.find_superseded_revocation(door_id),
            "restore_checkpoint": checkpoint and checkpoint.sequence_number,
            "checkpoint_proof": checkpoint and self._create_proof(checkpoint),
        }
        door_list = None
        if status.list_version is not None:
            door_list = self.offline_lists.find_list(
                door_id, policy, last_revocation, has_exit_side=bool(status.has_exit_side)
            )
            fields["offline_list_etag"] = door_list and door_list.etag
        now = freshness.get_unix_time()
        state = build_desired_state(
            door_id,
            policy,
            status,
            control,
            self._galleries.find_face_matcher,
            datetime.fromtimestamp(now, UTC),
            int(now * 1e9),
        ).model_copy(update=fields)
        if not previous or state != previous.model_copy(update={"issued_ns": state.issued_ns}):
            self._last_sent[door_id] = state
            # The door counts a delta's time from when it generated the status's nonce.
            issued_at = now - (time.monotonic() - received_at)
            if delta := door_list and door_list.pack_inline_delta(status, issued_at):
                state = state.model_copy(update={"list_delta": delta})
            self._sender.send_to_door(door_id, state)
