"""The process of a centre's own matcher, and the messages on its channel to the centre.

The centre sends a `MatcherConfig`, and then requests, one at a time. Each gets a `MatcherReport`.
Closing the channel stops the matcher. This module is quick to import, so that the matcher's imports
can overlap with the centre's.
"""

import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import NamedTuple, Protocol

from pydantic import BaseModel

from cloud_matcher.timeouts import CentreTimeouts
from infra.servers.process import UnixAccount, build_launch_command
from infra.site.settings import SiteSettings

MATCHER_MODULE = "infra.runtime.centre_matcher"
MATCHER_ARGUMENTS = ["-P", "-m", MATCHER_MODULE]
STATUS_REQUEST, METRICS_REQUEST = b"status", b"metrics"


class MatcherConfig(BaseModel, frozen=True):
    name: str
    directory: Path
    settings: SiteSettings
    """Those of the running centre, since an edit of site.toml takes effect only after a restart."""

    timeouts: CentreTimeouts


class MetricFamily(NamedTuple):
    name: str
    documentation: str
    type: str
    samples: list[tuple[str, dict[str, str], float]]


class MatcherReport(BaseModel, frozen=True):
    checks: dict[str, bool]
    flooding_door_ids: list[str]
    metrics: list[MetricFamily]
    """Empty except in the response to `METRICS_REQUEST`."""


class MatcherHandle(Protocol):
    channel: Connection

    def stop(self, timeout_seconds: float) -> int:
        """Close the channel, kill the matcher after `timeout_seconds`, and return its exit code."""


MatcherLauncher = Callable[[], MatcherHandle]


class MatcherProcess:
    """The kernel kills it when the thread that created it exits. It logs to the same stderr."""

    def __init__(self) -> None:
        command = build_launch_command(
            [sys.executable, *MATCHER_ARGUMENTS], signal.SIGKILL, UnixAccount.get_current()
        )
        self.channel, child_channel = Pipe()
        with child_channel:
            # In its own session, Ctrl-C signals only the centre, which stops its children in order.
            self._process = subprocess.Popen(  # noqa: S603
                command, stdin=child_channel.fileno(), start_new_session=True
            )

    def stop(self, timeout_seconds: float) -> int:
        self.channel.close()
        with suppress(subprocess.TimeoutExpired):
            return self._process.wait(timeout_seconds)
        self._process.kill()
        return self._process.wait()


@contextmanager
def prelaunch_matcher() -> Iterator[MatcherLauncher]:
    """Start a process now, and yield a launcher that returns it first. Call on the main thread."""
    unused = [MatcherProcess()]
    try:
        yield lambda: unused.pop() if unused else MatcherProcess()
    finally:
        for process in unused:
            process.stop(0)
