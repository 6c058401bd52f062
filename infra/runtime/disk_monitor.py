"""Monitors free space on the centre's disks, for /readyz, the metrics and an alarm."""

import logging
import os
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector, CollectorRegistry

from broker.reasons import Reason
from broker.runtime import RepeatedErrorLog, run_periodically
from cloud_matcher.db.alarms import set_site_fault
from cloud_matcher.errors import DatabaseError
from cloud_matcher.metrics import ReadinessChecks
from cloud_matcher.services.context import ServiceContext
from infra.site.directory import Site

log = logging.getLogger(__name__)

_INTERVAL_SECONDS = 2
# One WAL segment. Postgres stops if it cannot create the next.
_FULL_BELOW_BYTES = 16 * 2**20


def measure_free_bytes(directory: Path) -> int:
    """Return the space available to an unprivileged user, or 0 if no file can be created."""
    status = os.statvfs(directory)
    # A file system with no inode limit reports 0 in total.
    if status.f_flag & os.ST_RDONLY or (status.f_files and not status.f_favail):
        return 0
    return status.f_bavail * status.f_frsize


class DiskMonitor(Collector):
    """Every centre runs one, whether or not it leads: a full disk prevents an election."""

    def __init__(self, site: Site, context: ServiceContext) -> None:
        self._context = context
        self._min_free_mb = site.settings.alarms.min_free_mb
        self._directories = {"site": site.directory}
        if not site.settings.database.url:  # each can be a mount point or a link
            data_directory = site.directory / "postgres" / "data"
            self._directories |= {"postgres": data_directory, "wal": data_directory / "pg_wal"}
        self._free_bytes: dict[str, int] = {}
        self._low_space_log = RepeatedErrorLog(log, "Disk space is low: %s")
        self._measure_disks()

    def register(self, checks: ReadinessChecks, metrics: CollectorRegistry) -> None:
        checks.required["disk_writable"] = lambda: not self._list_below(_FULL_BELOW_BYTES)
        checks.advisory["disk_space"] = lambda: not self._list_low_directories()
        metrics.register(self)

    def collect(self) -> Iterator[Metric]:
        family = GaugeMetricFamily(
            "doorward_disk_free_bytes", "Free space on the centre's disks", labels=["directory"]
        )
        for label, free_bytes in self._free_bytes.items():
            family.add_metric([label], free_bytes)
        yield family

    def run(self, stop: threading.Event) -> None:
        run_periodically(self.run_once, _INTERVAL_SECONDS, stop)

    def run_once(self) -> None:
        self._measure_disks()
        if low_directories := self._list_low_directories():
            self._low_space_log.log_error(
                f"{low_directories[0]} has under {self._min_free_mb:,} MB free (alarms.min_free_mb)"
            )
        else:
            self._low_space_log.clear()
        database = self._context.database
        if not database.is_unavailable:
            with suppress(DatabaseError, OSError):  # the next pass retries
                set_site_fault(database, Reason.CENTRE_DISK_LOW, is_active=bool(low_directories))
                self._context.audit.advance_head(database)

    def _measure_disks(self) -> None:
        free_bytes = dict.fromkeys(self._directories, 0)
        for label, directory in self._directories.items():
            with suppress(OSError):  # a failed disk has no usable space
                free_bytes[label] = measure_free_bytes(directory)
        self._free_bytes = free_bytes

    def _list_low_directories(self) -> list[Path]:
        return self._list_below(self._min_free_mb * 10**6)

    def _list_below(self, limit_bytes: int) -> list[Path]:
        return [
            self._directories[label]
            for label, free_bytes in self._free_bytes.items()
            if free_bytes < limit_bytes
        ]
