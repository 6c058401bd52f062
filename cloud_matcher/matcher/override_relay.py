"""The centre's relay of pending overrides to matchers and doors. It never uses Postgres."""

import logging
import threading
import time
from collections.abc import Callable, Sequence

from broker.envelope import EnvelopeCodec
from broker.messages import NONCE_LIFETIME_SECONDS, DesiredState, DoorStatus
from broker.mqtt_client import BrokerAddress, MqttClient
from broker.peer_messages import Override, PeerHeartbeat
from broker.reasons import FREE_ACCESS_MODES, Reason
from broker.runtime import RepeatedErrorLog
from broker.topics import ANY_DOOR, MATCHERS, MessageType, build_topic, parse_topic
from cloud_matcher.cache.site import SiteCache
from cloud_matcher.keys import SiteKeys
from cloud_matcher.matcher.sender import create_peer_codec, publish_to_door, publish_to_peers
from cloud_matcher.matcher.status import is_recent_status
from cloud_matcher.overrides.rules import filter_by_door
from cloud_matcher.overrides.store import OverrideStore

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.05
# Repeated, since a message is lost if the broker or a matcher is not connected.
REPEAT_SECONDS = 0.25


class OverrideRelay:
    """Broadcasts the overrides in `store`, and records there which doors have confirmed them.

    Unless `is_matcher_answering`, which is about the centre's own, no matcher may be answering, so
    the relay itself restricts the doors whose statuses get no reply. It also applies the overrides,
    and the matchers' heartbeats, to `cache`, which a centre that stands by lacks.
    """

    def __init__(
        self,
        store: OverrideStore,
        keys: SiteKeys,
        broker: BrokerAddress,
        username: str,
        cache: SiteCache | None,
        is_matcher_answering: Callable[[], bool],
    ) -> None:
        topics = [
            build_topic(keys.site_id, MATCHERS, MessageType.PEER_HEARTBEAT),
            build_topic(keys.site_id, ANY_DOOR, MessageType.STATUS_RETRY),
        ]
        self.client = MqttClient(broker, username, topics, self._handle_message)
        self._store = store
        self._keys = keys
        self._cache = cache
        self._is_matcher_answering = is_matcher_answering
        self._peer_codec = create_peer_codec(keys)
        self._overrides: list[Override] = []
        self._zone_ids: dict[str, str] = {}
        self._confirmations: dict[str, list[str]] = {}
        # By door id, with the monotonic time of receipt.
        self._statuses: dict[str, tuple[DoorStatus, float]] = {}
        self._error_log = RepeatedErrorLog(log, "Cannot record the doors' confirmations: %s")
        self._load_doors()
        self._load_overrides()

    def _handle_message(self, topic_name: str, payload: bytes) -> None:
        """Note a status that a matcher has forwarded, or that no matcher has answered."""
        door_id, level = parse_topic(topic_name)
        if (door_id, level) == (MATCHERS, MessageType.PEER_HEARTBEAT):
            body = self._peer_codec.decrypt_payload(MessageType.PEER_HEARTBEAT, payload)
            heartbeat = PeerHeartbeat.unpack(body)
            if self._cache:
                self._cache.freshness.handle_peer_heartbeat(heartbeat)
            if (forwarded := heartbeat.forwarded_status) and self._overrides:
                self._statuses[forwarded.door] = (forwarded.status, time.monotonic())
        elif level == MessageType.STATUS_RETRY and door_id in self._zone_ids:
            body = self._get_codec(door_id).decrypt_payload(MessageType.STATUS_RETRY, payload)
            self._statuses[door_id] = (DoorStatus.unpack(body), time.monotonic())

    def run(self, stop: threading.Event) -> None:
        repeat_at = 0.0
        while not stop.wait(_POLL_SECONDS):
            if self._load_overrides() or time.monotonic() >= repeat_at:
                repeat_at = time.monotonic() + REPEAT_SECONDS
                self._send_overrides()
            self._save_confirmations()

    def _load_overrides(self) -> bool:
        """Return whether the pending overrides have changed."""
        overrides = [entry.override for entry in self._store.list_pending()]
        if overrides == self._overrides:
            return False
        self._overrides = overrides
        if self._cache:
            self._cache.apply_overrides(overrides)
        return True

    def _load_doors(self) -> None:
        if self._cache:
            self._zone_ids = {key: policy.zone_id for key, policy in self._cache.doors.items()}
        elif not self._zone_ids:
            self._zone_ids = {door.id: door.zone_id for door in self._store.site_names.read().doors}

    def _send_overrides(self) -> None:
        self._load_doors()
        if self._overrides:
            message = PeerHeartbeat(overrides=self._overrides)
            publish_to_peers(self.client, self._peer_codec, message)
        if self._is_matcher_answering():
            return
        for door_id, status, overrides in self._list_reports():
            if not _is_confirmed(status, overrides):
                state = _build_restricted_state(status, overrides)
                publish_to_door(self.client, self._get_codec(door_id), self._keys, state)

    def _list_reports(self) -> list[tuple[str, DoorStatus, list[Override]]]:
        """Return the id, the recent status and the overrides of each door that has both."""
        if not self._overrides:
            return []
        oldest = time.monotonic() - NONCE_LIFETIME_SECONDS
        return [
            (door_id, status, overrides)
            for door_id, (status, received_at) in self._statuses.copy().items()
            if received_at > oldest and door_id in self._zone_ids
            if (overrides := filter_by_door(self._overrides, door_id, self._zone_ids[door_id]))
        ]

    def _save_confirmations(self) -> None:
        door_ids = {item.id: set(self._confirmations.get(item.id, ())) for item in self._overrides}
        for door_id, status, overrides in self._list_reports():
            if _is_confirmed(status, overrides):
                for override in overrides:
                    door_ids[override.id].add(door_id)
        confirmations = {override_id: sorted(ids) for override_id, ids in door_ids.items()}
        if confirmations != self._confirmations:
            self._confirmations = confirmations
            try:
                self._store.save_confirmations(confirmations)
            except OSError as error:
                self._error_log.log_error(error)

    def _get_codec(self, door_id: str) -> EnvelopeCodec:
        if self._cache and (codec := self._cache.codecs.get(door_id)):
            return codec
        return EnvelopeCodec(self._keys.site_id, door_id, self._keys.derive_door_key(door_id))


def _has_lockdown(overrides: Sequence[Override]) -> bool:
    return any(override.kind == "lockdown" for override in overrides)


def _is_confirmed(status: DoorStatus, overrides: Sequence[Override]) -> bool:
    """Return whether the door that sent `status` applies `overrides`, online and offline."""
    if _has_lockdown(overrides) and status.effective_mode != Reason.LOCKDOWN:
        return False
    if status.reader_sides is not None:
        return {override.id for override in overrides} <= set(status.override_ids)
    # A door of 0.2.0 reports no overrides. A replayed status of one echoes an old desired state.
    is_recent = is_recent_status(status, time.time())
    return is_recent and (_has_lockdown(overrides) or status.revision is None)


def _build_restricted_state(status: DoorStatus, overrides: Sequence[Override]) -> DesiredState:
    """Return a state that applies `overrides`, and permits nothing that `status` does not."""
    mode = Reason.NORMAL if status.effective_mode in FREE_ACCESS_MODES else status.effective_mode
    is_legacy_list = status.reader_sides is None and status.revision is not None
    return DesiredState(
        nonce=status.nonce,
        issued_ns=time.time_ns(),
        effective_mode=Reason.LOCKDOWN if _has_lockdown(overrides) else mode,
        override_ids=sorted({*status.override_ids, *(override.id for override in overrides)}),
        # Only a higher number makes a door of 0.2.0 delete its offline list.
        last_revocation=(status.revision or 0) + 1 if is_legacy_list else status.last_revocation,
    )
