"""Publishes the door's status, whose nonce the centre returns in each desired state."""

import math
import os
import time
from collections.abc import Set
from typing import NamedTuple

from broker.messages import STATUS_INTERVAL_SECONDS, DesiredState, DoorStatus, ModelStatus
from broker.topics import MessageType
from edge_agent.state.controller import ControllerState
from edge_agent.state.door_messages import OutputKind, Sensor
from edge_agent.state.replay_guard import ReplayGuard
from edge_agent.state.sides import Side
from edge_agent.uplink.checkpoints import CheckpointStore
from edge_agent.uplink.mqtt import MqttUplink
from edge_agent.uplink.offline_list_store import OfflineListStore

_REPLY_TIMEOUT_SECONDS = 0.3
_MAX_ECHO_AGE_NANOSECONDS = 5 * 10**9


class _ListStatus(NamedTuple):
    version: bytes
    etag: str | None = None
    revision: int | None = None
    expires_at: float | None = None


class StatusPublisher:
    def __init__(
        self,
        uplink: MqttUplink,
        replay_guard: ReplayGuard,
        list_store: OfflineListStore,
        checkpoint_store: CheckpointStore,
        reader_sides: Set[Side],
        *,
        has_exit_side: bool,
    ) -> None:
        self._has_exit_side = has_exit_side
        self._uplink = uplink
        self._replay_guard = replay_guard
        self._list_store = list_store
        self._checkpoint_store = checkpoint_store
        self._reader_sides = sorted(side.value for side in reader_sides)
        self._last_status: DoorStatus | None = None
        self._last_values: tuple[object, ...] = ()
        self._list_status = _ListStatus(b"")
        self._publish_at = 0.0
        self._resend_at = math.inf

    def publish_status(self, state: ControllerState, model_status: ModelStatus | None) -> None:
        """Publish the status if it has changed, or `STATUS_INTERVAL_SECONDS` have elapsed."""
        now, door = time.monotonic(), state.door
        self._resend_unanswered_status(state.desired_state, now)
        is_unlocked, is_open = (
            door.is_on(OutputKind.LOCK, now),
            door.sensors.get(Sensor.DOOR_POSITION),
        )
        # Otherwise each delta would cost two statuses, and the first would request it again.
        if not self._list_store.has_pending_delta:
            self._list_status = self._get_list_status()
        mode, faults = door.effective_mode, door.active_faults
        override_ids = self._checkpoint_store.override_ids
        values = (
            mode,
            is_unlocked,
            is_open,
            faults,
            model_status,
            self._list_status,
            override_ids,
        )
        # The centre accepts a status only if it echoes a recent desired state.
        echoed_ns = self._last_status.desired_state_issued_ns if self._last_status else 0
        is_echo_stale = state.desired_state.issued_ns - echoed_ns > _MAX_ECHO_AGE_NANOSECONDS
        is_due = values != self._last_values or is_echo_stale or now >= self._publish_at
        if not (is_due and self._uplink.is_connected):
            return
        status = DoorStatus(
            nonce=os.urandom(16),
            desired_state_issued_ns=state.desired_state.issued_ns,
            effective_mode=mode,
            unlocked=is_unlocked,
            open=is_open,
            active_faults=faults,
            revision=self._list_status.revision,
            expires=self._list_status.expires_at,
            models=model_status,
            restore_checkpoints=self._checkpoint_store.list_checkpoints(),
            reader_sides=self._reader_sides,
            override_ids=override_ids,
            checkpoint_proofs=self._checkpoint_store.list_proofs(),
            last_revocation=self._checkpoint_store.last_revocation,
            list_version=self._list_status.version,
            list_etag=self._list_status.etag,
            has_exit_side=self._has_exit_side,
        )
        self._replay_guard.add_nonce(status.nonce, now)
        self._uplink.send_message(MessageType.STATUS, status.pack())
        self._last_status, self._last_values = status, values
        self._publish_at = now + STATUS_INTERVAL_SECONDS
        self._resend_at = min(self._resend_at, now + _REPLY_TIMEOUT_SECONDS)

    def _get_list_status(self) -> _ListStatus:
        if not (cached := self._list_store.cached):
            return _ListStatus(self._list_store.base_version)
        offline_list = cached.offline_list
        validity = (offline_list.revision, offline_list.expires) if offline_list.can_grant else ()
        return _ListStatus(offline_list.version or b"", offline_list.etag, *validity)

    def _resend_unanswered_status(self, desired_state: DesiredState, now: float) -> None:
        """Resend once, to every matcher, so that losing one does not take the door offline."""
        if self._last_status is None or self._last_status.nonce == desired_state.nonce:
            self._resend_at = math.inf
        elif now >= self._resend_at:
            self._resend_at = math.inf
            self._uplink.send_message(MessageType.STATUS_RETRY, self._last_status.pack())
