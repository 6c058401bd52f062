"""Runs the continuous copy's passes in a subprocess, and monitors its lag.

In a subprocess of low priority, a pass neither holds the GIL against the API nor, on a hung
mount, keeps the centre from stopping. The parent sends a line for each pass, and reads one back.
"""

import json
import logging
import math
import os
import select
import subprocess
import sys
import threading
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

from broker.reasons import Reason
from broker.runtime import RepeatedErrorLog, Task, run_periodically
from cloud_matcher.db.alarms import set_site_fault
from cloud_matcher.db.connection import Database
from cloud_matcher.db.copy_state import delete_copy_state, find_copy_state
from cloud_matcher.errors import CentreError, DatabaseError
from cloud_matcher.metrics import ReadinessChecks
from infra.backup.copy_writer import CopyWriter
from infra.errors import SiteError
from infra.site.directory import Site
from infra.site.settings import SiteSettings
from model_registry.errors import ModelError

log = logging.getLogger(__name__)

MAX_LAG_SECONDS = 60
_LAG_CHECK_SECONDS = 2
_PASS_INTERVAL_SECONDS = 10
_DEBOUNCE_SECONDS = 3
_STOP_TIMEOUT_SECONDS = 5
_POLL_SECONDS = 0.2
_NICENESS = 10


def run_copy_writer(site: Site, database: Database, stop: threading.Event) -> None:
    """Run a pass periodically, soon after each audited change, and once more at `stop`."""
    errors, worker = RepeatedErrorLog(log, "The copy is falling behind: %s", logging.ERROR), None
    try:
        for _ in database.listener.subscribe("orders", stop, _PASS_INTERVAL_SECONDS):
            try:
                if worker and not worker.is_alive:
                    worker.close()
                    worker = None
                worker = worker or _CopyProcess(site)
                if warning := worker.run_pass(stop):
                    log.warning("%s", warning)
            except (OSError, SiteError) as error:
                errors.log_error(error)
            else:
                if errors.last_message:
                    log.info("The copy is up to date again")
                errors.clear()
            stop.wait(_DEBOUNCE_SECONDS)
    finally:
        if worker:
            worker.close()


def create_copy_monitor_tasks(
    site: Site, database: Database, checks: ReadinessChecks
) -> list[Task]:
    """Add the copy to `checks`, or clear its state and its alarm if the site keeps none."""
    if not site.has_external_journal:
        delete_copy_state(database)
        set_site_fault(database, Reason.COPY_BEHIND, is_active=False)
        return []
    monitor = CopyMonitor(database)
    checks.advisory["copy"] = monitor.is_current
    return [partial(run_periodically, monitor.check_lag, _LAG_CHECK_SECONDS, run_at_start=True)]


class CopyMonitor:
    """Reads the lag from the database, so that it also detects a writer that hangs."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._available_since = time.monotonic()
        self._copied_at = -math.inf

    def is_current(self) -> bool:
        return time.monotonic() - self._copied_at <= MAX_LAG_SECONDS

    def check_lag(self) -> None:
        """Raise the alarm once the writer has had `MAX_LAG_SECONDS` to catch up, and has not."""
        now = time.monotonic()
        if not self._database.is_unavailable:
            with suppress(DatabaseError):
                if state := find_copy_state(self._database):
                    self._copied_at = now - state.lag_seconds
                if self.is_current() or now - self._available_since > MAX_LAG_SECONDS:
                    is_behind = not self.is_current()
                    set_site_fault(self._database, Reason.COPY_BEHIND, is_active=is_behind)
                return
        self._available_since = now


class _CopyProcess:
    def __init__(self, site: Site) -> None:
        self._process = subprocess.Popen(  # noqa: S603
            [sys.executable, "-P", "-m", __name__, site.directory],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            start_new_session=True,
        )
        # The running settings, since an edit of site.toml takes effect only after a restart.
        self._request = site.settings.model_dump_json().encode() + b"\n"

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def run_pass(self, stop: threading.Event) -> str | None:
        """Return the pass's warning, if any. Raises SiteError if it fails."""
        requests, responses, deadline = self._process.stdin, self._process.stdout, math.inf
        assert requests is not None  # noqa: S101
        assert responses is not None  # noqa: S101
        requests.write(self._request)
        poller = select.poll()
        poller.register(responses, select.POLLIN)
        while not poller.poll(_POLL_SECONDS * 1000):
            if stop.is_set():
                deadline = min(deadline, time.monotonic() + _STOP_TIMEOUT_SECONDS)
            if time.monotonic() > deadline:
                self.close()
                raise SiteError("the centre stopped during a pass")
        if not (line := responses.readline()):
            raise SiteError(f"its process exited with status {self._process.wait()}")
        response: dict[str, str | None] = json.loads(line)
        if error := response.get("error"):
            raise SiteError(error)
        return response["warning"]

    def close(self) -> None:
        self._process.kill()
        # A process that is blocked on a hung mount may not exit even when killed.
        with suppress(subprocess.TimeoutExpired, ValueError):
            self._process.communicate(timeout=1)


def _serve_requests(directory: Path) -> None:
    writer = None
    for line in sys.stdin:
        try:
            writer = writer or CopyWriter(Site(directory, SiteSettings.model_validate_json(line)))
            response = {"warning": writer.run_pass()}
        except (OSError, CentreError, ModelError, SiteError) as error:
            # Temporary file names would make each repeat of an error look new.
            response = {"error": str(error).partition("/.partial-")[0]}
        sys.stdout.write(json.dumps(response) + "\n")
        sys.stdout.flush()


def _exit_with_parent() -> None:
    """Exit even during a pass, which must not overlap with one of the next centre."""
    poller = select.poll()
    poller.register(sys.stdin, select.POLLHUP)
    poller.poll()
    os._exit(0)


if __name__ == "__main__":
    with suppress(PermissionError):
        os.nice(_NICENESS)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    _serve_requests(Path(sys.argv[1]))
