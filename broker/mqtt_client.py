"""The MQTT client that doors, matchers and integrations use.

Every message is QoS 0 on a clean session. A broker's acknowledgement does not prove delivery, and a
queued message would arrive too late, so doors retry until they get a response.
"""

import logging
import ssl
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode
from paho.mqtt.subscribeoptions import SubscribeOptions

from broker.envelope import MAX_PACKET_BYTES
from broker.errors import WireError
from broker.mqtt_loop import BatchingClient, DeferredJob

log = logging.getLogger(__name__)

_KEEPALIVE_SECONDS = 10
_FIRST_RETRY_SECONDS, _LATER_RETRY_SECONDS = 1, 2
_SUBSCRIBE_OPTIONS = SubscribeOptions(
    retainAsPublished=True, retainHandling=SubscribeOptions.RETAIN_DO_NOT_SEND
)


@dataclass(frozen=True)
class BrokerAddress:
    host: str
    port: int
    tls: ssl.SSLContext | None
    """None only for a broker that is not the site's."""

    login: tuple[str, str | None] | None = field(default=None, repr=False)

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


class MqttClient:
    """Reconnects and resubscribes automatically, and calls `on_message` on its network thread."""

    def __init__(
        self,
        address: BrokerAddress,
        client_id: str,
        topics: Sequence[str],
        on_message: Callable[[str, bytes], None],
        will: tuple[str, bytes] | None = None,
    ) -> None:
        self.session_count = 0
        """The number of successful connections."""

        self.ready = threading.Event()
        self.error_message = ""
        """Why the connection is down. Empty while it is up."""

        self.is_subscription_rejected = False
        """Whether the broker rejected the latest subscription."""

        self.deferred_jobs: Sequence[DeferredJob] = ()
        """They run on the network thread. Set this before `open`."""

        self._address = address
        self._topics = topics
        self._message_callback = on_message
        self._closing = threading.Event()
        self._thread: threading.Thread | None = None
        self._client = BatchingClient(client_id, self._deliver_message)
        if address.tls:
            self._client.tls_set_context(address.tls)
        if address.login:
            self._client.username_pw_set(*address.login)
        if will:
            self._client.will_set(*will, retain=True)
        self._client.on_connect = self._on_connect
        self._client.on_subscribe = self._on_subscribe
        self._client.on_disconnect = self._on_disconnect
        self._client.on_message = self._on_message

    def open(self) -> None:
        host, port = self._address.host, self._address.port
        # A broker with no limit of its own then drops a larger message, instead of sending it.
        properties = Properties(PacketTypes.CONNECT)  # type: ignore[no-untyped-call]
        properties.MaximumPacketSize = MAX_PACKET_BYTES
        self._client.connect_async(
            host, port, _KEEPALIVE_SECONDS, clean_start=True, properties=properties
        )
        self._closing.clear()
        self._thread = threading.Thread(target=self._maintain_connection, name="mqtt", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        self._client.wake_loop()
        if self._thread:
            self._thread.join()

    def wake_loop(self) -> None:
        """Make the network thread run `deferred_jobs`."""
        self._client.wake_loop()

    def publish(self, topic: str, payload: bytes, *, retain: bool = False) -> None:
        """Publish `payload` if connected, and otherwise drop it."""
        if self.ready.is_set():
            self._client.publish(topic, payload, retain=retain)

    def subscribe(self, topics: Sequence[str]) -> None:
        """Subscribe to `topics` until the current session ends."""
        self.is_subscription_rejected = False
        self._client.subscribe([(topic, _SUBSCRIBE_OPTIONS) for topic in topics])

    def unsubscribe(self, topics: Sequence[str]) -> None:
        self._client.unsubscribe(list(topics))

    def _maintain_connection(self) -> None:
        delay_seconds = 0
        while not self._closing.wait(delay_seconds):
            session_count = self.session_count
            try:
                self._client.serve_connection(self._closing, self.deferred_jobs)
            except OSError as error:
                self._record_error(str(error))
            except Exception as error:  # noqa: BLE001  (else the client would never reconnect)
                self._record_error(f"the session failed with {error!r}")
            self.ready.clear()
            self._client.close_socket()
            is_first_retry = not delay_seconds or self.session_count != session_count
            delay_seconds = _FIRST_RETRY_SECONDS if is_first_retry else _LATER_RETRY_SECONDS

    def _on_connect(
        self, _client: Client, _data: None, _flags: object, code: ReasonCode, _: object
    ) -> None:
        if code.is_failure:
            self._record_error(f"it refused the connection ({code})")
        else:
            self.subscribe(self._topics)

    def _on_subscribe(
        self, _client: Client, _data: None, _id: int, codes: list[ReasonCode], _: object
    ) -> None:
        if failures := [code for code in codes if code.is_failure]:
            self.is_subscription_rejected = True
            self._record_error(f"it refused a subscription ({failures[0]})")
        elif not self.ready.is_set():
            log.info("Connected to the broker at %s", self._address)
            self.error_message = ""
            self.session_count += 1
            self.ready.set()

    def _on_disconnect(
        self, _client: Client, _data: None, _flags: object, code: ReasonCode, _: object
    ) -> None:
        self.ready.clear()
        if code == "Session taken over":
            self._record_error("another device is connected with the same certificate")
        elif not self._closing.is_set():
            self._record_error(f"the connection was closed ({code})")

    def _record_error(self, error_message: str) -> None:
        if error_message != self.error_message:
            log.warning("No broker at %s: %s. Still trying.", self._address, error_message)
        self.error_message = error_message

    def _on_message(self, _client: Client, _data: None, message: MQTTMessage) -> None:
        with suppress(UnicodeDecodeError):  # no subscription has such a topic
            self._deliver_message(message.topic, bytes(message.payload), is_retained=message.retain)

    def _deliver_message(self, topic: str, payload: bytes, *, is_retained: bool = False) -> None:
        try:
            if is_retained:
                raise WireError("it is a retained message")
            self._message_callback(topic, payload)
        except WireError as error:
            log.warning("Ignored a message on %.100r: %s", topic, error)
        except Exception:  # an uncaught exception would end the network thread, and all traffic
            log.exception("Failed to handle a message")
