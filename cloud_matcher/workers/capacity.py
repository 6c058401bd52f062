"""How many workers this machine, or this container, has the cores and the memory for."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_MAX_WORKER_COUNT = 8
# A worker with a model takes about a quarter of this. The rest is for its parent, and for peaks.
_BYTES_PER_WORKER = 2**30


def compute_worker_count(core_count: int, memory_bytes: int) -> int:
    return max(min(core_count, memory_bytes // _BYTES_PER_WORKER, _MAX_WORKER_COUNT), 1)


def read_memory_limit(root: Path = Path("/")) -> int:
    """Return the bytes of physical memory, or the limit of this process's cgroup if it is lower.

    A container sees all the cores and all the memory of its host.
    """
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for path in _list_limit_files(root):
        with suppress(OSError, ValueError):  # it is absent, or contains "max"
            limits.append(int(path.read_text()))
    return min(limits)


def _list_limit_files(root: Path) -> Iterator[Path]:
    mount = root / "sys/fs/cgroup"
    yield mount / "memory/memory.limit_in_bytes"  # a container on cgroup v1
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            if line.startswith("0::/"):
                cgroup = Path(line.removeprefix("0::/"))
                yield from (mount / path / "memory.max" for path in (cgroup, *cgroup.parents))
