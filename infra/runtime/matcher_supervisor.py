"""Keeping a centre's own matcher running, and collecting its readiness and its metrics."""

import logging
import math
import os
import queue
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from multiprocessing.connection import Connection

from prometheus_client.core import CounterMetricFamily, Metric
from prometheus_client.registry import Collector

from infra.errors import SiteError
from infra.runtime.matcher_process import (
    METRICS_REQUEST,
    STATUS_REQUEST,
    MatcherConfig,
    MatcherHandle,
    MatcherLauncher,
    MatcherReport,
    MetricFamily,
)

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.2
_RESPONSE_TIMEOUT_SECONDS = 2
# Counted in polls, so that a pause of the whole machine does not count as a hang.
_MAX_UNANSWERED_POLLS = round(30 / _POLL_SECONDS)
_STOP_TIMEOUT_SECONDS = 10
_EXIT_TIMEOUT_SECONDS = 5
_MIN_RESTART_DELAY_SECONDS, _MAX_RESTART_DELAY_SECONDS = 0.25, 8.0
_STABLE_SECONDS = 30


class MatcherSupervisor(Collector):
    """Restarts the matcher, with exponential backoff, if it exits or hangs."""

    def __init__(
        self,
        launch: MatcherLauncher,
        config: MatcherConfig,
        is_database_unavailable: Callable[[], bool],
        on_flood: Callable[[str], None],
    ) -> None:
        self.start_settled = threading.Event()
        """Set once the first matcher has loaded the site, or has exited."""

        self._launch = launch
        self._config = config
        self._is_database_unavailable = is_database_unavailable
        self._on_flood = on_flood
        self._checks: dict[str, bool] = {}
        self._response_deadline = math.inf
        self._restart_count = 0
        self._scrapes = queue.SimpleQueue[Future[list[MetricFamily]]]()

    def get_checks(self) -> dict[str, bool]:
        """Return the matcher's readiness checks, or {} unless it is running and responsive."""
        return self._checks if time.monotonic() < self._response_deadline else {}

    def is_answering(self) -> bool:
        return self.get_checks().get("answering", False)

    def collect(self) -> Iterator[Metric]:
        yield CounterMetricFamily(
            "doorward_matcher_restarts", "Restarts of the centre's matcher", self._restart_count
        )
        if self.get_checks():
            self._scrapes.put(scrape := Future[list[MetricFamily]]())
            with suppress(TimeoutError):
                yield from map(_build_metric, scrape.result(_RESPONSE_TIMEOUT_SECONDS))

    def run(self, stop: threading.Event) -> None:
        """Raise SiteError if the first matcher cannot start, unless Postgres is the cause."""
        delay = _MIN_RESTART_DELAY_SECONDS
        while True:
            started_at = time.monotonic()
            try:
                exit_code = self._supervise(self._launch(), stop)
            except OSError as error:  # as when there is no memory for a process
                cause, is_fatal = f"could not be started: {error}", True
            else:
                cause = f"exited with status {exit_code}"
                is_fatal = exit_code > 0 and exit_code != os.EX_TEMPFAIL
            if stop.is_set():
                return
            if is_fatal and not self.start_settled.is_set():
                raise SiteError(f"the centre's matcher {cause}")
            self.start_settled.set()
            if time.monotonic() > started_at + _STABLE_SECONDS:
                delay = _MIN_RESTART_DELAY_SECONDS
            log.warning("The centre's matcher %s, and will start again in %g s", cause, delay)
            if stop.wait(delay):
                return
            delay = min(2 * delay, _MAX_RESTART_DELAY_SECONDS)
            self._restart_count += 1

    def _supervise(self, matcher: MatcherHandle, stop: threading.Event) -> int:
        """Return the exit code of `matcher`, once it exits or hangs, or `stop` is set."""
        timeout_seconds = 0
        try:
            while self._is_database_unavailable() and not stop.wait(_POLL_SECONDS):
                pass
            matcher.channel.send_bytes(self._config.model_dump_json().encode())
            while self._request_report(matcher.channel, stop):
                pass
            # A matcher that is still loading, or hangs, would not notice the closed channel.
            if stop.is_set() and self.get_checks():
                timeout_seconds = _STOP_TIMEOUT_SECONDS
        except (EOFError, OSError):
            timeout_seconds = _EXIT_TIMEOUT_SECONDS
        finally:
            self._checks = {}
            exit_code = matcher.stop(timeout_seconds)
        return exit_code

    def _request_report(self, channel: Connection, stop: threading.Event) -> bool:
        """Return False if the matcher hangs, or `stop` is set."""
        has_loaded, scrape = bool(self._checks), None
        if has_loaded:
            with suppress(queue.Empty):
                scrape = self._scrapes.get(timeout=_POLL_SECONDS)
        if stop.is_set():
            return False
        channel.send_bytes(METRICS_REQUEST if scrape else STATUS_REQUEST)
        self._response_deadline, poll_count = time.monotonic() + _RESPONSE_TIMEOUT_SECONDS, 0
        while not channel.poll(_POLL_SECONDS):
            poll_count += 1
            if stop.is_set():
                return False
            # Loading has no time limit: it may have to rebuild every template.
            if has_loaded and poll_count >= _MAX_UNANSWERED_POLLS:
                log.error("The centre's matcher has stopped responding, and is being killed")
                return False
        report = MatcherReport.model_validate_json(channel.recv_bytes())
        self._checks, self._response_deadline = report.checks, math.inf
        self.start_settled.set()
        for door_id in report.flooding_door_ids:
            self._on_flood(door_id)
        if scrape:
            scrape.set_result(report.metrics)
        return True


def _build_metric(family: MetricFamily) -> Metric:
    """Rebuild `family`, with a prefix if the management process has one of the same name."""
    prefix = "doorward_matcher_" if family.name.startswith("process_") else ""
    metric = Metric(prefix + family.name, family.documentation, family.type)
    for name, labels, value in family.samples:
        metric.add_sample(prefix + name, labels, value)
    return metric
