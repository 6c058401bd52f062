"""One network namespace for each machine, joined by a relay that delays and drops IP packets.

A namespace has only loopback and a TUN device, so it has no route to the host's network. The relay
replaces a bridge with netem, which not every kernel has. TCP runs end to end, and a partition
drops packets silently, so the kernel's retransmissions, keepalives and timeouts are the real ones.
"""

import ctypes
import fcntl
import multiprocessing
import os
import secrets
import select
import struct
import subprocess
import time
from collections import deque
from contextlib import ExitStack, contextmanager, suppress
from itertools import product
from pathlib import Path

SUBNET_PREFIX = "192.0.2"  # reserved for documentation by RFC 5737
_DEVICE = "eth0"
_MTU = 9000
_CLONE_NEWNET = 0x40000000
_TUNSETIFF, _IFF_TUN, _IFF_NO_PI = 0x400454CA, 0x0001, 0x1000
_DESTINATION_HOST_OFFSET = 19
"""Of the last byte of the destination address, in an IPv4 header."""


class Network(ExitStack):
    """The namespaces of `machines`, between which a packet takes at least `delay_seconds`."""

    def __init__(self, machines, delay_seconds):
        super().__init__()
        self._host_numbers = {machine: number for number, machine in enumerate(machines, 1)}
        self._namespace_prefix = f"doorward-{secrets.token_hex(4)}"
        self._delay_seconds = delay_seconds
        self._is_blocked = multiprocessing.RawArray("b", 256 * 256)

    def start(self):
        """Create the namespaces and fork the relay. Call it before any thread starts."""
        devices = {
            self._create_namespace(machine): number
            for machine, number in self._host_numbers.items()
        }
        self.relay = relay = multiprocessing.get_context("fork").Process(
            target=_relay_packets,
            args=[devices, self._is_blocked, self._delay_seconds, os.getpid()],
        )
        relay.start()
        self.callback(relay.kill)

    def get_address(self, machine):
        return f"{SUBNET_PREFIX}.{self._host_numbers[machine]}"

    @contextmanager
    def enter_namespace(self, machine):
        """Put this thread, and the sockets, threads and children that it creates, on `machine`."""
        with (
            Path("/proc/thread-self/ns/net").open() as previous,
            Path("/run/netns", self._get_namespace(machine)).open() as namespace,
        ):
            _set_namespace(namespace)
            try:
                yield
            finally:
                _set_namespace(previous)

    def partition(self, machine, peers=None):
        """Drop all packets between `machine` and `peers`, which default to every machine."""
        for first, second in product([machine], peers or self._host_numbers):
            first_number, second_number = self._host_numbers[first], self._host_numbers[second]
            self._is_blocked[first_number * 256 + second_number] = True
            self._is_blocked[second_number * 256 + first_number] = True

    def heal_partitions(self):
        ctypes.memset(self._is_blocked, 0, len(self._is_blocked))

    def _get_namespace(self, machine):
        return f"{self._namespace_prefix}-{machine}"

    def _create_namespace(self, machine):
        """Return the file descriptor of the new namespace's TUN device."""
        namespace = self._get_namespace(machine)
        _run_ip(f"netns add {namespace}")
        self.callback(_run_ip, f"netns delete {namespace}")
        with self.enter_namespace(machine):
            device = os.open("/dev/net/tun", os.O_RDWR | os.O_NONBLOCK)
        self.callback(os.close, device)
        request = struct.pack("16sH22x", _DEVICE.encode(), _IFF_TUN | _IFF_NO_PI)
        fcntl.ioctl(device, _TUNSETIFF, request)
        _run_ip(f"-n {namespace} link set lo up")
        _run_ip(f"-n {namespace} address add {self.get_address(machine)}/24 dev {_DEVICE}")
        _run_ip(f"-n {namespace} link set {_DEVICE} mtu {_MTU} txqueuelen 10000 up")
        return device


def _run_ip(arguments):
    subprocess.run(["ip", *arguments.split()], check=True)  # noqa: S607


def _set_namespace(file):
    if ctypes.CDLL(None, use_errno=True).setns(file.fileno(), _CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), f"setns failed for {file.name}")


def _relay_packets(host_numbers_by_device, is_blocked, delay_seconds, parent_pid):
    os.setsid()  # Ctrl-C must leave the network up while the servers stop
    devices_by_host_number = {number: device for device, number in host_numbers_by_device.items()}
    in_flight = deque()
    while os.getppid() == parent_pid:
        timeout = max(in_flight[0][0] - time.monotonic(), 0) if in_flight else 1
        for device in select.select(host_numbers_by_device, [], [], timeout)[0]:
            with suppress(BlockingIOError):
                while packet := os.read(device, _MTU):
                    source = host_numbers_by_device[device]
                    in_flight.append((time.monotonic() + delay_seconds, source, packet))
        while in_flight and in_flight[0][0] <= time.monotonic():
            _, source, packet = in_flight.popleft()
            destination, is_ipv4 = packet[_DESTINATION_HOST_OFFSET], packet[0] >> 4 == 4
            device = devices_by_host_number.get(destination)
            if is_ipv4 and device and not is_blocked[source * 256 + destination]:
                os.write(device, packet)
