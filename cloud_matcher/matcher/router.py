"""Incoming messages: rate limit, decrypt, parse and dispatch."""

import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from broker.envelope import EnvelopeCodec
from broker.errors import WireError
from broker.image_messages import EnrolmentCapture, Snapshot
from broker.messages import (
    AccessRequest,
    DoorStatus,
    EventBatch,
    ShadowResult,
    compute_request_digest,
)
from broker.peer_messages import PeerHeartbeat
from broker.topics import FOR_EVERY_MATCHER, FROM_DOOR, MATCHERS, MessageType, parse_topic
from cloud_matcher.cache.galleries import GalleryManager
from cloud_matcher.cache.site import SiteCache
from cloud_matcher.db.connection import Database
from cloud_matcher.db.enrolments import add_capture
from cloud_matcher.db.snapshots import insert_snapshot
from cloud_matcher.keys import SiteKeys
from cloud_matcher.matcher.cards import CardLookup
from cloud_matcher.matcher.decisions import DecisionWorker, QueuedRequest
from cloud_matcher.matcher.desired_state import DesiredStatePublisher
from cloud_matcher.matcher.events import EventWriter
from cloud_matcher.matcher.fair_queue import DatabaseWorkerPool
from cloud_matcher.matcher.rate_limit import DoorRateLimiter
from cloud_matcher.matcher.restore_monitor import RestoreMonitor
from cloud_matcher.matcher.sender import create_peer_codec
from cloud_matcher.matcher.shadow import record_shadow_comparison
from cloud_matcher.matcher.status import StatusWriter
from cloud_matcher.matcher.status_queue import StatusQueue
from cloud_matcher.matcher.subscription import SharedSubscription
from cloud_matcher.metrics import Metrics


class MessageHandlers(NamedTuple):
    decisions: DecisionWorker
    publisher: DesiredStatePublisher
    statuses: StatusWriter
    restore_monitor: RestoreMonitor
    events: EventWriter
    workers: DatabaseWorkerPool
    cards: CardLookup
    subscription: SharedSubscription


class MessageRouter:
    """Runs on the MQTT thread, and only queues work, so that input never accumulates unread."""

    def __init__(
        self,
        database: Database,
        keys: SiteKeys,
        cache: SiteCache,
        galleries: GalleryManager,
        rate_limiter: DoorRateLimiter,
        metrics: Metrics,
        handlers: MessageHandlers,
    ) -> None:
        self._database = database
        self._keys = keys
        self._cache = cache
        self._galleries = galleries
        self._rate_limiter = rate_limiter
        self._metrics = metrics
        self._handlers = handlers
        self._peer_codec = create_peer_codec(keys)
        self.status_queue = StatusQueue(self._handle_status)

    def route_message(self, topic_name: str, payload: bytes) -> None:
        """Raise WireError if the sender is not allowed, or `payload` is malformed."""
        door_id, level = parse_topic(topic_name)
        if door_id == MATCHERS:
            self._route_peer_message(level, payload)
            return
        # The broker's ACL enforces the same, but the broker is not trusted.
        if (codec := self._cache.codecs.get(door_id)) is None:
            raise WireError("that door is revoked or unknown")
        if level not in FROM_DOOR:
            raise WireError("doors do not send that")
        message_type = MessageType(level)
        if self._rate_limiter.admit_message(door_id, message_type):
            body = codec.decrypt_payload(message_type, payload)
            self._route_door_message(codec, FOR_EVERY_MATCHER.get(message_type, message_type), body)
        else:
            self._metrics.count_rate_limited()

    def _route_door_message(
        self, codec: EnvelopeCodec, message_type: MessageType, body: bytes
    ) -> None:
        door_id, handlers = codec.door, self._handlers
        if message_type is MessageType.REQUEST:
            queued = QueuedRequest(
                door_id, AccessRequest.unpack(body), compute_request_digest(body), time.monotonic()
            )
            handlers.decisions.submit_request(queued)
        elif message_type is MessageType.STATUS:
            self.status_queue.submit_status(door_id, body)
        elif message_type is MessageType.EVENTS:
            handlers.events.submit_batch(codec, EventBatch.unpack(body))
        else:
            handlers.workers.submit(door_id, self._build_write(door_id, message_type, body))

    def _handle_status(self, door_id: str, body: bytes) -> None:
        status = DoorStatus.unpack(body)
        if self._handlers.restore_monitor.admit_status(door_id, status):
            self._handlers.publisher.reply_to_status(door_id, status)
        self._handlers.statuses.submit_status(door_id, status)

    def _build_write(
        self, door_id: str, message_type: MessageType, body: bytes
    ) -> Callable[[], None]:
        """Parse a message that gets no reply, and return the call that stores it."""
        database = self._database
        if message_type is MessageType.SHADOW:
            result = ShadowResult.unpack(body)
            return partial(record_shadow_comparison, database, self._galleries, door_id, result)
        if message_type is MessageType.SNAPSHOT:
            snapshot, now = Snapshot.unpack(body), self._cache.freshness.get_unix_time()
            return partial(insert_snapshot, database, self._keys, door_id, snapshot, now)
        return partial(add_capture, database, self._keys, door_id, EnrolmentCapture.unpack(body))

    def _route_peer_message(self, level: str, payload: bytes) -> None:
        if level == MessageType.PROBE:
            self._handlers.subscription.handle_probe(payload)
            return
        heartbeat = PeerHeartbeat.unpack(
            self._peer_codec.decrypt_payload(MessageType.PEER_HEARTBEAT, payload)
        )
        self._cache.freshness.handle_peer_heartbeat(heartbeat)
        if heartbeat.overrides:
            self._cache.apply_overrides(heartbeat.overrides)
        if heartbeat.unknown_card_read:
            self._handlers.cards.count_unknown_card(heartbeat.unknown_card_read)
