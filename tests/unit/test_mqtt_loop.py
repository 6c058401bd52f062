"""MQTT packet framing and output buffering, on a socket pair."""

import random
import socket
from contextlib import suppress

import pytest

from broker.envelope import MAX_PAYLOAD_BYTES
from broker.mqtt_loop import PacketSocket, parse_plain_publish
from tests.harness.mqtt_packets import build_publish

PING_RESPONSE = b"\xd0\x00"


@pytest.fixture
def socket_pair():
    transport, peer = socket.socketpair()
    with transport, peer:
        transport.setblocking(False)
        yield PacketSocket(transport), peer


@pytest.mark.parametrize("seed", range(5))
def test_packets_are_framed_however_the_stream_is_split(socket_pair, seed):
    (connection, peer), rng = socket_pair, random.Random(seed)  # noqa: S311
    # Around each size at which the length field gains a byte.
    payloads = [rng.randbytes(size) for size in (0, 121, 122, 16_377, 16_378, MAX_PAYLOAD_BYTES)]
    rng.shuffle(payloads)
    stream = b"".join(build_publish(b"a/b", payload) + PING_RESPONSE for payload in payloads)
    messages = []
    while stream:
        chunk_length = rng.choice([1, 1, 2, 3, 100, 4000])
        peer.sendall(stream[:chunk_length])
        stream = stream[chunk_length:]
        messages += [parse_plain_publish(*packet) for packet in connection.receive_packets()]
    assert messages == [item for payload in payloads for item in (("a/b", payload), None)]


@pytest.mark.parametrize(
    "packet",
    [
        pytest.param(build_publish(b"a", b"x", first_byte=0x31), id="retained"),
        pytest.param(build_publish(b"a", b"x", first_byte=0x32), id="qos_1"),
        pytest.param(build_publish(b"a", b"x", properties=b"\x01\x01"), id="property"),
        pytest.param(build_publish(b"\xff", b"x"), id="invalid_topic"),
        pytest.param(b"\x30\x03\x00\x09a", id="truncated_topic"),
        pytest.param(b"\x30\x00", id="empty"),
    ],
)
def test_other_publish_is_left_to_paho(packet):
    assert parse_plain_publish(packet, 2) is None


def test_last_packet_is_returned_with_end_of_stream(socket_pair):
    connection, peer = socket_pair
    peer.sendall(PING_RESPONSE)
    peer.close()
    assert connection.receive_packets() == [(PING_RESPONSE, 2)]
    assert connection.is_broken


def test_output_is_bounded_and_ordered_while_peer_stalls(socket_pair):
    (connection, peer), rng = socket_pair, random.Random(0)  # noqa: S311
    expected, received = bytearray(), bytearray()
    with suppress(BlockingIOError):
        for _ in range(10_000):
            connection.send(packet := rng.randbytes(1000))
            expected += packet
            connection.flush()
    assert 0 < len(connection.unsent) < 20_000
    while len(received) < len(expected):
        received += peer.recv(65_536)
        connection.flush()
    assert received == expected


def test_failed_write_breaks_connection(socket_pair):
    connection, peer = socket_pair
    peer.close()
    connection.send(PING_RESPONSE)
    connection.flush()
    assert connection.is_broken
