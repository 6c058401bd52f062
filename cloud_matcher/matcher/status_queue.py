"""Deferring doors' statuses for a few milliseconds, so that requests overtake them."""

import logging
import math
import time
from collections import OrderedDict
from collections.abc import Callable

from broker.errors import WireError

log = logging.getLogger(__name__)

DELAY_SECONDS = 0.005
"""Statuses that are handled together cost far less CPU each, and their replies share one write."""

BATCH_SIZE = 24


class StatusQueue:
    """For the MQTT thread only, which decides any new requests between two batches.

    A status replaces its door's queued one unparsed, so a backlog has at most one for each door.
    """

    def __init__(self, handle_status: Callable[[str, bytes], None]) -> None:
        self._handle_status = handle_status
        self._statuses: OrderedDict[str, bytes] = OrderedDict()
        self._due_at = math.inf

    def submit_status(self, door_id: str, body: bytes) -> None:
        if not self._statuses:
            self._due_at = time.monotonic() + DELAY_SECONDS
        self._statuses[door_id] = body

    def process_batch(self) -> float:
        """Handle a batch if one is due, and return the seconds until the next one is."""
        if time.monotonic() >= self._due_at:
            for _ in range(min(BATCH_SIZE, len(self._statuses))):
                door_id, body = self._statuses.popitem(last=False)
                try:
                    self._handle_status(door_id, body)
                except WireError as error:
                    log.warning("Ignored a message from door %s: %s", door_id, error)
                except Exception:  # one door's message must not stop the matcher
                    log.exception("Failed to handle a status")
        return max(self._due_at - time.monotonic(), 0) if self._statuses else math.inf
