"""Simulated doors that retry requests, statuses and events after the agent's timeouts."""

import heapq
import itertools
import os
import time
from dataclasses import dataclass
from functools import partial

import numpy as np

from broker import vectors
from broker.messages import (
    EVENT_BATCH_SIZE,
    STATUS_INTERVAL_SECONDS,
    AccessRequest,
    AccessResponse,
    DesiredState,
    DoorEvent,
    DoorStatus,
    EventAck,
    EventBatch,
    ModelStatus,
    compute_request_digest,
)
from broker.reasons import EventKind
from broker.topics import TO_DOOR, MessageType, parse_topic
from edge_agent.state.access_request import RESEND_SECONDS
from edge_agent.state.timeouts import DEFAULT_TIMEOUTS
from tests.benchmarks.simulated_doors import SimulatedDoors

REMOVABLE_PERSON_INDEX = 0
_REQUEST_ATTEMPTS = (MessageType.REQUEST, MessageType.REQUEST_RETRY, *[MessageType.REQUEST] * 2)
_STATUS_RETRY_SECONDS = 0.3
_EVENT_RETRY_SECONDS = 1.0
_IMPOSTOR_SHARE = _REMOVABLE_PERSON_SHARE = 0.1


@dataclass
class Visit:
    """Its times are monotonic. `person_index` is None for an impostor."""

    due_at: float
    person_index: int | None
    answered_at: float | None = None
    is_granted: bool | None = None
    event_id: bytes | None = None
    acknowledged_at: float | None = None


class RetryingDoors(SimulatedDoors):
    """Unlike an agent, it has no offline list and accepts a stale grant, so neither hides a fault.

    `run` has its own thread. Other threads may set `sends_statuses` and `visits_per_second`.
    """

    def __init__(self, cluster):
        super().__init__(cluster.site, cluster.door_ids, TO_DOOR)
        self.visits, self.status_count = [], 0
        self.sends_statuses, self.visits_per_second = False, 0
        self._faces, self._model, self._rng = cluster.faces, cluster.model, np.random.default_rng(0)
        self._site_key = cluster.site.keys.signing_key.public_key()
        self._timers, self._timer_numbers = [], itertools.count()
        self._pending_visits, self._desired_states = {}, {}
        self._outboxes = {door_id: {} for door_id in cluster.door_ids}

    def run(self, stop):
        now = time.monotonic()
        for index, door in enumerate(self.connections):
            offset = STATUS_INTERVAL_SECONDS * index / len(self.connections)
            self._schedule(now + offset, self._send_status, door)
        self._schedule(now, self._start_visit)
        while not stop.is_set():
            while self._timers[0][0] <= time.monotonic():
                heapq.heappop(self._timers)[2]()
            self.poll_sockets(max(self._timers[0][0] - time.monotonic(), 0))

    def on_message(self, client, codec, message):
        message_type = MessageType(parse_topic(message.topic)[1])
        signed_bytes = codec.decrypt_payload(message_type, message.payload)
        body = codec.verify_signature(message_type, signed_bytes, self._site_key)
        if message_type is MessageType.DESIRED_STATE:
            self._desired_states[codec.door] = DesiredState.unpack(body)
        elif message_type is MessageType.EVENT_ACK:
            for event_id in EventAck.unpack(body).events:
                if entry := self._outboxes[codec.door].pop(event_id, None):
                    entry[0].acknowledged_at = time.monotonic()
        else:
            self._finish_visit((client, codec), AccessResponse.unpack(body), signed_bytes)

    def _schedule(self, due_at, callback, *arguments):
        """Call `callback(due_at, *arguments)` at the monotonic time `due_at`."""
        timer = (due_at, next(self._timer_numbers), partial(callback, due_at, *arguments))
        heapq.heappush(self._timers, timer)

    def _send_status(self, due_at, door):
        self._schedule(due_at + STATUS_INTERVAL_SECONDS, self._send_status, door)
        if not self.sends_statuses:
            return
        desired_state = self._desired_states.get(door[1].door)
        status = DoorStatus(
            nonce=os.urandom(16),
            desired_state_issued_ns=desired_state.issued_ns if desired_state else 0,
            effective_mode="normal",
            unlocked=False,
            active_faults=[],
            models=ModelStatus(running=self._model.version),
        )
        self.status_count += 1
        self.send_message(*door, MessageType.STATUS, status.pack())
        self._schedule(time.monotonic() + _STATUS_RETRY_SECONDS, self._retry_status, door, status)

    def _retry_status(self, _due_at, door, status):
        desired_state = self._desired_states.get(door[1].door)
        if not desired_state or desired_state.nonce != status.nonce:
            self.send_message(*door, MessageType.STATUS_RETRY, status.pack())

    def _start_visit(self, due_at):
        if not (rate := self.visits_per_second):
            self._schedule(due_at + 0.05, self._start_visit)
            return
        self._schedule(due_at + self._rng.exponential(1 / rate), self._start_visit)
        visit = Visit(due_at, self._choose_person())
        face = 0 if visit.person_index is None else self._faces[visit.person_index]
        frames = face + 0.03 * self._rng.standard_normal((3, 128), dtype=np.float32)
        body = AccessRequest(
            nonce=os.urandom(16),
            bundle=self._model.version,
            feature_space=self._model.manifest.feature_space,
            vectors=list(map(vectors.encode_vector, frames)),
        ).pack()
        door = self.connections[self._rng.integers(len(self.connections))]
        self.visits.append(visit)
        self._pending_visits[compute_request_digest(body)] = visit
        for attempt, message_type in enumerate(_REQUEST_ATTEMPTS):
            self._schedule(
                due_at + attempt * RESEND_SECONDS, self._send_request, door, message_type, body
            )

    def _choose_person(self):
        sample = self._rng.random()
        if sample < _IMPOSTOR_SHARE:
            return None
        if sample < _IMPOSTOR_SHARE + _REMOVABLE_PERSON_SHARE:
            return REMOVABLE_PERSON_INDEX
        return int(self._rng.integers(REMOVABLE_PERSON_INDEX + 1, len(self._faces)))

    def _send_request(self, _due_at, door, message_type, body):
        if compute_request_digest(body) in self._pending_visits:
            self.send_message(*door, message_type, body)

    def _finish_visit(self, door, response, signed_bytes):
        visit, now = self._pending_visits.pop(response.request, None), time.monotonic()
        if not visit or now > visit.due_at + DEFAULT_TIMEOUTS.response_seconds:
            return
        event = DoorEvent(
            id=os.urandom(16),
            kind=EventKind.DECISION,
            reason=response.reason,
            occurred_at=time.time(),
            decision=signed_bytes,
            unlocked=response.granted,
        )
        visit.answered_at, visit.is_granted, visit.event_id = now, response.granted, event.id
        outbox = self._outboxes[door[1].door]
        outbox[event.id] = (visit, event)
        self._send_events(now, door, event.id)

    def _send_events(self, due_at, door, event_id):
        """Send the door's outbox, and repeat that until `event_id` has left it."""
        outbox = self._outboxes[door[1].door]
        if event_id in outbox:
            events = [event for _, event in outbox.values()][:EVENT_BATCH_SIZE]
            self.send_message(*door, MessageType.EVENTS, EventBatch(events=events).pack())
            self._schedule(due_at + _EVENT_RETRY_SECONDS, self._send_events, door, event_id)
