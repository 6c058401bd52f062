"""Encryption and signatures, so that the broker cannot read, forge or redirect a message.

Every payload is encrypted with a key that only one door and the centre have. The centre also signs
its messages, because a door knows its own sealing key and must not be able to grant access.
Both are bound to the topic, and therefore to the site, the door and the message type.
"""

import os

from cryptography.exceptions import InvalidSignature, InvalidTag
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from broker.errors import WireError
from broker.topics import MessageType, build_topic

MAX_PAYLOAD_BYTES = 64 * 1024
MAX_PACKET_BYTES = MAX_PAYLOAD_BYTES + 1024
"""Of an MQTT packet, which also has a header and a topic."""

_VERSION = b"\x01"
_HEADER_BYTES = len(_VERSION) + 12
_SIGNATURE_BYTES = 64


class EnvelopeCodec:
    """Encrypts and signs the messages between one door and the centre."""

    def __init__(self, site: str, door: str, sealing_key: bytes) -> None:
        self.site = site
        self.door = door
        self._cipher = AESGCM(sealing_key)

    def build_topic(self, message_type: MessageType) -> str:
        return build_topic(self.site, self.door, message_type)

    def encrypt_payload(self, message_type: MessageType, body: bytes) -> bytes:
        nonce = os.urandom(_HEADER_BYTES - len(_VERSION))
        return (
            _VERSION
            + nonce
            + self._cipher.encrypt(nonce, body, self.build_topic(message_type).encode())
        )

    def decrypt_payload(self, message_type: MessageType, payload: bytes) -> bytes:
        if len(payload) > MAX_PAYLOAD_BYTES:
            raise WireError(
                f"a {len(payload)}-byte payload is over the limit of {MAX_PAYLOAD_BYTES}"
            )
        if len(payload) < _HEADER_BYTES or not payload.startswith(_VERSION):
            raise WireError("not a Doorward message of a version that this release reads")
        nonce, ciphertext = payload[len(_VERSION) : _HEADER_BYTES], payload[_HEADER_BYTES:]
        try:
            return self._cipher.decrypt(nonce, ciphertext, self.build_topic(message_type).encode())
        except InvalidTag as error:
            raise WireError("damaged, or not sealed with this door's key") from error

    def sign_body(self, message_type: MessageType, body: bytes, key: Ed25519PrivateKey) -> bytes:
        return key.sign(self._build_signing_input(message_type, body)) + body

    def verify_signature(
        self, message_type: MessageType, signed: bytes, key: Ed25519PublicKey
    ) -> bytes:
        signature, body = signed[:_SIGNATURE_BYTES], signed[_SIGNATURE_BYTES:]
        try:
            key.verify(signature, self._build_signing_input(message_type, body))
        except InvalidSignature as error:
            raise WireError("not signed by the site for this door") from error
        return body

    def _build_signing_input(self, message_type: MessageType, body: bytes) -> bytes:
        return self.build_topic(message_type).encode() + b"\0" + body
