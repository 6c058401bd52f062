"""Simulated doors at a site's peak load, which send what an agent does at a fraction of its CPU."""

import heapq
import os
import time
from collections import deque
from dataclasses import dataclass, field
from types import SimpleNamespace

import msgpack
import numpy as np

from broker import vectors
from broker.messages import STATUS_INTERVAL_SECONDS, AccessRequest, compute_request_digest
from broker.mqtt_loop import PacketSocket, parse_plain_publish
from broker.topics import TO_DOOR, MessageType, parse_topic
from edge_agent.state.request_state import RESEND_SECONDS
from edge_agent.state.timeouts import DEFAULT_TIMEOUTS
from tests.benchmarks.simulated_doors import SimulatedDoors, SimulatedList
from tests.harness.mqtt_packets import build_publish

IMPOSTOR_SHARE = 0.1
REMOVABLE_PERSON_COUNT = 100
"""The people at lower indices make no requests, so that removing them changes no decision."""

UNLOCK_SECONDS = 5
STATUS_RESEND_SECONDS = 0.3
DRAIN_SECONDS = 2
SIGNATURE_BYTES = 64


@dataclass
class DoorState:
    connection: tuple
    offline_list: SimulatedList
    desired_state: dict = field(default_factory=dict)
    last_status: dict = field(default_factory=dict)
    status_due_at: float = 0.0
    unlocked_until: float = 0.0


class PeakLoadGenerator(SimulatedDoors):
    """Sends requests as a Poisson process. Every door starts with the list of `list_header`.

    Like an agent, a door also sends a status when it unlocks, relocks or applies a delta, and
    resends unanswered requests and statuses. paho only opens the connections: its cost for each
    message would take half a core from the centre.
    """

    def __init__(self, harness, door_ids, faces, list_header):
        super().__init__(harness.site, door_ids, TO_DOOR)
        self._rng, self._faces = np.random.default_rng(0), faces
        self._version = harness.model.version
        self._feature_space = harness.model.manifest.feature_space
        self._doors = {
            codec.door: DoorState((client, codec), SimulatedList(list_header))
            for client, codec in self.connections
        }
        self._sockets = {client: PacketSocket(client.socket()) for client, _ in self.connections}
        self._status_heap, self._sent_requests, self._sent_statuses = [], deque(), deque()
        self.resend_count = 0
        self.pending_requests, self.latency_by_due_time = {}, {}
        self.wrong_decision_count = self.ack_count = self.status_count = self.state_count = 0

    def run(self, seconds, requests_per_second):
        started_at, door_count = time.monotonic(), len(self.connections)
        for index, door_id in enumerate(self._doors):
            self._schedule_status(
                door_id, started_at + STATUS_INTERVAL_SECONDS * index / door_count
            )
        request_due_at, end_at = started_at + STATUS_INTERVAL_SECONDS, started_at + seconds
        while (now := time.monotonic()) < end_at + DRAIN_SECONDS:
            while request_due_at <= min(now, end_at):
                self.send_request(*self.connections[self._rng.integers(door_count)], request_due_at)
                request_due_at += self._rng.exponential(1 / requests_per_second)
            while self._status_heap[0][0] <= now:
                due_at, door_id = heapq.heappop(self._status_heap)
                if due_at == self._doors[door_id].status_due_at:
                    self.send_status(door_id, due_at)
            self.poll_sockets(0.002)
            self._resend_requests(now)
            self._resend_statuses(now)

    def measure_list_delay(self, revocation, revoked_at):
        """Return the seconds until every list reflected `revocation`, or None if one never did."""
        times = [door.offline_list.find_update_time(revocation) for door in self._doors.values()]
        return None if None in times else round(max(times) - revoked_at, 2)

    def send_message(self, client, codec, message_type, body):
        topic, connection = codec.build_topic(message_type).encode(), self._sockets[client]
        connection.send(build_publish(topic, codec.encrypt_payload(message_type, body)))
        connection.flush()

    def poll_sockets(self, timeout):
        for key, _ in self._selector.select(timeout):
            client, connection = key.data, self._sockets[key.data]
            for packet in connection.receive_packets():
                if parsed := parse_plain_publish(*packet):
                    message = SimpleNamespace(topic=parsed[0], payload=parsed[1])
                    self.on_message(client, client.user_data_get(), message)
            assert not connection.is_broken, "the broker closed a simulated door's connection"

    def send_request(self, client, codec, due_at):
        is_impostor = self._rng.random() < IMPOSTOR_SHARE
        face = 0
        if not is_impostor:
            face = self._faces[self._rng.integers(REMOVABLE_PERSON_COUNT, len(self._faces))]
        frames = face + 0.03 * self._rng.standard_normal((3, 128), dtype=np.float32)
        body = AccessRequest(
            nonce=os.urandom(16),
            bundle=self._version,
            feature_space=self._feature_space,
            vectors=list(map(vectors.encode_vector, frames)),
        ).pack()
        self.pending_requests[compute_request_digest(body)] = (due_at, is_impostor)
        self.send_message(client, codec, MessageType.REQUEST, body)
        self._sent_requests.append((time.monotonic(), (client, codec), body))

    def send_status(self, door_id, due_at):
        door = self._doors[door_id]
        desired_state, is_unlocked = door.desired_state, due_at < door.unlocked_until
        status = {
            "nonce": os.urandom(16),
            "orders": desired_state.get("issued", 0),
            "posture": "normal",
            "unlocked": is_unlocked,
            "conditions": [],
            "models": {"running": self._version, "held": [self._version], "refused": False},
            "reader_sides": ["entry"],
            "override_ids": [],
            "withdrawals": [],
            "checkpoint_proofs": [],
            "last_revocation": desired_state.get("last_revocation", 0),
            **door.offline_list.get_status_fields(),
        }
        if proof := desired_state.get("checkpoint_proof"):
            status |= {
                "withdrawals": [desired_state["last_withdrawal"]],
                "checkpoint_proofs": [proof],
            }
        self.send_message(*door.connection, MessageType.STATUS, msgpack.packb(status))
        self.status_count += 1
        door.last_status = status
        self._sent_statuses.append((time.monotonic(), door, status))
        next_at = due_at + STATUS_INTERVAL_SECONDS
        self._schedule_status(
            door_id, min(next_at, door.unlocked_until) if is_unlocked else next_at
        )

    def on_message(self, client, codec, message):
        message_type = MessageType(parse_topic(message.topic)[1])
        signed_bytes = codec.decrypt_payload(message_type, message.payload)
        body = msgpack.unpackb(signed_bytes[SIGNATURE_BYTES:])
        if message_type is MessageType.DESIRED_STATE:
            self._doors[codec.door].desired_state = body
            self.state_count += 1
            if self._doors[codec.door].offline_list.apply_desired_state(body):
                self._schedule_status(codec.door, time.monotonic())
        elif message_type is MessageType.EVENT_ACK:
            self.ack_count += 1
        elif body["request"] in self.pending_requests:
            self._finish_visit(client, codec, body, signed_bytes)

    def _resend_requests(self, now):
        while self._sent_requests and self._sent_requests[0][0] + RESEND_SECONDS <= now:
            _, connection, body = self._sent_requests.popleft()
            pending = self.pending_requests.get(compute_request_digest(body))
            if pending and now < pending[0] + DEFAULT_TIMEOUTS.response_seconds:
                self.send_message(*connection, MessageType.REQUEST_RETRY, body)
                self._sent_requests.append((now, connection, body))
                self.resend_count += 1

    def _resend_statuses(self, now):
        while self._sent_statuses and self._sent_statuses[0][0] + STATUS_RESEND_SECONDS <= now:
            _, door, status = self._sent_statuses.popleft()
            if status is door.last_status and door.desired_state.get("nonce") != status["nonce"]:
                self.send_message(*door.connection, MessageType.STATUS_RETRY, msgpack.packb(status))
                self.resend_count += 1

    def _finish_visit(self, client, codec, response, signed_bytes):
        (due_at, is_impostor), now = (
            self.pending_requests.pop(response["request"]),
            time.monotonic(),
        )
        self.latency_by_due_time[due_at] = now - due_at
        if response["granted"] == is_impostor:
            self.wrong_decision_count += 1
        event = {
            "id": os.urandom(16),
            "kind": "decision",
            "reason": response["reason"],
            "at": time.time(),
            "decision": signed_bytes,
            "unlocked": response["granted"],
        }
        self.send_message(client, codec, MessageType.EVENTS, msgpack.packb({"events": [event]}))
        if response["granted"]:
            door = self._doors[codec.door]
            if now >= door.unlocked_until:
                self._schedule_status(codec.door, now)
            door.unlocked_until = now + UNLOCK_SECONDS

    def _schedule_status(self, door_id, due_at):
        """Make `due_at` the time of the door's next status, in place of any other."""
        self._doors[door_id].status_due_at = due_at
        heapq.heappush(self._status_heap, (due_at, door_id))
