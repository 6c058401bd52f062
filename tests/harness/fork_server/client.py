"""The proxy for one forked process: client.py SOCKET [-P] -m MODULE [ARGUMENT...]

It forwards signals, and exits as that process does. The server kills the process if this one dies.
"""

import marshal
import os
import signal
import socket
import sys


def main():
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(sys.argv[1])
    arguments = sys.argv[sys.argv.index("-m") + 1 :]
    request = marshal.dumps((arguments, dict(os.environ), os.getcwd()))  # noqa: PTH109
    socket.send_fds(connection, [len(request).to_bytes(4)], [0, 1, 2])
    connection.sendall(request)
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _: connection.sendall(bytes([number])))

    exit_code = int(connection.recv(16) or -signal.SIGKILL)  # the server kills all as it exits
    if exit_code < 0:
        if -exit_code != signal.SIGKILL:
            signal.signal(-exit_code, signal.SIG_DFL)
        os.kill(os.getpid(), -exit_code)
    sys.exit(exit_code)


if __name__ == "__main__":
    main()
