"""The mutual-TLS server for the TUF repository, and for responses too large for the broker."""

import logging
import os
import re
import shutil
import socket
import ssl
import sys
import threading
from collections.abc import Callable, Mapping
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingTCPServer
from types import MappingProxyType

from model_registry.errors import BusyError

log = logging.getLogger(__name__)

_REPOSITORY_FILE = re.compile(r"/((?:metadata|targets)/[0-9a-z][0-9a-z.]{0,99})")
_MAX_REQUEST_BYTES = 4096
# More would only share the same bandwidth, and take CPU time from decisions.
_MAX_CONCURRENT_DOWNLOADS = 8
_QUEUE_TIMEOUT_SECONDS = 3

PostHandler = Callable[[str, bytes, bytes], bytes | None]
"""Maps a door id, its certificate and a request body to a response, or to None for status 503.

It may raise `BusyError` to set `Retry-After`.
"""


class BundleServer(ThreadingTCPServer):
    """Serves a door only if `is_authorised` accepts the common name in its certificate."""

    daemon_threads = True
    allow_reuse_address = True
    request_queue_size = 1024
    timeout = 0.2

    def __init__(
        self,
        address: tuple[str, int],
        tls: ssl.SSLContext,
        directory: Path,
        is_authorised: Callable[[str], bool],
        post_handlers: Mapping[str, PostHandler] = MappingProxyType({}),
    ) -> None:
        self.post_handlers = post_handlers
        self.address_family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        self.directory = directory
        self.is_authorised = is_authorised
        self.download_slots = threading.Semaphore(_MAX_CONCURRENT_DOWNLOADS)
        super().__init__(address, _RequestHandler)
        # Defer the handshake to the request's thread, so that a stalled client blocks no other.
        self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)

    def serve_until(self, stop: threading.Event) -> None:
        while not stop.is_set():
            self.handle_request()

    def handle_error(self, request: object, client_address: tuple[str, int]) -> None:  # noqa: ARG002
        log.warning("Dropped a download by %s: %s", client_address[0], sys.exception())


class _RequestHandler(BaseHTTPRequestHandler):
    server: BundleServer
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    timeout = 10

    def do_GET(self) -> None:
        if not self._authorise_door():
            return
        match = _REPOSITORY_FILE.fullmatch(self.path)
        if not match or not (path := self.server.directory / match[1]).is_file():
            self.send_error(HTTPStatus.NOT_FOUND)
        elif path.parent.name == "metadata":
            self._send_file(path)
        elif self.server.download_slots.acquire(timeout=_QUEUE_TIMEOUT_SECONDS):
            try:
                self._send_file(path)
            finally:
                self.server.download_slots.release()
        else:
            self.send_error(HTTPStatus.SERVICE_UNAVAILABLE)

    def _send_file(self, path: Path) -> None:
        # Take the size from the open file, because a release may replace `path` at any time.
        with path.open("rb") as file:
            self.send_response(HTTPStatus.OK)
            self.send_header("Content-Length", str(os.fstat(file.fileno()).st_size))
            self.end_headers()
            shutil.copyfileobj(file, self.wfile, 2**20)

    def do_POST(self) -> None:
        if not (door_id := self._authorise_door()):
            return
        length = int(self.headers.get("Content-Length", 0))
        handler = self.server.post_handlers.get(self.path[1:])
        if not handler or not 0 <= length <= _MAX_REQUEST_BYTES:
            self.send_error(HTTPStatus.BAD_REQUEST)
            return
        certificate, retry_after = self.connection.getpeercert(binary_form=True), None
        try:
            response = handler(door_id, certificate, self.rfile.read(length))
        except BusyError as error:
            response, retry_after = None, error.retry_after_seconds
        self.send_response(HTTPStatus.SERVICE_UNAVAILABLE if response is None else HTTPStatus.OK)
        if retry_after is not None:
            self.send_header("Retry-After", str(int(retry_after)))
        self.send_header("Content-Length", str(len(response or b"")))
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(response or b"")

    def _authorise_door(self) -> str | None:
        """Return the client's door id, or send status 403 and return None."""
        subject = dict(pair for part in self.connection.getpeercert()["subject"] for pair in part)
        if self.server.is_authorised(door_id := str(subject["commonName"])):
            return door_id
        self.send_error(HTTPStatus.FORBIDDEN)
        return None

    def log_message(self, format: str, *args: object) -> None:  # noqa: A002
        log.debug(format, *args)
