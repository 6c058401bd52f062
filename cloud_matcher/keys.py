"""The site's secret keys, which are never stored in the database, and their labels."""

# ruff: noqa: S105  (labels such as "token" are not secrets)

import hashlib
import hmac
import os
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from cloud_matcher.errors import CentreError

_NONCE_BYTES = 12


class KeyLabel(StrEnum):
    """Domain separation strings, some with fields for `format`.

    They are key material: a changed character makes stored data unreadable or unverifiable.
    """

    # HKDF info
    DOOR_KEY = "door {door_id}"
    CARD_KEY = "cards"
    WEBHOOK_KEY = "webhook"
    STORAGE_KEY = "storage"
    HASHING_KEY = "hashing"
    NONCE_KEY = "nonces"

    # Associated data of `SiteKeys.encrypt`
    BUNDLE = "bundle {version}"
    CLASSIFIER = "classifier {fingerprint}"
    COPY_MANIFEST = "copy manifest"
    COPY_PART = "copy part {name}"
    CROP = "crop of photo {photo_id} of person {person_id}"
    DECISION_DETAILS = "grounds"
    ENROLMENT_CAPTURE = "photo for enrolment {session_id}"
    JOURNAL = "journal"
    MATCHER_SETTINGS = "settings for matchers"
    # Bound to the door, so that a door can report only the cardholders on its own offline list.
    OFFLINE_CARDHOLDER = "pass at door {door_id}"
    OVERRIDE_FILE = "override file {name}"
    PANEL_NUMBER = "panel number of person {person_id}"
    REGISTRY_ENTRY = "entry {version}"
    SNAPSHOT = "snapshot of event {event_id} at door {door_id}"
    TEMPLATE = "{feature_space} of photo {photo_id} of person {person_id}"

    # Prefixes of `SiteKeys.compute_digest`
    API_TOKEN = "token"
    AUDIT_ENTRY = "audit"
    COPY_PART_NAME = "copy part name"
    CHECKPOINT = "checkpoint"
    CSRF_TOKEN = "csrf"
    GRAFANA_PASSWORD = "grafana"
    IMPORTED_PANEL_NUMBER = "panel number"
    IMPORTED_PHOTO = "photo"
    INVITATION = "invitation"
    PASSWORD = "password of {operator_id}"
    PIN = "PIN of {person_id}"
    SESSION = "session"
    SIGN_IN_NAME = "sign-in name"
    TOMBSTONE_NAME = "leaver's name"
    TOMBSTONE_NAME_ONLY = "leaver's name alone"
    TOMBSTONE_STAFF_ID = "leaver's staff id"

    # Signed text
    AUDIT_HEAD = "audit head of {site_id}: {sequence_number} {mac}"


@dataclass(frozen=True)
class SiteKeys:
    site_id: str
    signing_key: Ed25519PrivateKey
    secret: bytes = field(repr=False)

    def derive_door_key(self, door_id: str) -> bytes:
        """Derive the key that encrypts the messages of the door `door_id`."""
        return self._derive_key(KeyLabel.DOOR_KEY.format(door_id=door_id))

    @cached_property
    def card_key(self) -> bytes:
        """The key of card digests, which doors with an offline list also hold."""
        return self._derive_key(KeyLabel.CARD_KEY)

    @property
    def webhook_key(self) -> bytes:
        return self._derive_key(KeyLabel.WEBHOOK_KEY)

    def compute_digest(self, label: str, content: bytes) -> bytes:
        """Return an HMAC of `content`, which the database alone cannot forge or brute-force."""
        return hmac.digest(self._hashing_key, label.encode() + b"\0" + content, "sha256")

    def encrypt(self, plaintext: bytes, label: str) -> bytes:
        """Encrypt `plaintext`, bound to `label` so that it cannot be moved to another row."""
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + self._storage_cipher.encrypt(nonce, plaintext, label.encode())

    def encrypt_deterministically(self, plaintext: bytes, label: str) -> bytes:
        """Like `encrypt`, with a synthetic nonce, so that equal inputs give equal results."""
        content = label.encode() + b"\0" + plaintext
        nonce = hashlib.blake2b(content, key=self._nonce_key, digest_size=_NONCE_BYTES).digest()
        return nonce + self._storage_cipher.encrypt(nonce, plaintext, label.encode())

    def decrypt(self, encrypted: bytes, label: str) -> bytes:
        """Decrypt `encrypted`. Raises CentreError if it fails authentication under `label`."""
        nonce, ciphertext = encrypted[:_NONCE_BYTES], encrypted[_NONCE_BYTES:]
        try:
            return self._storage_cipher.decrypt(nonce, ciphertext, label.encode())
        except (InvalidTag, ValueError) as error:
            raise CentreError(f"the stored {label} is damaged, or from another site") from error

    @cached_property
    def _storage_cipher(self) -> AESGCM:
        return AESGCM(self._derive_key(KeyLabel.STORAGE_KEY))

    @cached_property
    def _hashing_key(self) -> bytes:
        return self._derive_key(KeyLabel.HASHING_KEY)

    @cached_property
    def _nonce_key(self) -> bytes:
        return self._derive_key(KeyLabel.NONCE_KEY)

    def _derive_key(self, label: str) -> bytes:
        return HKDF(SHA256(), length=32, salt=None, info=label.encode()).derive(self.secret)
