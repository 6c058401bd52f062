"""Calling a function in a worker process, which starts on demand and exits when idle.

`ProcessPoolExecutor` pickles, cannot time out one call, and fails them all if one worker dies.
"""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from multiprocessing.connection import Pipe
from types import GenericAlias
from typing import Any, ParamSpec, TypeVar, get_type_hints

from pydantic import TypeAdapter

from cloud_matcher.errors import MemoryLimitError, WorkerError
from cloud_matcher.workers.capacity import compute_worker_count, read_memory_limit
from cloud_matcher.workers.protocol import (
    FORWARDED_ERRORS,
    VALIDATION_CONFIG,
    decode_message,
    encode_message,
)

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

MAX_WORKERS = compute_worker_count(len(os.sched_getaffinity(0)), read_memory_limit())
_NICENESS_INCREMENT = 10
_SINGLE_THREAD_ENVIRONMENT = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}


class WorkerPool:
    """Thread-safe. Each call has a worker to itself, and waits while `max_workers` are busy."""

    def __init__(
        self,
        name: str,
        *,
        max_memory_mib: int,
        timeout_seconds: float,
        idle_timeout_seconds: float = 30,
        max_workers: int = MAX_WORKERS,
    ) -> None:
        self._name = name
        self._max_memory_mib = max_memory_mib
        self._timeout_seconds = timeout_seconds
        self._idle_timeout_seconds = idle_timeout_seconds
        self._slots = threading.Semaphore(max_workers)
        self._lock = threading.Lock()
        self._idle_workers: dict[_Worker, threading.Timer] = {}

    def call(
        self,
        function: Callable[Parameters, Result],
        *arguments: Parameters.args,
        **keywords: Parameters.kwargs,
    ) -> Result:
        """Run `function`, which must be at module level and fully annotated, in a worker.

        Raises WorkerError if the worker dies or exceeds a limit.
        """
        function_name = f"{function.__module__}:{function.__name__}"
        request = encode_message((function_name, arguments, keywords))
        with self._slots:
            worker = self._acquire_worker()
            try:
                error_name, value = decode_message(self._send_request(worker, request))
                error = self._build_error(error_name, value) if error_name else None
                if isinstance(error, WorkerError):
                    raise error
            except BaseException:
                worker.close()
                raise
            self._release_worker(worker)
        if error:
            raise error
        result: Result = _create_result_adapter(function).validate_python([value])[0]
        return result

    def _acquire_worker(self) -> "_Worker":
        with self._lock:
            # The most recently used first, so that any surplus times out.
            while self._idle_workers:
                worker, idle_timer = self._idle_workers.popitem()
                idle_timer.cancel()
                if worker.process.poll() is None:
                    return worker
                worker.close()
        try:
            return _Worker(self._max_memory_mib * 2**20)
        except OSError as error:
            raise WorkerError(f"the {self._name} process cannot start: {error}") from error

    def _release_worker(self, worker: "_Worker") -> None:
        def close_if_idle() -> None:
            with self._lock:
                is_idle = self._idle_workers.pop(worker, None)
            if is_idle:
                worker.close()

        with self._lock:
            self._idle_workers[worker] = _start_timer(self._idle_timeout_seconds, close_if_idle)

    def _send_request(self, worker: "_Worker", request: bytes) -> bytes:
        timed_out = threading.Event()

        def kill_worker() -> None:
            timed_out.set()
            worker.process.kill()

        timer = _start_timer(self._timeout_seconds, kill_worker)
        try:
            worker.connection.send_bytes(request)
            return worker.connection.recv_bytes()
        except (OSError, EOFError) as error:
            cause = _describe_exit_code(worker.process.wait())
            if timed_out.is_set():
                cause = f"timed out after {self._timeout_seconds:,g} s"
            raise WorkerError(f"the {self._name} process {cause}") from error
        finally:
            timer.cancel()

    def _build_error(self, error_name: str, message: str) -> Exception:
        for error_type in FORWARDED_ERRORS:
            if error_type.__name__ == error_name:
                return error_type(message)
        if error_name == MemoryError.__name__:
            return MemoryLimitError(
                f"{self._name} needs more than its limit of {self._max_memory_mib:,} MiB of memory"
            )
        return WorkerError(f"the {self._name} process failed with {message}")


class _Worker:
    def __init__(self, max_memory_bytes: int) -> None:
        self.connection, child_end = Pipe()
        with child_end:
            self.process = subprocess.Popen(  # noqa: S603
                [sys.executable, "-P", "-m", "cloud_matcher.workers", str(max_memory_bytes)],
                stdin=subprocess.PIPE,
                stdout=child_end.fileno(),
                env=os.environ | _SINGLE_THREAD_ENVIRONMENT,
                # Ctrl-C is for the parent. A new session would escape the niceness, by autogroup.
                process_group=0,
            )
        # Set from here, so that it covers the worker's imports.
        with suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, self.process.pid, os.nice(0) + _NICENESS_INCREMENT)

    def close(self) -> None:
        with self.connection, self.process:
            self.process.kill()


def _start_timer(seconds: float, callback: Callable[[], None]) -> threading.Timer:
    timer = threading.Timer(seconds, callback)
    timer.daemon = True
    timer.start()
    return timer


def _describe_exit_code(exit_code: int) -> str:
    if exit_code >= 0:
        return f"exited with status {exit_code}"
    hint = "; the machine may be out of memory" if exit_code == -signal.SIGKILL else ""
    return f"was ended by signal {-exit_code} ({signal.strsignal(-exit_code)}){hint}"


@cache
def _create_result_adapter(function: Callable[..., object]) -> TypeAdapter[Any]:
    # In a tuple, because pydantic rejects a `config` for a bare model or dataclass.
    annotation: Any = GenericAlias(tuple, get_type_hints(function)["return"])
    return TypeAdapter(annotation, config=VALIDATION_CONFIG)


PHOTO_WORKERS = WorkerPool("photo decoding", max_memory_mib=1024, timeout_seconds=120)
TRAINING_WORKERS = WorkerPool("training", max_memory_mib=4096, timeout_seconds=1800)
