"""Holds the door's offline list, and the clock by which it is evaluated.

The device's wall clock is never used. The centre's time comes with the list, and is advanced by
CLOCK_BOOTTIME. After a reboot that time is unknown, so the list is deleted.
"""

import logging
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from broker.cards import UnknownCardLimiter
from broker.errors import WireError
from broker.messages import AccessRequest
from broker.offline_list import RENEWAL_SECONDS, OfflineList
from edge_agent.config import DoorConfig
from edge_agent.state.offline import OfflineAuthoriser, OfflineDecision
from edge_agent.state.sides import Side
from edge_agent.uplink.offline_list_file import OfflineListFile, verify_list

log = logging.getLogger(__name__)

# Expiry is by CLOCK_BOOTTIME, which a wait's timeout does not follow through a suspension.
_POLL_SECONDS = 0.1


def get_uptime() -> float:
    """Return the seconds since boot. Unlike the monotonic clock, they include suspension."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


class CachedOfflineList(NamedTuple):
    authoriser: OfflineAuthoriser
    requested_at: float
    """By `get_uptime`."""

    @property
    def offline_list(self) -> OfflineList:
        return self.authoriser.offline_list

    @property
    def age_seconds(self) -> float:
        return get_uptime() - self.requested_at

    @property
    def centre_time(self) -> float:
        return self.offline_list.issued_at + self.age_seconds


class _PendingDelta(NamedTuple):
    body: bytes
    requested_at: float


class OfflineListStore:
    """Any thread may read `cached`, the usable list, which is immutable and replaced under a lock.

    A list that lacks a known revocation or override is invalidated: it is deleted from the disk,
    and decides nothing, but remains in memory as the base for a delta. Work in proportion to the
    list's size is done by `run` and `save_list`, never on the controller's thread.
    """

    def __init__(self, config: DoorConfig, state_directory: Path) -> None:
        self.cached: CachedOfflineList | None = None
        self._base: CachedOfflineList | None = None
        self._config = config
        self._file = OfflineListFile(config, state_directory)
        self._card_limiters = {side: UnknownCardLimiter() for side in Side}
        self._required_revocation = 0
        self._required_override_tag = ""
        self._pending_delta: _PendingDelta | None = None
        self._is_saved = True
        self._has_work = threading.Event()
        self._lock = threading.RLock()
        with suppress(FileNotFoundError, WireError):
            self.cached = self._base = self._index_list(*self._file.read())
        if self.cached is None:
            self._file.delete()

    @property
    def base_version(self) -> bytes:
        """The version to which a delta must apply. Empty if only a full list will do."""
        base = self._base
        return (base and base.offline_list.version) or b""

    @property
    def has_pending_delta(self) -> bool:
        return self._pending_delta is not None

    def decide_access(self, packed_request: bytes) -> OfflineDecision | None:
        if not (cached := self.cached):
            return None
        request = AccessRequest.unpack(packed_request)
        card_limiter = self._card_limiters[Side.EXIT if request.is_exit else Side.ENTRY]
        return cached.authoriser.decide_access(request, cached.centre_time, card_limiter)

    def require_revocation(self, last_revocation: int) -> None:
        """Invalidate a list that predates `last_revocation`, without waiting for a new one."""
        with self._lock:
            self._required_revocation = last_revocation
            self._invalidate_stale_list()

    def require_override_tag(self, override_tag: str | None) -> None:
        """Invalidate a list that predates the lockdowns and suspensions of `override_tag`."""
        with self._lock:
            self._required_override_tag = override_tag or ""
            self._invalidate_stale_list()

    def submit_delta(self, body: bytes, nonce_age_seconds: float) -> None:
        """Queue the delta of an accepted desired state, in place of any earlier one."""
        with self._lock:
            self._pending_delta = _PendingDelta(body, get_uptime() - nonce_age_seconds)
        self._has_work.set()

    def save_list(self, signed_bytes: bytes, nonce: bytes, requested_at: float) -> None:
        """Store a list or delta. Raise `WireError` unless signed for this door and `nonce`."""
        received = verify_list(self._config, signed_bytes)
        if received.nonce != nonce:
            raise WireError("the offline list's nonce is not that of the request")
        if received.base_version is not None:
            self._apply_delta(received, requested_at)
            return
        indexed = self._index_list(received, requested_at)
        with self._lock:
            if not self._is_stale(received):
                self._set_list(indexed)
            elif self.cached is None:
                # A revocation overtook the download, and a delta can complete it.
                self._base = indexed

    def delete_list(self) -> None:
        with self._lock:
            self.cached = self._base = None
            self._file.delete()

    def run(self, stop: threading.Event) -> None:
        while not stop.is_set():
            self._has_work.wait(_POLL_SECONDS)
            self._has_work.clear()
            self.run_once()
        self.run_once()

    def run_once(self) -> None:
        """Apply the pending delta, delete an expired list, and bring the file up to date."""
        if pending := self._pending_delta:
            try:
                self._apply_delta(OfflineList.unpack(pending.body), pending.requested_at)
            except WireError as error:
                log.warning("Ignored a change to the offline list: %s", error)
        with self._lock:
            if self._pending_delta is pending:
                self._pending_delta = None
            if self._base and self._base.centre_time >= self._base.offline_list.expires:
                self.delete_list()
            unsaved, self._is_saved = None if self._is_saved else self.cached, True
        if unsaved:
            self._file.write(unsaved.offline_list, unsaved.requested_at)
            with self._lock:
                if self.cached is None or self._is_stale(unsaved.offline_list):
                    self._file.delete()

    def _apply_delta(self, delta: OfflineList, requested_at: float) -> None:
        """Ignore `delta` unless it is for the list's version, and lacks no known revocation."""
        base, cached = self._base, self.cached
        if not (base and base.offline_list.accepts_delta(delta)):
            return
        if cached and delta.revision < cached.offline_list.revision:
            return
        if delta.issued_at < base.offline_list.issued_at - RENEWAL_SECONDS:
            # The centre's clock was set back, so entries may have been dropped before their time.
            self.delete_list()
            return
        indexed = self._index_list(base.offline_list.apply_delta(delta), requested_at)
        with self._lock:
            if self._base is base and not self._is_stale(delta):
                self._set_list(indexed)

    def _set_list(self, indexed: CachedOfflineList) -> None:
        self.cached = self._base = indexed
        self._is_saved = False
        self._has_work.set()

    def _invalidate_stale_list(self) -> None:
        if self.cached and self._is_stale(self.cached.offline_list):
            self.cached = None
            self._file.delete()

    def _is_stale(self, offline_list: OfflineList) -> bool:
        if not offline_list.etag.endswith(self._required_override_tag):
            return True
        # After a rollback, any new audit entry can raise `revision` to a lost revocation's number.
        stated = offline_list.last_revocation
        return (offline_list.revision if stated is None else stated) < self._required_revocation

    def _index_list(self, offline_list: OfflineList, requested_at: float) -> CachedOfflineList:
        sealing_key = bytes.fromhex(self._config.identity.sealing_key)
        return CachedOfflineList(OfflineAuthoriser(offline_list, sealing_key), requested_at)
