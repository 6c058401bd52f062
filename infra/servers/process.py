"""Starts, restarts and stops a child process."""

import logging
import os
import pwd
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Self

from infra.errors import SiteError

log = logging.getLogger(__name__)

SUPERVISOR_THREAD_PREFIX = "supervise "
_LAUNCHER = Path(__file__).with_name("launch.py")
_START_TIMEOUT_SECONDS = 60
_STOP_TIMEOUT_SECONDS = 15
_RESTART_DELAY_SECONDS = 1


class UnixAccount(NamedTuple):
    uid: int
    gid: int

    @classmethod
    def get_current(cls) -> Self:
        return cls(os.geteuid(), os.getegid())

    @classmethod
    def get_unprivileged(cls, user_name: str) -> Self:
        """Return the current account or, for root, that of `user_name` or else of nobody."""
        if os.geteuid() != 0:
            return cls.get_current()
        try:
            entry = pwd.getpwnam(user_name)
        except KeyError:
            entry = pwd.getpwnam("nobody")
        return cls(entry.pw_uid, entry.pw_gid)


def build_launch_command(
    arguments: Sequence[str | Path], death_signal: signal.Signals, account: UnixAccount
) -> list[str | Path]:
    """Return a command that runs `arguments`, with `death_signal` as its parent-death signal."""
    launcher_arguments = map(str, (os.getpid(), int(death_signal), *account))
    return [sys.executable, "-I", "-S", _LAUNCHER, *launcher_arguments, *arguments]


def lower_priority(increment: int) -> None:
    """Add `increment` to the nice value of each thread but those that supervise a child.

    On Linux a nice value belongs to a thread, and its children inherit it and cannot lower it.
    """
    niceness = os.getpriority(os.PRIO_PROCESS, 0) + increment
    for thread in threading.enumerate():
        if thread.native_id and not thread.name.startswith(SUPERVISOR_THREAD_PREFIX):
            with suppress(OSError):  # it has exited, or has a lower priority already
                os.setpriority(os.PRIO_PROCESS, thread.native_id, niceness)


@dataclass(frozen=True)
class ProcessSpec:
    name: str
    arguments: Sequence[str | Path]
    log_file: Path
    account: UnixAccount = field(default_factory=UnixAccount.get_current)
    working_directory: Path | None = None
    stop_signal: signal.Signals = signal.SIGTERM
    inherited_descriptors: Sequence[int] = ()

    def spawn(self) -> subprocess.Popen[bytes]:
        """Start the child, which receives `stop_signal` when the calling *thread* exits."""
        self.log_file.parent.mkdir(exist_ok=True)
        with self.log_file.open("ab") as output:
            return subprocess.Popen(  # noqa: S603
                build_launch_command(self.arguments, self.stop_signal, self.account),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd=self.working_directory,
                pass_fds=self.inherited_descriptors,
                # Ctrl-C then signals only the parent, which stops its children in order.
                start_new_session=True,
            )

    def run(self) -> None:
        """Run the child to completion. Raises SiteError if its exit status is not 0."""
        if self.spawn().wait() != 0:
            raise self.build_error("failed")

    def build_error(self, description: str) -> SiteError:
        last_lines = self.log_file.read_text(errors="replace").splitlines()[-5:]
        return SiteError(
            "\n  ".join([f"{self.name} {description}. The end of {self.log_file}:", *last_lines])
        )


class SupervisedProcess:
    """Runs `spec` for the duration of a `with` block, and restarts it if it exits."""

    def __init__(self, spec: ProcessSpec, is_ready: Callable[[], bool]) -> None:
        self._spec = spec
        self._is_ready = is_ready
        self._process: subprocess.Popen[bytes] | None = None
        self._has_started = False
        self._stop_requested = threading.Event()
        self._thread = threading.Thread(
            target=self._supervise, name=SUPERVISOR_THREAD_PREFIX + spec.name, daemon=True
        )

    def __enter__(self) -> Self:
        self._thread.start()
        try:
            self._wait_until_ready()
        except BaseException:
            self.__exit__()
            raise
        self._has_started = True
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_requested.set()
        self._thread.join()

    def send_signal(self, signal_number: signal.Signals) -> None:
        if self._process:
            self._process.send_signal(signal_number)

    def _wait_until_ready(self) -> None:
        deadline = time.monotonic() + _START_TIMEOUT_SECONDS
        while not (self._process and self._is_ready()):
            if not self._thread.is_alive() or time.monotonic() > deadline:
                raise self._spec.build_error("did not start")
            time.sleep(0.02)

    def _supervise(self) -> None:
        while not self._stop_requested.is_set():
            try:
                self._process = process = self._spec.spawn()
            except OSError as error:  # as when its log file cannot be created on a full disk
                if not self._has_started:
                    raise
                log.warning("%s could not be started again: %s", self._spec.name, error)
                self._stop_requested.wait(_RESTART_DELAY_SECONDS)
                continue
            while process.poll() is None:
                if self._stop_requested.wait(0.1):
                    self._stop_process(process)
                    return
            if not self._has_started:
                return
            log.warning("%s", self._spec.build_error("stopped, and will be started again"))
            self._stop_requested.wait(_RESTART_DELAY_SECONDS)

    def _stop_process(self, process: subprocess.Popen[bytes]) -> None:
        process.send_signal(self._spec.stop_signal)
        try:
            process.wait(_STOP_TIMEOUT_SECONDS)
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
