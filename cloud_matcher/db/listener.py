"""A process's one LISTEN connection, which passes notifications to subscribers on other threads."""

from __future__ import annotations

import logging
import math
import secrets
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from psycopg import Connection, Notify, sql

from cloud_matcher.errors import DatabaseError

if TYPE_CHECKING:
    from cloud_matcher.db.connection import Executor, Transaction

log = logging.getLogger(__name__)

NotifyChannel = Literal["roster", "events", "orders", "wall", "resend"]
Payloads = set[str] | None
"""None means that notifications may have been missed, so everything must be reloaded."""

HeartbeatT = TypeVar("HeartbeatT")

HEARTBEAT_SECONDS = 0.5
_HEARTBEAT_TIMEOUT_SECONDS = 2
_PROBE_TIMEOUT_SECONDS = 3
_RETRY_SECONDS = 10
_POLL_SECONDS = 0.2


@dataclass(eq=False)
class _Inbox:
    """What one subscriber has not yet read. A slow subscriber's payloads are merged."""

    channel: NotifyChannel
    read_heartbeat: Callable[[Executor], object] | None = None
    payloads: Payloads = None
    heartbeat: Any = None
    is_listening: bool = False
    error: Exception | None = None
    ready: threading.Event = field(default_factory=threading.Event)


class NotificationListener:
    """Holds its connection and its thread only while it has subscribers, and reconnects.

    `connect` opens a connection outside the pool. `pool` sends the listener's own notifications.
    """

    def __init__(
        self, connect: Callable[[], AbstractContextManager[Transaction]], pool: Executor
    ) -> None:
        self._connect = connect
        self._pool = pool
        self._private_channel = f"probe {secrets.token_hex(8)}"
        self._inboxes: list[_Inbox] = []
        self._lock = threading.Lock()
        self._is_running = False
        self._is_disconnected = False
        self._heartbeat_deadline = math.inf

    @property
    def is_database_unavailable(self) -> bool:
        """Updated only while there are subscribers. Only a heartbeat detects a stalled server."""
        return self._is_disconnected or time.monotonic() > self._heartbeat_deadline

    def subscribe(
        self, channel: NotifyChannel, stop: threading.Event, reload_seconds: float = math.inf
    ) -> Iterator[Payloads]:
        """Yield the payloads that arrive on `channel`, and once more at `stop`.

        Yields None first, after each outage, and every `reload_seconds`. Yields an empty set every
        few seconds, so that a subscriber can retry failed work. Yields nothing during an outage.
        """
        with self._register(_Inbox(channel)) as inbox:
            reload_at = retry_at = math.inf
            while not stop.is_set():
                is_ready, now = inbox.ready.wait(_POLL_SECONDS), time.monotonic()
                if is_ready or (inbox.is_listening and now >= min(reload_at, retry_at)):
                    payloads, _ = self._read_inbox(inbox)
                    if payloads is None or now >= reload_at:
                        payloads, reload_at = None, now + reload_seconds
                    yield payloads
                    retry_at = time.monotonic() + _RETRY_SECONDS
            if inbox.is_listening:
                yield self._read_inbox(inbox)[0]

    def subscribe_with_heartbeat(
        self,
        channel: NotifyChannel,
        stop: threading.Event,
        read_heartbeat: Callable[[Executor], HeartbeatT],
    ) -> Iterator[tuple[Payloads, HeartbeatT]]:
        """Yield payloads with a heartbeat, after each notification and every `HEARTBEAT_SECONDS`.

        `read_heartbeat` runs on the listening connection, so every change that it could see has
        been yielded by the time its result is. The payloads are None first and after each outage.
        """
        with self._register(_Inbox(channel, read_heartbeat)) as inbox:
            while not stop.is_set():
                if inbox.ready.wait(_POLL_SECONDS):
                    yield self._read_inbox(inbox)

    def request_heartbeat(self) -> None:
        """Make the next heartbeat start now."""
        self._pool.execute("notify_listener", self._private_channel)

    def verify_notify_delivery(self) -> None:
        """Raise DatabaseError unless a new connection receives notifications."""
        with self._connect() as session:
            self._probe(session.connection)

    @contextmanager
    def _register(self, inbox: _Inbox) -> Iterator[_Inbox]:
        with self._lock:
            if not self._is_running:
                # A daemon, since a stalled server can block it for longer than any subscriber.
                threading.Thread(target=self._run, name=type(self).__name__, daemon=True).start()
                self._is_running = True
            self._inboxes.append(inbox)
        try:
            yield inbox
        finally:
            with self._lock:
                self._inboxes.remove(inbox)

    def _read_inbox(self, inbox: _Inbox) -> tuple[Payloads, Any]:
        with self._lock:
            if inbox.error:
                raise inbox.error
            payloads, inbox.payloads = inbox.payloads, set()
            inbox.ready.clear()
            return payloads, inbox.heartbeat

    def _run(self) -> None:
        while True:
            with self._lock:
                if not self._inboxes:
                    self._is_running = False
                    return
            try:
                with self._connect() as session:
                    self._probe(session.connection)
                    if self._is_disconnected:
                        log.info("The database is back")
                    self._is_disconnected = False
                    self._receive_notifications(session)
            except Exception as error:  # noqa: BLE001
                self._handle_failure(error)
                time.sleep(_POLL_SECONDS)

    def _handle_failure(self, error: Exception) -> None:
        """Treat a DatabaseError as an outage. Raise any other `error` in every subscriber."""
        is_outage = isinstance(error, DatabaseError)
        with self._lock:
            if is_outage and self._inboxes and not self._is_disconnected:
                log.warning("Waiting for the %s", error)
            self._is_disconnected = True
            for inbox in self._inboxes:
                inbox.is_listening = False
                if not is_outage:
                    inbox.error = error
                    inbox.ready.set()

    def _probe(self, connection: Connection[Any]) -> None:
        """Detect a pooler that accepts LISTEN but delivers nothing, and so hides revocations."""
        _listen(connection, self._private_channel)
        self.request_heartbeat()
        with closing(connection.notifies(timeout=_PROBE_TIMEOUT_SECONDS)) as notifications:
            if not any(item.channel == self._private_channel for item in notifications):
                raise DatabaseError(
                    "database: it does not announce changes, so a revocation would go unseen."
                    " Connect to it directly, or through a pooler in session mode"
                )

    def _receive_notifications(self, session: Transaction) -> None:
        """Deliver notifications until no subscriber is left."""
        connection, heartbeat_due_at = session.connection, 0.0
        notifications: list[Notify] = []
        while inboxes := self._inboxes.copy():
            for inbox in inboxes:
                if not inbox.is_listening:
                    _listen(connection, inbox.channel)
                    heartbeat_due_at = 0.0
            triggers: set[str] = {inbox.channel for inbox in inboxes if inbox.read_heartbeat}
            triggers.add(self._private_channel)
            heartbeats = {}
            if time.monotonic() >= heartbeat_due_at or _has_channel(notifications, triggers):
                heartbeats = self._read_heartbeats(session, inboxes)
                # These include all that the heartbeat saw, and perhaps some that need another.
                late = list(connection.notifies(timeout=0))
                notifications += late
                delay = 0 if _has_channel(late, triggers) else HEARTBEAT_SECONDS
                heartbeat_due_at = time.monotonic() + delay
            self._deliver(inboxes, notifications, heartbeats)
            timeout = min(max(heartbeat_due_at - time.monotonic(), 0), _POLL_SECONDS)
            notifications = list(connection.notifies(timeout=timeout, stop_after=1))

    def _read_heartbeats(
        self, session: Transaction, inboxes: Sequence[_Inbox]
    ) -> dict[_Inbox, object]:
        self._heartbeat_deadline = time.monotonic() + _HEARTBEAT_TIMEOUT_SECONDS
        try:
            return {
                inbox: inbox.read_heartbeat(session) for inbox in inboxes if inbox.read_heartbeat
            }
        finally:
            self._heartbeat_deadline = math.inf

    def _deliver(
        self,
        inboxes: Sequence[_Inbox],
        notifications: Sequence[Notify],
        heartbeats: dict[_Inbox, object],
    ) -> None:
        for inbox in inboxes:
            payloads = {item.payload for item in notifications if item.channel == inbox.channel}
            if inbox.is_listening and not payloads and inbox not in heartbeats:
                continue
            with self._lock:
                if not inbox.is_listening:
                    inbox.payloads, inbox.is_listening = None, True
                elif inbox.payloads is not None:
                    inbox.payloads |= payloads
                inbox.heartbeat = heartbeats.get(inbox)
                inbox.ready.set()


def _listen(connection: Connection[Any], channel: str) -> None:
    connection.execute(sql.SQL("LISTEN {}").format(sql.Identifier(channel)))


def _has_channel(notifications: Sequence[Notify], channels: set[str]) -> bool:
    return any(notification.channel in channels for notification in notifications)
