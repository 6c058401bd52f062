"""Many simulated doors on one thread, each with its own certificate and MQTT connection."""

import selectors
import socket
import time
from abc import ABC, abstractmethod

import msgpack
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion

from broker.envelope import EnvelopeCodec


def connect_client(identity, port, on_message, topics, host=None):
    """Return a paho client of the broker at `host` or on loopback, subscribed to `topics`."""
    client = Client(CallbackAPIVersion.VERSION2, protocol=MQTTProtocolVersion.MQTTv5)
    client.tls_set_context(identity.create_client_context())
    client.on_message = on_message
    client.connect(host or "127.0.0.1", port, keepalive=600)
    client.socket().setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    client.subscribe([(topic, 0) for topic in topics])
    return client


class SimulatedList:
    """A door's offline list, as its `header` alone. It takes deltas only from desired states."""

    def __init__(self, header):
        self._header = header
        self._update_times = []

    def get_status_fields(self):
        header = self._header
        return {
            "revision": header["revision"],
            "expires": header["expires"],
            "list_version": header["version"],
            "list_etag": header["edition"],
            "has_exit_side": False,
        }

    def apply_desired_state(self, desired_state):
        """Return whether `desired_state` has a delta for this list."""
        if not (body := desired_state.get("list_delta")):
            return False
        delta = msgpack.unpackb(body)
        if self._header["version"] not in (delta["base_version"], delta["version"]):
            return False
        self._header = delta
        self._update_times.append((delta["last_revocation"], time.time()))
        return True

    def find_update_time(self, revocation):
        """Return the Unix time from which the list reflected `revocation`, or None."""
        return next((at for listed, at in self._update_times if listed >= revocation), None)


class SimulatedDoors(ABC):
    def __init__(self, site, door_ids, message_types):
        self.connections, self._selector = [], selectors.DefaultSelector()
        for door_id in door_ids:
            codec = EnvelopeCodec(site.settings.id, door_id, site.keys.derive_door_key(door_id))
            identity = site.authority.issue_client_identity(door_id)
            topics = map(codec.build_topic, message_types)
            broker = site.settings.broker
            client = connect_client(identity, broker.port, self.on_message, topics, broker.host)
            client.user_data_set(codec)
            self._selector.register(client.socket(), selectors.EVENT_READ, client)
            self.connections.append((client, codec))

    @abstractmethod
    def on_message(self, client, codec, message):
        """Handle the paho `message` received by the door of `client` and `codec`."""

    def send_message(self, client, codec, message_type, body):
        client.publish(codec.build_topic(message_type), codec.encrypt_payload(message_type, body))

    def poll_sockets(self, timeout):
        for key, _ in self._selector.select(timeout):
            tls_socket, client = key.fileobj, key.data
            client.loop_read()
            while tls_socket.pending() or client.want_write():
                if client.want_write():
                    client.loop_write()
                else:
                    client.loop_read()
