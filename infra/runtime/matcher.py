"""Running a matcher. It stores nothing locally: all its state comes from Postgres."""

import logging
import os
import socket
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial

from threadpoolctl import threadpool_limits

from broker.runtime import Task
from cloud_matcher.api.app import create_monitoring_app
from cloud_matcher.api.server import run_http_server
from cloud_matcher.db.connection import Database
from cloud_matcher.db.replicated import MatcherSettings, ReplicatedConfig
from cloud_matcher.errors import DatabaseError
from cloud_matcher.matcher.app import MatcherApp
from cloud_matcher.matcher.latency import configure_low_latency
from cloud_matcher.timeouts import DEFAULT_CENTRE_TIMEOUTS, CentreTimeouts
from infra.runtime.certificates import CertificateRenewer
from infra.runtime.matcher_factory import create_matcher
from infra.site.matcher_files import MatcherFile

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.1


def run_matcher(file: MatcherFile, monitor: socket.socket | None, stop: threading.Event) -> None:
    """Run until `stop`, restarting whenever a centre starts with different settings."""
    with closing(Database(file.database_url)) as database, threadpool_limits(1):
        while not stop.is_set():
            with start_matcher(file, database, monitor, ended := threading.Event()):
                configure_low_latency()
                while not (stop.wait(_POLL_SECONDS) or ended.is_set()):
                    pass
    log.info("The matcher has stopped")


@contextmanager
def start_matcher(
    file: MatcherFile,
    database: Database,
    monitor: socket.socket | None,
    ended: threading.Event,
    timeouts: CentreTimeouts = DEFAULT_CENTRE_TIMEOUTS,
) -> Iterator[MatcherApp]:
    """Run a standalone matcher during the block.

    Sets `ended` when the site's settings change, or when a task fails. The block then raises that
    task's exception.
    """
    config = ReplicatedConfig(database, file.keys)
    settings, renewer = (
        config.load_matcher_settings(),
        CertificateRenewer(timeouts.certificate_renewal_seconds),
    )
    name = f"matcher {os.getpid()} at {socket.gethostname()}"
    with create_matcher(
        file, database, name, settings, config.load_bundle_copy, renewer, timeouts
    ) as matcher:
        tasks: list[Task] = [
            renewer.run,
            partial(_watch_settings, database, config, settings, ended),
        ]
        if monitor:
            app = create_monitoring_app(matcher.metrics.registry, matcher.checks)
            tasks.append(partial(run_http_server, app, monitor.dup(), None))
        with matcher.run(tasks, on_failure=ended.set):
            yield matcher


def _watch_settings(
    database: Database,
    config: ReplicatedConfig,
    settings: MatcherSettings,
    changed: threading.Event,
    stop: threading.Event,
) -> None:
    for _ in database.listener.subscribe("orders", stop):
        with suppress(DatabaseError):
            if config.load_matcher_settings() != settings:
                log.info("The site's settings have changed")
                changed.set()
                return
