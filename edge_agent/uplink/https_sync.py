"""Fetches the offline list and certificate renewals over HTTPS."""

import logging
import os
import random
import threading
import time
from collections.abc import Callable
from http import HTTPStatus

import urllib3

from broker.errors import WireError
from broker.offline_list import MAX_LIST_BYTES, RENEWAL_SECONDS, OfflineListRequest
from broker.runtime import RepeatedErrorLog
from edge_agent.errors import DoorError
from edge_agent.uplink.certificate import CertificateStore
from edge_agent.uplink.offline_list_store import OfflineListStore, get_uptime
from model_registry.errors import BusyError

log = logging.getLogger(__name__)

REQUEST_TIMEOUT_SECONDS = 3.0
REQUEST_INTERVAL_SECONDS = 1.0
# Polled, because no event marks a silent centre.
_POLL_SECONDS = 0.1
_MAX_JITTER_SECONDS = 10.0
# Long enough for a status and the desired state that answers it.
_DELTA_TIMEOUT_SECONDS = 1.0
_RENEWAL_RETRY_SECONDS = 3600


def compute_retry_delay(retry_after: float | None, jitter: float) -> float:
    """Return the seconds to wait, given any Retry-After header and a `jitter` from 0 to 1."""
    if retry_after is None:
        return jitter * _MAX_JITTER_SECONDS
    return min(retry_after + jitter, RENEWAL_SECONDS)


class HttpsSyncWorker:
    """Fetches the list when its etag is not the required one, and no desired state corrects that.

    While no desired state arrives it fetches continually. That is how a door learns of its own
    revocation, or of a lockdown while the broker is down.
    """

    def __init__(
        self,
        url: str,
        certificate: CertificateStore,
        list_store: OfflineListStore,
        find_required_etag: Callable[[], str | None],
        *,
        has_exit_side: bool = False,
    ) -> None:
        self._url = url
        self._certificate = certificate
        self._list_store = list_store
        self._find_required_etag = find_required_etag
        self._has_exit_side = has_exit_side
        self._pool = urllib3.PoolManager(
            ssl_context=certificate.context, timeout=REQUEST_TIMEOUT_SECONDS, retries=False
        )
        self._renew_at = 0.0
        self._error_log = RepeatedErrorLog(log, "Cannot bring the offline list up to date: %s")

    def run(self, stop: threading.Event) -> None:
        current_at = time.monotonic()
        while not stop.wait(_POLL_SECONDS):
            etag, required_etag = self._find_cached_etag(), self._find_required_etag()
            if is_current := bool(etag and etag == required_etag):
                current_at = time.monotonic()
            elif required_etag and self._expects_delta(current_at):
                continue
            try:
                if not is_current:
                    self._fetch_list(etag)
                self._renew_certificate()
                self._error_log.clear()
            except BusyError as error:
                if error.retry_after_seconds is None:
                    self._error_log.log_error(error)
                self._wait_before_retry(error.retry_after_seconds, stop)
            except (DoorError, WireError, OSError, ValueError) as error:
                self._error_log.log_error(error)
            if not is_current:
                stop.wait(REQUEST_INTERVAL_SECONDS)

    def _expects_delta(self, current_at: float) -> bool:
        store, is_recent = self._list_store, time.monotonic() < current_at + _DELTA_TIMEOUT_SECONDS
        return bool(store.base_version) and (is_recent or store.has_pending_delta)

    def _wait_before_retry(self, retry_after: float | None, stop: threading.Event) -> None:
        """Wait for `retry_after` seconds plus jitter, since many doors may be fetching."""
        started_at, jitter = time.monotonic(), random.random()  # noqa: S311
        delay = compute_retry_delay(retry_after, jitter)
        short_delay = compute_retry_delay(None, jitter)
        while not stop.wait(_POLL_SECONDS):
            # With no desired state, a long delay could hide a lockdown.
            timeout = delay if self._find_required_etag() else min(delay, short_delay)
            if time.monotonic() - started_at >= timeout:
                return

    def _find_cached_etag(self) -> str | None:
        cached = self._list_store.cached
        # A centre of 0.2.0 renews a list only on request.
        if cached and (cached.offline_list.version or cached.age_seconds < RENEWAL_SECONDS):
            return cached.offline_list.etag
        return None

    def _fetch_list(self, etag: str | None) -> None:
        request = OfflineListRequest(
            nonce=os.urandom(16),
            etag=etag,
            has_exit_side=self._has_exit_side,
            base_version=self._list_store.base_version,
        )
        requested_at = get_uptime()
        if signed_bytes := self._post_request("passes", request.pack()):
            self._list_store.save_list(signed_bytes, request.nonce, requested_at)

    def _renew_certificate(self) -> None:
        if time.monotonic() >= self._renew_at and self._certificate.is_renewal_due:
            self._renew_at = time.monotonic() + _RENEWAL_RETRY_SECONDS
            self._certificate.save_renewal(self._post_request("certificate", b"").decode())
            _, not_after = self._certificate.validity
            log.info("The door's certificate is now valid until %s", not_after.date())

    def _post_request(self, path: str, body: bytes) -> bytes:
        try:
            response = self._pool.request(
                "POST", f"{self._url}/{path}", body=body, preload_content=False
            )
            with response:
                content = response.read(MAX_LIST_BYTES + 1)
        except urllib3.exceptions.ReadTimeoutError as error:
            raise BusyError(f"the centre at {self._url} is slow to answer") from error
        except urllib3.exceptions.HTTPError as error:
            raise DoorError(f"the centre at {self._url} cannot be reached") from error
        if response.status == HTTPStatus.FORBIDDEN:
            self._list_store.delete_list()
            raise DoorError("this door is revoked")
        if response.status == HTTPStatus.SERVICE_UNAVAILABLE:
            header = response.headers.get("Retry-After")
            retry_after = int(header) if header else None
            raise BusyError("the centre is busy, or its database is unavailable", retry_after)
        if response.status != HTTPStatus.OK:
            raise DoorError(f"the centre answered with HTTP status {response.status}")
        if len(content) > MAX_LIST_BYTES:
            raise DoorError(f"the centre's answer is over {MAX_LIST_BYTES // 2**20} MiB")
        return content
