"""Storing doors' statuses, and raising an alarm for a door that stops reporting."""

import threading
import time
from contextlib import suppress

from broker.messages import DoorStatus
from cloud_matcher.cache.freshness import CacheFreshness
from cloud_matcher.db.access import DOOR_OFFLINE_TIMEOUT
from cloud_matcher.db.connection import Database
from cloud_matcher.db.control_state import (
    build_status_row,
    raise_offline_alarms,
    save_door_statuses,
)
from cloud_matcher.errors import DatabaseError
from cloud_matcher.timeouts import CentreTimeouts

_FLUSH_INTERVAL_SECONDS = 0.5
_CHECK_INTERVAL_SECONDS = 1.0
_STOP_POLL_SECONDS = 0.2
_BATCH_DELAY_SECONDS = 0.05
# A longer gap between checks means that this process stalled.
_MAX_CHECK_GAP_SECONDS = 5


def is_recent_status(status: DoorStatus, now: float) -> bool:
    """Return whether `status` echoes a desired state from about `now`, which a replay cannot."""
    return abs(now - status.desired_state_issued_ns / 1e9) <= DOOR_OFFLINE_TIMEOUT.total_seconds()


class StatusWriter:
    def __init__(
        self, database: Database, freshness: CacheFreshness, timeouts: CentreTimeouts
    ) -> None:
        self._database = database
        self._freshness = freshness
        self._grace_seconds = timeouts.offline_alarm_grace_seconds
        self._pending: dict[str, tuple[float, DoorStatus]] = {}
        self._last_rows: dict[str, dict[str, object]] = {}
        self._changed = threading.Event()

    def submit_status(self, door_id: str, status: DoorStatus) -> None:
        now = self._freshness.get_unix_time()
        if is_recent_status(status, now):
            self._pending[door_id] = (now, status)
            if self._last_rows.get(door_id) != (row := build_status_row(status)):
                self._last_rows[door_id] = row
                self._changed.set()

    def run(self, stop: threading.Event) -> None:
        """Flush at once when a door's status changes, and otherwise periodically."""
        flush_at = 0.0
        while not stop.is_set():
            if self._changed.wait(_STOP_POLL_SECONDS) or time.monotonic() >= flush_at:
                self._changed.clear()
                flush_at = time.monotonic() + _FLUSH_INTERVAL_SECONDS
                statuses = {door_id: self._pending.pop(door_id) for door_id in list(self._pending)}
                # No retry is needed: every door reports again within seconds.
                with suppress(DatabaseError):
                    if statuses:
                        save_door_statuses(self._database, statuses)
                # A commit costs far more than a row, and at a busy site some door always changes.
                stop.wait(_BATCH_DELAY_SECONDS)

    def monitor_offline_doors(self, stop: threading.Event) -> None:
        """Raise offline alarms, except in the grace period after a start, a stall or an outage."""
        healthy_since = checked_at = time.monotonic()
        while not stop.wait(_CHECK_INTERVAL_SECONDS):
            now = time.monotonic()
            if now > checked_at + _MAX_CHECK_GAP_SECONDS or not self._freshness.is_fresh:
                healthy_since = now
            checked_at = now
            if now > healthy_since + self._grace_seconds:
                with suppress(DatabaseError):
                    cutoff = self._freshness.get_datetime() - DOOR_OFFLINE_TIMEOUT
                    raise_offline_alarms(self._database, cutoff)
