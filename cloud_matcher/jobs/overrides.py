"""Committing pending overrides, and keeping the copies that are used during a Postgres outage."""

import logging
import threading
from collections.abc import Callable
from functools import partial

from broker.runtime import RepeatedErrorLog, Task
from cloud_matcher.errors import DatabaseError
from cloud_matcher.services.context import ServiceContext
from cloud_matcher.services.overrides import commit_pending_overrides

log = logging.getLogger(__name__)

_INTERVAL_SECONDS = 0.5


class OverrideJob:
    def __init__(self, context: ServiceContext) -> None:
        self._context = context
        self._error_log = RepeatedErrorLog(log, "Cannot write the site's overrides/: %s")
        self.tasks: list[Task] = [self.run_commits, self.run_login_copy, self.run_name_copy]

    def run_commits(self, stop: threading.Event) -> None:
        context = self._context
        while not stop.wait(_INTERVAL_SECONDS):
            if not context.database.is_unavailable:
                self._attempt(partial(commit_pending_overrides, context))

    def run_login_copy(self, stop: threading.Event) -> None:
        """Copy the logins after each audit entry, in case the process that wrote it could not."""
        context = self._context
        for _ in context.database.listener.subscribe("orders", stop):
            self._attempt(partial(context.overrides.save_logins, context.database))
            stop.wait(_INTERVAL_SECONDS)

    def run_name_copy(self, stop: threading.Event) -> None:
        context, is_current = self._context, False
        self._attempt(context.overrides.reserve_space)
        for changes in context.database.listener.subscribe("roster", stop):
            if changes != set() or not is_current:
                is_current = self._attempt(partial(context.overrides.save_names, context.database))
                stop.wait(_INTERVAL_SECONDS)

    def _attempt(self, action: Callable[[], None]) -> bool:
        """Return whether `action` succeeded."""
        try:
            action()
        except DatabaseError:
            return False
        except OSError as error:
            self._error_log.log_error(error)
            return False
        return True
