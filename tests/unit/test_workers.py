"""The worker pool. Functions named `*_in_worker` run in its processes."""

import os
import resource
import signal
import subprocess
import threading
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest

from cloud_matcher.errors import MemoryLimitError, PhotoError, WorkerError
from cloud_matcher.workers.capacity import compute_worker_count, read_memory_limit
from cloud_matcher.workers.pool import WorkerPool
from model_registry.model_card import ScoreDistribution
from model_registry.vision.face import Floats
from tests.harness.fork_server import REAL_PYTHON
from tests.harness.waiting import wait_until

# The worker reports its process id, then blocks in a native call that holds the GIL.
_BLOCKING_MODULE = """
import ctypes, os

def block() -> None:
    print(os.getpid(), os.nice(0), flush=True)
    ctypes.PyDLL(None).pause()
"""
_PARENT_SCRIPT = """
import blocking
from cloud_matcher.workers.pool import PHOTO_WORKERS
PHOTO_WORKERS.call(blocking.block)
"""


def get_pid_in_worker() -> int:
    return os.getpid()


def scale_in_worker(
    values: Floats, curve: ScoreDistribution, *, path: Path
) -> tuple[Floats, ScoreDistribution, Path]:
    return values * curve.mean, curve, path.parent


def fail_in_worker(failure: str) -> None:
    if failure == "photo":
        raise PhotoError("no face")
    if failure == "memory":
        bytearray(2**30)
    if failure == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    if failure == "hang":
        threading.Event().wait()
    raise ValueError("a bug")


def create_pool(**options):
    return WorkerPool("test", **{"max_memory_mib": 512, "timeout_seconds": 120} | options)


def has_exited(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    return True


def test_call_restores_argument_and_result_types():
    values, curve = np.ones((2, 3), np.float32), ScoreDistribution(mean=0.5, deviation=0.1)
    scaled, *others = create_pool().call(scale_in_worker, values, curve, path=Path("a\udcff/b"))
    np.testing.assert_array_equal(scaled, values / 2, strict=True)
    assert others == [curve, Path("a\udcff")]


def test_call_forwards_expected_error_and_reuses_worker():
    pool = create_pool()
    pid = pool.call(get_pid_in_worker)
    with pytest.raises(PhotoError, match=r"^no face$"):
        pool.call(fail_in_worker, "photo")
    assert pool.call(get_pid_in_worker) == pid != os.getpid()


@pytest.mark.parametrize(
    ("failure", "error_type", "message"),
    [
        ("memory", MemoryLimitError, "more than its limit of 512 MiB"),
        ("kill", WorkerError, r"signal 9 \(Killed\); the machine may be out of memory"),
        ("bug", WorkerError, "failed with ValueError: a bug"),
    ],
)
def test_call_failure_names_cause_and_replaces_worker(failure, error_type, message):
    pool = create_pool(max_workers=1)
    pid = pool.call(get_pid_in_worker)
    with pytest.raises(error_type, match=message):
        pool.call(fail_in_worker, failure)
    assert pool.call(get_pid_in_worker) != pid
    wait_until(lambda: has_exited(pid))


def test_validation_error_omits_argument_value():
    with pytest.raises(WorkerError, match="ValidationError") as error:
        create_pool().call(fail_in_worker, [b"photo content"])
    assert "photo content" not in str(error.value)


@pytest.mark.parametrize(
    ("core_count", "memory_gib", "expected"), [(64, 256, 8), (2, 256, 2), (64, 2, 2), (4, 0.5, 1)]
)
def test_worker_count_is_bounded_by_cores_and_memory(core_count, memory_gib, expected):
    assert compute_worker_count(core_count, int(memory_gib * 2**30)) == expected


@pytest.mark.parametrize(
    "limit_file",
    ["memory.max", "system.slice/memory.max", "memory/memory.limit_in_bytes"],
)
def test_read_memory_limit_finds_cgroup_limit(tmp_path, limit_file):
    assert read_memory_limit(tmp_path) == os.sysconf("SC_PHYS_PAGES") * resource.getpagesize()
    for name, content in {
        "proc/self/cgroup": "0::/system.slice/matcher.service\n",
        "sys/fs/cgroup/system.slice/matcher.service/memory.max": "max\n",
        f"sys/fs/cgroup/{limit_file}": "4096\n",
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    assert read_memory_limit(tmp_path) == 4096


def test_call_times_out():
    with pytest.raises(WorkerError, match=r"timed out after 0\.05 s"):
        create_pool(timeout_seconds=0.05).call(fail_in_worker, "hang")


def test_idle_worker_exits():
    pid = create_pool(idle_timeout_seconds=0).call(get_pid_in_worker)
    wait_until(lambda: has_exited(pid))


def test_busy_worker_has_low_priority_and_dies_with_parent(tmp_path):
    (tmp_path / "blocking.py").write_text(_BLOCKING_MODULE)
    environment = {**os.environ, "PYTHONPATH": f"{tmp_path}:{Path(__file__).parents[2]}"}
    command = [REAL_PYTHON, "-W", "ignore", "-c", _PARENT_SCRIPT]
    with subprocess.Popen(command, stderr=subprocess.PIPE, env=environment) as parent:
        try:
            pid, niceness = map(int, parent.stderr.readline().split())
        finally:
            parent.kill()
    assert niceness == min(os.nice(0) + 10, 19)
    wait_until(lambda: has_exited(pid))
