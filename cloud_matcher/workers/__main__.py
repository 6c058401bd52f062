"""A worker process: python -m cloud_matcher.workers MAX_MEMORY_BYTES

Standard output is a socket for calls and replies. Standard input is a pipe that carries no data,
and closes when the parent exits.
"""

import fcntl
import logging
import os
import pkgutil
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from multiprocessing.connection import Connection

from pydantic import validate_call

from cloud_matcher.workers.protocol import (
    FORWARDED_ERRORS,
    VALIDATION_CONFIG,
    decode_message,
    encode_message,
)
from model_registry.process_limits import is_out_of_memory, limit_memory

log = logging.getLogger(__name__)


def serve_calls(max_memory_bytes: int) -> None:
    _exit_with_parent()
    limit_memory(max_memory_bytes)
    with Connection(os.dup(sys.stdout.fileno())) as parent, suppress(EOFError, ConnectionError):
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # a library may print
        while True:
            parent.send_bytes(_run_call(parent.recv_bytes()))


def _exit_with_parent() -> None:
    """Have the kernel send SIGKILL when standard input closes, even during a native call.

    PR_SET_PDEATHSIG would fire as soon as the parent's calling thread ends.
    """
    fcntl.fcntl(sys.stdin, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(sys.stdin, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(sys.stdin, fcntl.F_SETFL, os.O_ASYNC | os.O_NONBLOCK)
    with suppress(BlockingIOError):
        os.read(sys.stdin.fileno(), 1)
        sys.exit()  # it closed before the signal was set up


def _run_call(request: bytes) -> bytes:
    """Return the encoded pair of an error's type name or None, and its message or the result."""
    try:
        function_name, arguments, keywords = decode_message(request)
        return encode_message((None, _load_function(function_name)(*arguments, **keywords)))
    except Exception as error:
        if is_out_of_memory(error):
            return encode_message((MemoryError.__name__, ""))
        for error_type in FORWARDED_ERRORS:
            if isinstance(error, error_type):
                return encode_message((error_type.__name__, str(error)))
        if not isinstance(error, OSError):
            log.exception("A worker process failed")
        return encode_message((Exception.__name__, f"{type(error).__name__}: {error}"))


@cache
def _load_function(name: str) -> Callable[..., object]:
    function: Callable[..., object] = pkgutil.resolve_name(name)
    return validate_call(config=VALIDATION_CONFIG)(function)


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    serve_calls(int(sys.argv[1]))
