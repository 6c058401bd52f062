"""Verifying and storing doors' events, which are acknowledged only after the commit."""

import logging
import threading
from collections import OrderedDict
from typing import NamedTuple

from broker.envelope import EnvelopeCodec
from broker.messages import AccessResponse, DoorEvent, EventAck, EventBatch
from broker.reasons import EventKind
from cloud_matcher.cache.duress_checker import DuressChecker
from cloud_matcher.cache.event_verifier import EventVerifier
from cloud_matcher.cache.galleries import GalleryManager
from cloud_matcher.cache.site import SiteCache
from cloud_matcher.db.connection import Database
from cloud_matcher.db.events import VerifiedEvent, insert_events
from cloud_matcher.decision_details import DecisionDetails
from cloud_matcher.errors import DatabaseError
from cloud_matcher.keys import SiteKeys
from cloud_matcher.matcher.fair_queue import FairQueue
from cloud_matcher.matcher.sender import MessageSender
from cloud_matcher.metrics import Metrics

log = logging.getLogger(__name__)

_QUEUE_CAPACITY = _MAX_SENT_RESPONSES = 2000
_MAX_BATCHES_PER_COMMIT = 500
_BATCH_DELAY_SECONDS = 0.025


class _VerifiedBatch(NamedTuple):
    door_id: str
    events: list[VerifiedEvent]
    pin_alarms: list[VerifiedEvent]
    """Never acknowledged, since that would tell the door about a PIN."""


class EventWriter:
    """Runs on its own thread, so that a slow database never delays a decision.

    Dropping a batch is safe: a door resends it until it is acknowledged.
    """

    def __init__(
        self,
        database: Database,
        keys: SiteKeys,
        cache: SiteCache,
        galleries: GalleryManager,
        sender: MessageSender,
        metrics: Metrics,
    ) -> None:
        self._database = database
        self._verifier = EventVerifier(keys, cache)
        self._duress_checker = DuressChecker(keys, cache, galleries.find_face_matcher)
        self._sender = sender
        self._metrics = metrics
        self._queue = FairQueue[tuple[EnvelopeCodec, EventBatch]](_QUEUE_CAPACITY, lambda: None)
        self._sent: OrderedDict[tuple[str, bytes], tuple[AccessResponse, DecisionDetails]] = (
            OrderedDict()
        )

    def submit_batch(self, codec: EnvelopeCodec, batch: EventBatch) -> None:
        self._queue.put(codec.door, (codec, batch))

    def send_response(
        self, door_id: str, response: AccessResponse, details: DecisionDetails
    ) -> None:
        """Send `response` and cache it, so that an event with the same bytes needs no check."""

        def cache_response(signed: bytes) -> None:
            self._sent[door_id, signed] = (response, details)
            if len(self._sent) > _MAX_SENT_RESPONSES:
                self._sent.popitem(last=False)

        self._sender.send_to_door(door_id, response, cache_response)

    def run(self, stop: threading.Event) -> None:
        for batches in self._queue.iterate_batches(_MAX_BATCHES_PER_COMMIT, stop):
            self._commit_batches([self._verify_batch(codec, batch) for codec, batch in batches])
            # A commit costs far more than an event, so a busy site accumulates them.
            stop.wait(_BATCH_DELAY_SECONDS)

    def _commit_batches(self, batches: list[_VerifiedBatch]) -> None:
        try:
            insert_events(
                self._database, [(door_id, events + alarms) for door_id, events, alarms in batches]
            )
        except DatabaseError as error:
            # A batch that the database rejects must not block other doors' batches.
            if len(batches) > 1 and not self._database.is_unavailable:
                for batch in batches:
                    self._commit_batches([batch])
            else:
                log.warning("Events stay at their door for now: %s", error)
        else:
            for door_id, events, _ in batches:
                event_ids = [verified.event.id for verified in events]
                self._sender.send_to_door(door_id, EventAck(events=event_ids))
                self._metrics.events.inc(len(event_ids))
                for event, response, _ in events:
                    if response and response.granted:
                        self._metrics.count_grant(event.unlocked)

    def _verify_batch(self, codec: EnvelopeCodec, batch: EventBatch) -> _VerifiedBatch:
        verified = [self._verify_event(codec, event) for event in batch.events]
        pin_alarms = self._duress_checker.list_alarms(codec.door, batch.events)
        return _VerifiedBatch(codec.door, verified, pin_alarms)

    def _verify_event(self, codec: EnvelopeCodec, event: DoorEvent) -> VerifiedEvent:
        if event.kind == EventKind.DECISION and (
            cached := self._sent.pop((codec.door, event.decision or b""), None)
        ):
            return VerifiedEvent(event, *cached)
        return self._verifier.verify_event(codec, event)
