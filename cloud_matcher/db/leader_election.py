"""Electing one process to run the tasks that must not run twice."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import timedelta
from functools import partial

from broker.runtime import Task, ThreadSupervisor, run_periodically
from cloud_matcher.db.connection import Database
from cloud_matcher.db.matchers import release_lease, renew_lease
from cloud_matcher.errors import DatabaseError
from cloud_matcher.timeouts import CentreTimeouts

log = logging.getLogger(__name__)


class LeaderElection:
    """Runs the tasks from `create_tasks` while `holder` has the lease `lease_name` in Postgres.

    A leader that resumes after a stall may finish a step after it was replaced, so each step must
    check its preconditions in its own transaction.
    """

    def __init__(
        self,
        database: Database,
        lease_name: str,
        holder: str,
        create_tasks: Callable[[], Sequence[Task]],
        timeouts: CentreTimeouts,
    ) -> None:
        self._database = database
        self._lease_name = lease_name
        self._holder = holder
        self._create_tasks = create_tasks
        self._duration = timedelta(seconds=timeouts.lease_seconds)
        self._renewal_seconds = timeouts.lease_renewal_seconds
        self._expires_at = 0.0

    def run(self, stop: threading.Event) -> None:
        while not stop.is_set():
            self._renew_lease()
            if self._is_lease_held():
                self._run_as_leader(stop)
            stop.wait(self._renewal_seconds)
        if self._expires_at and not self._database.is_unavailable:
            with suppress(DatabaseError):
                release_lease(self._database, self._lease_name, self._holder)

    def _run_as_leader(self, stop: threading.Event) -> None:
        log.info("This process now leads: %s", self._lease_name)
        failed = threading.Event()
        # On its own thread, since a query to an unreachable server can outlast the lease.
        renew = partial(run_periodically, self._renew_lease, self._renewal_seconds)
        with ThreadSupervisor([*self._create_tasks(), renew], failed.set):
            while not (stop.wait(self._renewal_seconds) or failed.is_set()):
                if not self._is_lease_held():
                    log.warning("This process no longer leads: %s", self._lease_name)
                    return

    def _is_lease_held(self) -> bool:
        """Return whether the lease outlasts the next check by enough for the tasks to stop."""
        return time.monotonic() + 2 * self._renewal_seconds < self._expires_at

    def _renew_lease(self) -> None:
        sent_at = time.monotonic()
        if not self._database.is_unavailable:
            with suppress(DatabaseError):
                is_held = renew_lease(
                    self._database, self._lease_name, self._holder, self._duration
                )
                self._expires_at = sent_at + self._duration.total_seconds() if is_held else 0.0
