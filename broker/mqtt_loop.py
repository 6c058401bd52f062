"""A network loop for paho that reads and writes packets in batches.

paho's own loop makes a `select` and four TLS reads for each packet received, and a wake-up and a
TLS write for each packet sent. Together with its message objects, that costs more than a decision.
"""

import io
import logging
import select
import socket
import ssl
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import cast

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion

from broker.envelope import MAX_PACKET_BYTES

log = logging.getLogger(__name__)

_MAX_TLS_RECORD_BYTES = 16 * 1024
# Over a second of a large site's input. A backlog must be read, since only then can its requests
# overtake its statuses, and the broker drops messages for a slow reader.
_READ_BATCH_BYTES = 1024 * 1024
_KEEPALIVE_CHECK_SECONDS = 1.0
_WOULD_BLOCK = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)
_PLAIN_PUBLISH_HEADER = 0x30
"""The first byte of a PUBLISH at QoS 0 that is not retained."""

DeferredJob = Callable[[], float]
"""Does a bounded amount of work, and returns the seconds until it must run again."""


class PacketSocket:
    """Splits the input of `transport` into MQTT packets, and buffers its output.

    paho uses it as its socket: `recv` returns only what `stage_packet` was given.
    """

    def __init__(self, transport: socket.socket) -> None:
        self.fileno, self.setblocking = transport.fileno, transport.setblocking
        self.unsent = bytearray()
        self.is_broken = False
        self._transport = transport
        self._received = bytearray()
        self._staged = io.BytesIO()

    def receive_packets(self) -> list[tuple[bytes, int]]:
        """Return each complete packet that has arrived, with the length of its fixed header.

        A packet with an invalid or excessive length breaks the connection.
        """
        received, packets = self._received, []
        target_length = len(received) + _READ_BATCH_BYTES
        try:
            while len(received) < target_length and not self.is_broken:
                received += (chunk := self._transport.recv(_MAX_TLS_RECORD_BYTES))
                self.is_broken = not chunk
        except _WOULD_BLOCK:
            pass
        except OSError:
            self.is_broken = True
        while length_field := _decode_length(received, 1):
            body_length, header_length = length_field
            if body_length > MAX_PACKET_BYTES:
                self.is_broken = True
                break
            if (packet_length := header_length + body_length) > len(received):
                break
            packets.append((bytes(received[:packet_length]), header_length))
            del received[:packet_length]
        return packets

    def stage_packet(self, packet: bytes) -> None:
        """Make `recv` return `packet`, and then the end of the stream."""
        self._staged = io.BytesIO(packet)

    def recv(self, size: int) -> bytes:
        return self._staged.read(size)

    def send(self, data: bytes) -> int:
        if len(self.unsent) >= _MAX_TLS_RECORD_BYTES:
            raise BlockingIOError
        self.unsent += data
        return len(data)

    def flush(self) -> None:
        """Write as much of `unsent` as the transport takes without blocking."""
        try:
            while self.unsent:
                del self.unsent[: self._transport.send(self.unsent)]
        except _WOULD_BLOCK:
            pass
        except OSError:
            self.is_broken = True

    def close(self) -> None:
        self.flush()
        self._transport.close()


def _decode_length(data: bytes | bytearray, start: int) -> tuple[int, int] | None:
    """Return the variable byte integer at `start` and the index after it, or None if incomplete.

    One of over three bytes exceeds `MAX_PACKET_BYTES`, so it is not decoded further.
    """
    value = 0
    for byte_index, byte in enumerate(data[start : start + 3]):
        value |= (byte & 0x7F) << 7 * byte_index
        if byte < 0x80:
            return value, start + byte_index + 1
    return (MAX_PACKET_BYTES + 1, start + 3) if len(data) >= start + 3 else None


def parse_plain_publish(packet: bytes, header_length: int) -> tuple[str, bytes] | None:
    """Return the topic and payload of a PUBLISH with no flags or properties, or else None."""
    topic_start = header_length + 2
    topic_end = topic_start + int.from_bytes(packet[header_length:topic_start])
    topic, property_length = packet[topic_start:topic_end], packet[topic_end : topic_end + 1]
    if packet[0] == _PLAIN_PUBLISH_HEADER and property_length == b"\0" and topic.isascii():
        return topic.decode(), packet[topic_end + 1 :]
    return None


class BatchingClient(Client):
    """An MQTT 5 client whose `serve_connection` replaces `loop_forever` for one connection.

    A message that `parse_plain_publish` accepts goes to `on_plain_message`. paho handles every
    other packet.
    """

    def __init__(self, client_id: str, on_plain_message: Callable[[str, bytes], None]) -> None:
        super().__init__(
            CallbackAPIVersion.VERSION2, client_id, protocol=MQTTProtocolVersion.MQTTv5
        )
        self._on_plain_message = on_plain_message
        self._wakeup_socket: socket.socket | None = None
        self._loop_thread_id: int | None = None
        self.on_socket_register_write = lambda *_: self.wake_loop()

    def wake_loop(self) -> None:
        if self._wakeup_socket and threading.get_ident() != self._loop_thread_id:
            with suppress(OSError):  # the loop has ended, or has wake-ups pending
                self._wakeup_socket.send(b"\0", socket.MSG_DONTWAIT)

    def serve_connection(self, stop: threading.Event, jobs: Sequence[DeferredJob]) -> None:
        """Connect, and return once the connection is lost, or closed because `stop` is set.

        Call `wake_loop` after setting `stop`. Raises OSError if the connection cannot be opened.
        `jobs` run in order after each batch of input.
        """
        self._loop_thread_id = threading.get_ident()
        wakeup_reader, self._wakeup_socket = socket.socketpair()
        with wakeup_reader, self._wakeup_socket:
            self.reconnect()
            is_disconnecting = False
            while self.socket():
                if stop.is_set() and not is_disconnecting:
                    is_disconnecting = True
                    self.disconnect()
                timeout_seconds = min([_KEEPALIVE_CHECK_SECONDS, *map(self._run_job, jobs)])
                self._write_output()
                if self.socket() and self._wait_for_input(wakeup_reader, timeout_seconds):
                    self._handle_input()
                self.loop_misc()

    def _run_job(self, job: DeferredJob) -> float:
        """Run `job`, and write its output before the next job can delay it."""
        try:
            return job()
        except Exception:  # an uncaught exception would end the network thread, and all traffic
            log.exception("Failed to handle a batch of messages")
            return 0
        finally:
            self._write_output()

    def _write_output(self) -> None:
        self.loop_write()
        self._packet_socket.flush()

    def _wait_for_input(self, wakeup_reader: socket.socket, timeout_seconds: float) -> bool:
        """Wait for any event, and return whether the connection has one."""
        connection, poller = self._packet_socket, select.poll()
        has_output = connection.unsent or self.want_write()
        poller.register(connection, select.POLLIN | (select.POLLOUT if has_output else 0))
        poller.register(wakeup_reader, select.POLLIN)
        events = dict(poller.poll(1000 * timeout_seconds))
        if events.pop(wakeup_reader.fileno(), None):
            wakeup_reader.recv(io.DEFAULT_BUFFER_SIZE)
        return bool(events) or connection.is_broken

    def _handle_input(self) -> None:
        connection = self._packet_socket
        for packet, header_length in connection.receive_packets():
            if message := parse_plain_publish(packet, header_length):
                self._on_plain_message(*message)
            else:
                connection.stage_packet(packet)
                self.loop_read()
                if not self.socket():
                    return
        if connection.is_broken:
            connection.stage_packet(b"")
            self.loop_read()

    def close_socket(self) -> None:
        """Close the connection that `serve_connection` left open by raising."""
        if connection := self.socket():
            connection.close()

    def _create_socket(self) -> PacketSocket:  # type: ignore[override]
        transport = cast("socket.socket", super()._create_socket())
        # Nagle's algorithm would delay each small message by about 40 ms.
        transport.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._packet_socket = PacketSocket(transport)
        return self._packet_socket
