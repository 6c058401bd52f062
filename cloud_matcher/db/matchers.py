"""The registry of running matchers. Each holds a slot, which determines its name at the broker."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal

from broker.topics import MAX_MATCHERS
from cloud_matcher.db.connection import Database, Executor
from cloud_matcher.errors import ConflictError, DatabaseError

_HEARTBEAT_SECONDS = 1.0
_HEARTBEAT_TIMEOUT = timedelta(seconds=10)
_LOCK_IDLE_TIMEOUT_SECONDS = 10


@dataclass(frozen=True)
class MatcherSlot:
    index: int
    process_name: str
    is_centre: bool


@dataclass(frozen=True)
class MatcherInfo:
    name: str
    started_at: datetime
    seen_at: datetime
    state: Literal["answering", "waiting", "lost"]
    leads: list[str]


@contextmanager
def register_matcher(
    database: Database, name: str, *, is_centre: bool = False, is_management: bool = False
) -> Iterator[MatcherSlot]:
    """Hold a slot for the process `name`. Raises ConflictError if none is free.

    A centre's management process holds one too, which `list_matchers` omits.
    """
    with database.transaction() as transaction:
        transaction.acquire_advisory_lock("seats", _LOCK_IDLE_TIMEOUT_SECONDS)
        index = transaction.fetch_scalar(
            "register_matcher",
            name=name,
            is_management=is_management,
            first=0 if is_centre else 1,
            last=MAX_MATCHERS - 1,
            timeout=_HEARTBEAT_TIMEOUT,
        )
    if index is None:
        raise ConflictError(
            f"a site has at most {MAX_MATCHERS} matchers, and a centre counts as two"
        )
    try:
        yield MatcherSlot(index, name, is_centre)
    finally:
        if not database.is_unavailable:
            with suppress(DatabaseError):
                database.execute("unregister_matcher", name)


def update_matcher_heartbeat(executor: Executor, slot: MatcherSlot, *, is_answering: bool) -> None:
    """Raise ConflictError if another matcher now holds `slot`."""
    if not executor.execute(
        "update_matcher_heartbeat", is_answering, slot.index, slot.process_name
    ):
        raise ConflictError(
            f"another matcher took slot {slot.index} while this one was disconnected; restart it"
        )


def run_slot_heartbeat(
    database: Database, slot: MatcherSlot, is_answering: Callable[[], bool], stop: threading.Event
) -> None:
    while not stop.wait(_HEARTBEAT_SECONDS):
        with suppress(DatabaseError):
            update_matcher_heartbeat(database, slot, is_answering=is_answering())


def list_matchers(executor: Executor) -> list[MatcherInfo]:
    """Return the matchers that are running, or were lost within the last day."""
    return executor.fetch_all(MatcherInfo, "list_matchers", _HEARTBEAT_TIMEOUT)


def renew_lease(executor: Executor, name: str, holder: str, duration: timedelta) -> bool:
    """Acquire or extend the lease `name`. Return False if another process holds it."""
    return bool(executor.execute("renew_lease", name=name, holder=holder, duration=duration))


def release_lease(executor: Executor, name: str, holder: str) -> None:
    executor.execute("release_lease", name, holder)
