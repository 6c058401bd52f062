"""Serving each door its offline list: its own cardholders, their hours there, and nothing else."""

import time
from collections.abc import Callable
from typing import NamedTuple

from broker.offline_list import OfflineListRequest
from broker.runtime import start_call
from broker.topics import MessageType
from cloud_matcher.access.enums import OfflineMode
from cloud_matcher.cache.door_list import DoorList
from cloud_matcher.cache.face_matcher import FaceMatcher, compute_list_etag
from cloud_matcher.cache.offline_lists import OfflineListSource
from cloud_matcher.cache.site import SiteCache
from cloud_matcher.cache.versioned_map import MAX_HISTORY_KEYS
from cloud_matcher.db.audit import get_offline_list_revision
from cloud_matcher.db.connection import Database
from cloud_matcher.door_server.admission import AdmissionController
from cloud_matcher.door_server.legacy_list import pack_legacy_list
from cloud_matcher.keys import SiteKeys

_CACHE_SYNC_TIMEOUT_SECONDS = 1.5
_QUERY_TIMEOUT_SECONDS = 1.0


class _ListVersion(NamedTuple):
    """Sequence numbers in the audit log."""

    revision: int
    last_revocation: int
    etag_revision: int
    """That of the etag in desired states. Above `revision` if the cache may not yet hold it."""


class OfflineListBuilder:
    """`find_face_matcher` takes a door's id. `source.run` must be running."""

    def __init__(
        self,
        database: Database,
        keys: SiteKeys,
        cache: SiteCache,
        find_face_matcher: Callable[[str], FaceMatcher | None],
    ) -> None:
        self.source = OfflineListSource(keys, cache, find_face_matcher)
        self._database = database
        self._keys = keys
        self._cache = cache
        self._find_face_matcher = find_face_matcher
        self._revision = -1
        # One list at a time, so that a fleet's first lists leave a core for decisions.
        self._admission = AdmissionController()

    def build_response(self, door_id: str, body: bytes) -> bytes | None:
        """Return a signed list or delta, b"" if the door is current, or None if it must retry."""
        request = OfflineListRequest.unpack(body)
        if self._database.is_unavailable and not self._has_override(door_id):
            return None
        with self._admission.admit_request():
            started_at = time.monotonic()
            has_override = self._has_override(door_id)
            if not (version := self._get_cache_version() if has_override else self._sync_version()):
                return None
            policy, codec = self._cache.doors.get(door_id), self._cache.codecs.get(door_id)
            if policy is None or codec is None:
                return b""
            if has_override and not policy.override_tag:
                return None  # it has just been committed
            # Read first, so that the templates are no older than the etag says.
            face_matcher = self._find_face_matcher(door_id)
            if policy.offline_mode is OfflineMode.FACES:
                self.source.refresh_templates()
            door_list = self.source.find_list(
                door_id, policy, version.last_revocation, has_exit_side=bool(request.has_exit_side)
            )
            if door_list is None:
                return None
            legacy_etag = compute_list_etag(version.etag_revision, policy, face_matcher)
            if not (packed := self._pack_list(door_list, request, legacy_etag, version.revision)):
                return b""
            signed = codec.sign_body(MessageType.OFFLINE_LIST, packed, self._keys.signing_key)
            self._admission.record_duration(time.monotonic() - started_at)
            return signed

    def _pack_list(
        self, door_list: DoorList, request: OfflineListRequest, legacy_etag: str, revision: int
    ) -> bytes | None:
        """Return None if the door's list is current."""
        nonce, now = request.nonce, self._cache.freshness.get_unix_time()
        if request.etag == (legacy_etag if request.base_version is None else door_list.etag):
            return None
        if request.base_version is None:
            return pack_legacy_list(door_list, nonce, now, legacy_etag, revision)
        delta = door_list.pack_delta(request.base_version, nonce, now, MAX_HISTORY_KEYS)
        return delta or door_list.pack_full_list(nonce, now)

    def _has_override(self, door_id: str) -> bool:
        policy = self._cache.doors.get(door_id)
        return bool(policy and policy.override_tag)

    def _get_cache_version(self) -> _ListVersion | None:
        """Return a version without a query: an override needs a new list even in an outage."""
        control, freshness = self._cache.control_state, self._cache.freshness
        if control is None or freshness.stale_reason:
            return None
        last_revocation = freshness.last_revocation
        return _ListVersion(last_revocation, last_revocation, control.watermarks.revision)

    def _sync_version(self) -> _ListVersion | None:
        """Adopt the database's revision. Return None if the cache does not reach it in time.

        A list must hold every change up to its revision, by which a door confirms a revocation.
        """
        # This holds the admission lock, which a list under an override needs if Postgres is frozen.
        query = start_call(lambda: get_offline_list_revision(self._database))
        try:
            revision = query.result(_QUERY_TIMEOUT_SECONDS)
        except TimeoutError:
            return None
        if revision != self._revision:
            if not self._cache.wait_until_current(_CACHE_SYNC_TIMEOUT_SECONDS):
                return None
            self._revision = revision
        return _ListVersion(revision, self._cache.freshness.last_revocation, revision)
