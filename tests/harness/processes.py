"""Child processes."""

import subprocess
import sys
from contextlib import contextmanager, suppress

import psutil

from infra.servers.process import ProcessSpec

DOORWARD_COMMAND = [sys.executable, "-m", "infra.cli"]
"""The command line of `doorward`. Under pytest, it runs in a child of the fork server."""


def run_cli_subprocess(*arguments, python=None, **options):
    """Run `doorward` with `arguments` to completion. `options` go to `subprocess.run`."""
    command = [python or sys.executable, *DOORWARD_COMMAND[1:], *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)


@contextmanager
def run_in_background(arguments, log_file):
    """Run a child process until the block ends, or this process does."""
    process = ProcessSpec("test", list(map(str, arguments)), log_file).spawn()
    try:
        yield process
    finally:
        process.terminate()
        process.wait()


def find_child(pid, argument):
    """Return the child of the process `pid` whose command line has `argument`, or None."""
    for child in psutil.Process(pid).children():
        with suppress(psutil.NoSuchProcess):
            if argument in child.cmdline():
                return child
    return None


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
