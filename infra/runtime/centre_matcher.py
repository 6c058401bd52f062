"""A centre's own matcher. Run as a module, it takes its channel to the centre on standard input.

Unlike other matchers it has the site directory, for the registry and the pending overrides.
"""

import gc
import logging
import os
import queue
import sys
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from multiprocessing.connection import Connection

from threadpoolctl import threadpool_limits

from broker.runtime import Task, run_periodically
from cloud_matcher.db.connection import Database
from cloud_matcher.db.replicated import ReplicatedConfig
from cloud_matcher.errors import CentreError, DatabaseError
from cloud_matcher.matcher.app import MatcherApp
from cloud_matcher.matcher.latency import configure_low_latency
from cloud_matcher.matcher.lost_overrides import LostOverrideMonitor
from cloud_matcher.matcher.override_relay import REPEAT_SECONDS
from edge_agent.allocator import limit_malloc_arenas
from infra import logs
from infra.errors import SiteError
from infra.runtime.certificates import CertificateRenewer
from infra.runtime.matcher_factory import build_matcher_settings, create_matcher
from infra.runtime.matcher_process import (
    MATCHER_MODULE,
    METRICS_REQUEST,
    MatcherConfig,
    MatcherReport,
    MetricFamily,
)
from infra.servers.mosquitto import MosquittoConfig
from infra.site.context import open_override_store
from infra.site.directory import Site
from infra.site.matcher_files import MatcherFile
from model_registry.errors import ModelError

log = logging.getLogger(MATCHER_MODULE)  # __name__ may be "__main__"

_POLL_SECONDS = 0.2


class CentreMatcher:
    def __init__(self, channel: Connection) -> None:
        """Wait for the centre's `MatcherConfig`. Raises EOFError if it closes `channel` first."""
        self._channel = channel
        self._config = MatcherConfig.model_validate_json(channel.recv_bytes())
        self._flooding_door_ids = queue.SimpleQueue[str]()
        self._failed = threading.Event()
        self.site = Site(self._config.directory, self._config.settings)

    @contextmanager
    def run(self, database: Database) -> Iterator[MatcherApp]:
        """Run the matcher during the block, which raises if one of its tasks does."""
        site, timeouts = self.site, self._config.timeouts
        renewer = CertificateRenewer(timeouts.certificate_renewal_seconds)
        with create_matcher(
            MatcherFile.from_site(site, MosquittoConfig(site).host),
            database,
            self._config.name,
            build_matcher_settings(site.settings),
            partial(ReplicatedConfig(database, site.keys).replicate_bundle, site.registry),
            renewer,
            timeouts,
            self._flooding_door_ids.put,
        ) as matcher:
            store = open_override_store(site)

            def apply_pending_overrides() -> None:
                matcher.cache.apply_overrides(entry.override for entry in store.list_pending())

            # The centre's broadcast is quicker, but needs that process and the broker's ACL.
            apply_pending_overrides()
            tasks: list[Task] = [
                partial(run_periodically, apply_pending_overrides, REPEAT_SECONDS),
                LostOverrideMonitor(
                    store, matcher.cache, matcher.publisher.get_held_override_ids
                ).run,
                renewer.run,
            ]
            with matcher.run(tasks, on_failure=self._failed.set):
                yield matcher

    def serve_reports(self, matcher: MatcherApp) -> None:
        """Respond to the centre until it closes the channel, or a task fails."""
        with suppress(EOFError, ConnectionError):
            while not self._failed.is_set():
                if self._channel.poll(_POLL_SECONDS):
                    report = self._build_report(matcher, self._channel.recv_bytes())
                    self._channel.send_bytes(report.model_dump_json().encode())

    def _build_report(self, matcher: MatcherApp, request: bytes) -> MatcherReport:
        families = matcher.metrics.registry.collect() if request == METRICS_REQUEST else ()
        flooding = self._flooding_door_ids
        return MatcherReport(
            checks={name: check() for name, check in matcher.checks.required.items()},
            flooding_door_ids=[flooding.get() for _ in range(flooding.qsize())],
            metrics=[
                MetricFamily(
                    family.name,
                    family.documentation,
                    family.type,
                    [(sample.name, sample.labels, sample.value) for sample in family.samples],
                )
                for family in families
            ],
        )


def _take_standard_input() -> Connection:
    """Return standard input as a channel that no child process inherits, and so holds open."""
    channel = Connection(os.dup(0))
    with open(os.devnull, "rb") as null:  # noqa: PTH123
        os.dup2(null.fileno(), 0)
    return channel


def main() -> None:
    gc.set_threshold(50_000)  # as in `doorward` itself
    limit_malloc_arenas()  # a gallery's blocks are freed and rebuilt on different threads
    logs.configure_logging()
    try:
        child = CentreMatcher(channel := _take_standard_input())
        with (
            closing(Database(child.site.database_url)) as database,
            threadpool_limits(1),
            child.run(database) as matcher,
        ):
            configure_low_latency()
            child.serve_reports(matcher)
        channel.close()
    except EOFError:
        pass
    except (CentreError, ModelError, SiteError, OSError) as error:
        log.error("The centre's matcher has failed: %s", error)
        sys.exit(os.EX_TEMPFAIL if isinstance(error, DatabaseError) else 1)


if __name__ == "__main__":
    main()
