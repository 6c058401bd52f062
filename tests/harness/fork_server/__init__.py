"""A fork server, which saves each child process the second that it would spend on imports.

`start_fork_server` writes a `python` script that tests use as `sys.executable`. It sends
commands, self-tests, workers and matchers to the server, and anything else to the real interpreter.
Either way the command runs in its own process, with the caller's standard streams, environment,
working directory and signals.
"""

import shlex
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

REAL_PYTHON = sys.executable
_CLIENT_PATH = Path(__file__).with_name("client.py")
_SCRIPT = """#!/bin/sh
case "$* " in
"-m infra.cli "* | "-P -m infra.cli "* | "-P -m model_registry.self_test "*) exec {client} "$@" ;;
"-P -m cloud_matcher.workers "* | "-P -m infra.runtime.centre_matcher "*) exec {client} "$@" ;;
esac
exec {python} "$@"
"""


@contextmanager
def start_fork_server(directory):
    """Run the server for the duration of the block, and write `directory`/python."""
    socket_path, script_path = str(directory / "fork.socket"), directory / "python"
    client = shlex.join([REAL_PYTHON, "-I", "-S", str(_CLIENT_PATH), socket_path])
    script_path.write_text(_SCRIPT.format(client=client, python=shlex.quote(REAL_PYTHON)))
    script_path.chmod(0o700)
    with socket.create_server(socket_path, family=socket.AF_UNIX) as listener:
        server = subprocess.Popen(
            [REAL_PYTHON, "-m", f"{__name__}.server", str(listener.fileno())],
            cwd=Path(__file__).parents[3],
            stdin=subprocess.PIPE,  # the server exits when this closes
            pass_fds=[listener.fileno()],
            start_new_session=True,
        )
    with server:
        yield
