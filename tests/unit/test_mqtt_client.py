"""The MQTT client's sessions, against a scripted broker on the loopback interface."""

import queue
import socket
from contextlib import closing, contextmanager
from types import SimpleNamespace

import pytest
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from broker import mqtt_client
from broker.envelope import MAX_PACKET_BYTES
from broker.mqtt_client import BrokerAddress, MqttClient
from tests.harness.mqtt_packets import build_publish
from tests.harness.waiting import wait_until

TIMEOUT_SECONDS = 60
CONNACK = b"\x20\x03\x00\x00\x00"


def read_body(stream):
    """Return the body of the next packet, which must be under 128 bytes."""
    return stream.read(stream.read(2)[1])


@pytest.fixture
def broker(monkeypatch):
    # So that no keepalive timeout ends a connection which the client should have closed.
    monkeypatch.setattr(mqtt_client, "_KEEPALIVE_SECONDS", 600)
    monkeypatch.setattr(mqtt_client, "_FIRST_RETRY_SECONDS", 0.01)
    messages = queue.SimpleQueue()

    @contextmanager
    def accept_session():
        connection, _ = server.accept()
        connection.settimeout(TIMEOUT_SECONDS)
        with connection, connection.makefile("rb") as stream:
            connect_body = read_body(stream)
            connection.sendall(CONNACK)
            connection.sendall(b"\x90\x04" + read_body(stream)[:2] + b"\x00\x00")
            wait_until(client.ready.is_set)
            yield SimpleNamespace(send=connection.sendall, stream=stream, connect_body=connect_body)

    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(TIMEOUT_SECONDS)
        address = BrokerAddress(*server.getsockname(), tls=None)
        client = MqttClient(address, "test", ["a"], lambda _, payload: messages.put(payload))
        client.open()
        with closing(client):
            yield SimpleNamespace(
                client=client,
                accept_session=accept_session,
                get_message=lambda: messages.get(timeout=TIMEOUT_SECONDS),
            )


@pytest.mark.parametrize(
    "packet",
    [
        pytest.param(b"\x30\xff\xff\xff\xff\xff", id="length_of_five_bytes"),
        pytest.param(b"\x30\xff\xff\xff\x7f", id="oversized"),
        pytest.param(b"\x90\x04\x00\x01\x00\x7f", id="unknown_reason_code"),
        pytest.param(b"\x30\x03\x00\x09a", id="truncated_topic"),
    ],
)
def test_invalid_packet_closes_connection_and_client_reconnects(broker, packet):
    with broker.accept_session() as session:
        session.send(packet)
        assert session.stream.read() == b""
        wait_until(lambda: not broker.client.ready.is_set())
    with broker.accept_session() as session:
        session.send(build_publish(b"a", b"next"))
        assert broker.get_message() == b"next"


def test_client_announces_its_maximum_packet_size(broker):
    with broker.accept_session() as session:
        properties, _ = Properties(PacketTypes.CONNECT).unpack(session.connect_body[10:])
    assert properties.MaximumPacketSize == MAX_PACKET_BYTES


def test_retained_message_is_ignored_and_qos_1_is_acknowledged(broker):
    with broker.accept_session() as session:
        session.send(build_publish(b"a", b"retained", first_byte=0x31))
        session.send(b"\x32\x07\x00\x01a\x00\x07\x00x")
        assert broker.get_message() == b"x"
        assert session.stream.read(4) == b"\x40\x02\x00\x07"
