"""Faults on processes. Each target is a descendant of this process."""

import json
import os
import resource
import signal
import sys
import threading
import time
from contextlib import ExitStack, contextmanager, suppress

import psutil

from infra.servers.process import ProcessSpec, SupervisedProcess
from tests.faults.clock_skew import MATCHER_OPTION
from tests.harness.processes import find_child, has_exited
from tests.harness.waiting import wait_until


class FaultableProcess(ExitStack):
    """A process that its supervisor restarts one second after it exits.

    `supervise` returns a context manager that yields the `SupervisedProcess`.
    """

    def __init__(self, supervise):
        super().__init__()
        self._supervise, self._supervision = supervise, ExitStack()

    def __enter__(self):
        self.enter_context(self._supervision)
        self._start()
        return self

    @property
    def pid(self):
        return self._supervised._process.pid

    def kill(self):
        pid = self.pid
        _send_signal(self._stop_tree(), signal.SIGKILL)
        while self.pid == pid:
            time.sleep(0.05)

    @contextmanager
    def keep_down(self):
        """Kill the process, and restart it only after the block."""
        _send_signal(self._stop_tree(), signal.SIGKILL)
        self._supervision.close()
        yield
        self._start()

    def freeze(self):
        return _freeze_processes(self._stop_tree())

    @contextmanager
    def fill_disk(self):
        """Make every file write fail. RLIMIT_FSIZE needs neither root nor a separate disk."""
        original = resource.prlimit(self.pid, resource.RLIMIT_FSIZE)
        self._limit_file_size((0, original[1]))
        try:
            yield
        finally:
            self._limit_file_size(original)

    def _limit_file_size(self, limits):
        parent = psutil.Process(self.pid)
        parent.rlimit(resource.RLIMIT_FSIZE, limits)
        for child in parent.children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                child.rlimit(resource.RLIMIT_FSIZE, limits)

    def _start(self):
        self._supervised = self._supervision.enter_context(self._supervise())

    def _stop_tree(self):
        """Stop and return the process tree, parent first so that it forks no more children."""
        _send_signal([parent := psutil.Process(self.pid)], signal.SIGSTOP)
        _send_signal(children := parent.children(recursive=True), signal.SIGSTOP)
        return [parent, *children]


@contextmanager
def _freeze_processes(processes):
    _send_signal(processes, signal.SIGSTOP)
    try:
        yield
    finally:
        _send_signal(processes, signal.SIGCONT)


def _send_signal(processes, number):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


class DoorwardProcess(FaultableProcess):
    """A `doorward` command. Its input and its log are pipes, which RLIMIT_FSIZE does not affect."""

    def __init__(self, directory, *arguments, on_log=lambda _: None):
        super().__init__(self._create_supervisor)
        self._directory, self._arguments, self._on_log = directory, arguments, on_log
        self._skew = directory / "skew"

    def __enter__(self):
        self._directory.mkdir()
        self._skew.write_text("0")
        self.stdin, received = (self._open_fifo(name) for name in ("in", "out"))
        threading.Thread(target=self._read_log, args=[received], daemon=True).start()
        return super().__enter__()

    def _create_supervisor(self):
        script = 'export DOORWARD_LOG=json; exec "$@" <"$0/in" 2>"$0/out"'
        python = [sys.executable, "-m", "tests.faults.clock_skew", self._skew]
        arguments = ["/bin/sh", "-c", script, self._directory, *python, *self._arguments]
        command = ProcessSpec(self._directory.name, arguments, self._directory / "output")
        return SupervisedProcess(command, lambda: True)

    @contextmanager
    def skew_clock(self, hours):
        self._skew.write_text(str(hours))
        try:
            yield
        finally:
            self._skew.write_text("0")

    def _open_fifo(self, name):
        os.mkfifo(self._directory / name)
        return self.enter_context((self._directory / name).open("r+b", buffering=0))

    def _read_log(self, received):
        pending = b""
        with suppress(OSError, ValueError), (self._directory / "log").open("ab", 0) as log:
            while chunk := received.read(2**16):
                log.write(chunk)
                *lines, pending = (pending + chunk).split(b"\n")
                for line in lines:
                    with suppress(json.JSONDecodeError):
                        self._on_log(json.loads(line))


class CentreProcess(DoorwardProcess):
    """`doorward centre`, whose management process and matcher can also fail separately."""

    def kill_management(self):
        """Kill the parent alone, and require that its matcher dies with it."""
        pid, matcher = self.pid, self._find_matcher()
        os.kill(pid, signal.SIGKILL)
        wait_until(lambda: has_exited(matcher) and self.pid != pid)

    def freeze_management(self):
        return _freeze_processes([psutil.Process(self.pid)])

    def kill_matcher(self):
        matcher = self._find_matcher()
        matcher.kill()
        wait_until(lambda: has_exited(matcher))

    def freeze_matcher(self):
        return _freeze_processes([self._find_matcher()])

    def _find_matcher(self):
        return wait_until(lambda: find_child(self.pid, MATCHER_OPTION))
