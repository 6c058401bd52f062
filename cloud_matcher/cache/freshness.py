"""Whether a matcher's cache is current enough to decide from, and the database's clock."""

import math
import threading
import time
from datetime import UTC, datetime
from typing import NamedTuple, Self

from broker.peer_messages import PeerHeartbeat
from cloud_matcher.db.audit import get_last_revocation
from cloud_matcher.db.connection import Executor
from cloud_matcher.db.listener import HEARTBEAT_SECONDS

PEER_TIMEOUT_SECONDS = 3 * HEARTBEAT_SECONDS
"""Every connected peer sends a heartbeat within this time."""

_MAX_FRESH_AGE_SECONDS = 4 * HEARTBEAT_SECONDS

CATCH_UP_SECONDS = 0.25
"""Long enough to load a change that a peer has just reported."""


class DatabaseHeartbeat(NamedTuple):
    """One query's result, with the monotonic times before and after it."""

    sent_at: float
    received_at: float
    last_revocation: int
    database_time: float

    @classmethod
    def from_database(cls, executor: Executor) -> Self:
        sent_at = time.monotonic()
        last_revocation, database_time = get_last_revocation(executor)
        return cls(sent_at, time.monotonic(), last_revocation, database_time)


class CacheFreshness:
    def __init__(self, max_outage_seconds: float) -> None:
        self._max_outage_seconds = max_outage_seconds
        self._synced_at = self._peer_ahead_at = self._peer_fresh_at = -math.inf
        self._last_revocation = self._peer_revocation = 0
        self._clock_offset = time.time() - time.monotonic()
        self._condition = threading.Condition()

    def mark_synced(self, heartbeat: DatabaseHeartbeat) -> None:
        """Record that the cache holds every change that `heartbeat` could see."""
        min_offset = heartbeat.database_time - heartbeat.received_at
        max_offset = heartbeat.database_time - heartbeat.sent_at
        with self._condition:
            self._clock_offset = min(max(self._clock_offset, min_offset), max_offset)
            self._synced_at, self._last_revocation = heartbeat.sent_at, heartbeat.last_revocation
            self._condition.notify_all()

    def is_ahead_of(self, heartbeat: DatabaseHeartbeat) -> bool:
        """Return whether the database has lost a revocation that the cache holds."""
        return self._last_revocation > heartbeat.last_revocation

    def handle_peer_heartbeat(self, peer: PeerHeartbeat) -> None:
        """Record what `peer` reports. The next database heartbeat overrides a false report."""
        with self._condition:
            if peer.last_revocation > self._last_revocation:
                self._peer_ahead_at, self._peer_revocation = time.monotonic(), peer.last_revocation
            if peer.is_fresh and not self.is_fresh:
                self._peer_fresh_at = time.monotonic()

    @property
    def last_revocation(self) -> int:
        """The last that the cache holds. Read it before the cache, which may then be only newer."""
        return self._last_revocation

    @property
    def synced_unix_time(self) -> float:
        """The database's time when the cache was last known to be current."""
        return self._synced_at + self._clock_offset

    @property
    def is_fresh(self) -> bool:
        return time.monotonic() < self._synced_at + _MAX_FRESH_AGE_SECONDS

    @property
    def stale_reason(self) -> str | None:
        """Why this matcher must not decide, or None if it may."""
        if self._peer_ahead_at > self._synced_at and self._peer_revocation > self._last_revocation:
            return "another matcher has seen a revocation that this one has not"
        if not self.is_fresh and time.monotonic() < self._peer_fresh_at + PEER_TIMEOUT_SECONDS:
            return "another matcher reaches the database, and this one does not"
        if time.monotonic() > self._synced_at + self._max_outage_seconds:
            return "the database has been unavailable for too long"
        return None

    def wait_until_usable(self) -> bool:
        """Return whether this matcher may decide, after a short wait if it may not yet."""
        with self._condition:
            return self._condition.wait_for(lambda: not self.stale_reason, CATCH_UP_SECONDS)

    def wait_until_synced(self, since: float, timeout_seconds: float) -> bool:
        """Return whether the cache holds all that was committed by the monotonic time `since`."""
        with self._condition:
            return self._condition.wait_for(lambda: self._synced_at >= since, timeout_seconds)

    def get_unix_time(self) -> float:
        """Return the database's time, so that all matchers agree whatever their own clocks say."""
        return time.monotonic() + self._clock_offset

    def get_datetime(self) -> datetime:
        return datetime.fromtimestamp(self.get_unix_time(), UTC)
