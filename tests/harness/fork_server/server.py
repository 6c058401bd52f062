"""Imports the product once, then forks for each client: server.py LISTENER_DESCRIPTOR"""

import gc
import importlib
import marshal
import os
import pkgutil
import runpy
import select
import signal
import socket
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import SimpleNamespace

_PACKAGES = ("broker", "cloud_matcher", "edge_agent", "infra", "model_registry")


@cache
def preload_modules():
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    importlib.import_module("onnxruntime")
    importlib.import_module("tests.harness.cache")
    for package in _PACKAGES:
        for module in pkgutil.walk_packages(
            importlib.import_module(package).__path__, f"{package}."
        ):
            if not module.name.endswith(".__main__"):
                importlib.import_module(module.name)
    # No test may depend on how full this machine's disk is.
    sys.modules["infra.runtime.disk_monitor"].measure_free_bytes = lambda _: 10**12
    # Otherwise a collection in the child copies every page.
    gc.freeze()


def accept_clients(listener):
    """Return a request in the forked child. The server itself exits at end of input."""
    children = {}  # pidfd -> (pid, connection)
    while True:
        connections = {client: pid for pid, client in children.values() if client.fileno() >= 0}
        readable, _, _ = select.select([sys.stdin, listener, *children, *connections], [], [])
        source = readable[0]
        if source is sys.stdin:
            for pid, _ in children.values():
                os.kill(pid, signal.SIGKILL)
            os._exit(0)
        elif source is listener:
            preload_modules()
            connection, _ = listener.accept()
            if (request := read_request(connection)) is None:
                continue
            if (pid := os.fork()) == 0:
                for inherited in (listener, connection, *connections):
                    inherited.close()
                close_descriptors(children)
                return request
            children[os.pidfd_open(pid)] = pid, connection
            close_descriptors(request[0])
        elif source in children:
            report_exit(*children.pop(source))
            os.close(source)
        else:
            forward_signal(connections[source], source)


def read_request(connection):
    """Return the client's descriptors and command, or None if it died before sending them."""
    header, descriptors, _, _ = socket.recv_fds(connection, 4, 3)
    try:
        body = connection.recv(int.from_bytes(header), socket.MSG_WAITALL)
        return descriptors, *marshal.loads(body)  # noqa: S302
    except EOFError:
        close_descriptors(descriptors)
        return None


def close_descriptors(descriptors):
    for descriptor in descriptors:
        os.close(descriptor)


def report_exit(pid, connection):
    exit_code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    with connection, suppress(OSError):
        connection.sendall(str(exit_code).encode())


def forward_signal(pid, connection):
    if number := connection.recv(1):
        os.kill(pid, number[0])
    else:
        os.kill(pid, signal.SIGKILL)
        connection.close()


def run_module(descriptors, arguments, environment, working_directory):
    for target, descriptor in enumerate(descriptors):
        os.dup2(descriptor, target)
        os.close(descriptor)
    # The inherited objects have cached whether the server's own streams are seekable.
    sys.stdin = open(0, closefd=False)  # noqa: SIM115
    sys.stdout = open(1, "w", closefd=False)  # noqa: SIM115
    sys.stderr = open(2, "w", buffering=1, errors="backslashreplace", closefd=False)  # noqa: SIM115
    os.environ.clear()
    os.environ.update(environment)
    os.chdir(working_directory)
    sys.argv = arguments
    if arguments[0] == "cloud_matcher.workers":
        sys.modules["tests.harness.cache"].install_model_caches(SimpleNamespace(setattr=setattr))
    if not hasattr(sys.modules[arguments[0]], "__path__"):
        del sys.modules[arguments[0]]  # runpy warns about a module that is imported already
    runpy.run_module(arguments[0], run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    server_socket = socket.socket(fileno=int(sys.argv[1]))
    sys.executable = str(Path(server_socket.getsockname()).with_name("python"))
    run_module(*accept_clients(server_socket))
