"""Limiting the memory of a child process."""

import resource
from contextlib import suppress
from pathlib import Path

import cv2


def limit_memory(max_bytes: int) -> None:
    """Cap further allocation. If the machine runs out first, the OOM killer picks this process."""
    cv2.setNumThreads(1)
    data_pages = int(Path("/proc/self/statm").read_text().split()[5])
    limit = data_pages * resource.getpagesize() + max_bytes
    with suppress(ValueError):  # the hard limit is already lower
        resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")


def is_out_of_memory(error: BaseException) -> bool:
    """Return whether `error`, or an error that caused it, is a failed allocation."""
    if isinstance(error, cv2.error):
        return error.code == cv2.Error.StsNoMem
    cause = error.__cause__
    return isinstance(error, MemoryError) or (cause is not None and is_out_of_memory(cause))
