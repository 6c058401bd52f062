"""A bounded queue that serves doors in round-robin order. Doors resend whatever it drops."""

import logging
import threading
import time
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from typing import Generic, NamedTuple, TypeVar

from broker.runtime import Task
from cloud_matcher.errors import DatabaseError

log = logging.getLogger(__name__)

Item = TypeVar("Item")

MAX_ITEMS_PER_DOOR = 10
# By then the door has timed out, or has resent the message.
_TTL_SECONDS = 2
_STOP_POLL_SECONDS = 0.2
_WORKER_COUNT = 3
_WORKER_QUEUE_CAPACITY = 1000


class _Entry(NamedTuple, Generic[Item]):
    item: Item
    key: bytes | None
    expires_at: float


class FairQueue(Generic[Item]):
    """Calls `on_dropped` for each item that overflows, or waits longer than `ttl_seconds`.

    Under overload, the door that was queued last goes first. Otherwise every item would wait for
    nearly `ttl_seconds`, and every response would be too late for its door.
    """

    def __init__(
        self, capacity: int, on_dropped: Callable[[], None], ttl_seconds: float = _TTL_SECONDS
    ) -> None:
        self._free_slots = capacity
        self._on_dropped = on_dropped
        self._ttl_seconds = ttl_seconds
        self._queues: OrderedDict[str, deque[_Entry[Item]]] = OrderedDict()
        self._not_empty = threading.Condition(threading.Lock())

    @property
    def is_empty(self) -> bool:
        return not self._queues

    def put(self, door_id: str, item: Item, key: bytes | None = None) -> None:
        """Add `item`, unless the door has one queued with the same `key`.

        If the queue is full, `item` replaces the door's oldest item or is dropped.
        """
        with self._not_empty:
            door_queue = self._queues.get(door_id, ())
            if key and any(entry.key == key for entry in door_queue):
                return
            if not self._free_slots or len(door_queue) == MAX_ITEMS_PER_DOOR:
                self._on_dropped()
                if not door_queue:
                    return
                self._queues[door_id].popleft()
            else:
                self._free_slots -= 1
            expires_at = time.monotonic() + self._ttl_seconds
            self._queues.setdefault(door_id, deque()).append(_Entry(item, key, expires_at))
            self._not_empty.notify()

    def get_batch(self, max_size: int, timeout_seconds: float = 0) -> list[Item]:
        batch: list[Item] = []
        with self._not_empty:
            if not self._queues:
                self._not_empty.wait(timeout_seconds)
            now = time.monotonic()
            while self._queues and len(batch) < max_size:
                door_id, door_queue = self._queues.popitem(last=self._is_overloaded(now))
                item, _, expires_at = door_queue.popleft()
                self._free_slots += 1
                if door_queue:
                    self._queues[door_id] = door_queue
                if now < expires_at:
                    batch.append(item)
                else:
                    self._on_dropped()
        return batch

    def _is_overloaded(self, now: float) -> bool:
        """Return whether the next item has used half of its `ttl_seconds`, but has not expired."""
        expires_at = next(iter(self._queues.values()))[0].expires_at
        return now < expires_at < now + self._ttl_seconds / 2

    def iterate_batches(self, max_size: int, stop: threading.Event) -> Iterator[list[Item]]:
        """Yield items without delay. A batch grows only while the consumer is busy."""
        while not stop.is_set():
            if batch := self.get_batch(max_size, _STOP_POLL_SECONDS):
                yield batch


class DatabaseWorkerPool:
    """Threads for calls that may block on the database."""

    def __init__(self, on_dropped: Callable[[], None]) -> None:
        self._queue = FairQueue[Callable[[], None]](_WORKER_QUEUE_CAPACITY, on_dropped)
        self.tasks: list[Task] = [self._run_worker] * _WORKER_COUNT

    def submit(self, door_id: str, call: Callable[[], None]) -> None:
        self._queue.put(door_id, call)

    def _run_worker(self, stop: threading.Event) -> None:
        for [call] in self._queue.iterate_batches(1, stop):
            try:
                call()
            except DatabaseError:
                continue
            except Exception:  # one door's message must not stop the matcher
                log.exception("Failed to handle a message")
