"""An immutable mapping that is identified by its content, and knows its recent changes."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Generic, NamedTuple, Self, TypeVar

import msgpack

DIGEST_BYTES = 16
MAX_HISTORY_KEYS = 10_000

Value = TypeVar("Value")


class _Change(NamedTuple):
    base_digest: bytes
    keys: tuple[str, ...]


def compute_content_digest(content: object) -> bytes:
    """Hash `content`, which MessagePack must serialise identically in every process."""
    return hashlib.blake2b(msgpack.packb(content), digest_size=DIGEST_BYTES).digest()


@dataclass(frozen=True)
class VersionedMap(Generic[Value]):
    """`digest` is the XOR of the items' digests.

    It does not depend on the order of changes, so processes agree on it without coordination, and
    no restart, restore or rollback can give two different contents the same version.
    """

    get_content: Callable[[Value], object]
    """Returns the part of a value that `digest` covers."""

    items: Mapping[str, Value] = field(default_factory=dict)
    digest: bytes = bytes(DIGEST_BYTES)
    history: tuple[_Change, ...] = ()
    """Newest first, with at most `MAX_HISTORY_KEYS` keys in all."""

    def apply_changes(self, changes: Mapping[str, Value | None]) -> Self:
        """Return a copy with `changes`, in which None deletes a key."""
        items, digest, changed_keys = dict(self.items), int.from_bytes(self.digest), []
        for key, new in changes.items():
            old = items.get(key)
            if new is None:
                items.pop(key, None)
            else:
                items[key] = new
            if old != new and (difference := self._hash_item(key, old) ^ self._hash_item(key, new)):
                digest ^= difference
                changed_keys.append(key)
        if not changed_keys:
            return replace(self, items=items)
        history, key_count = [], 0
        for change in (_Change(self.digest, tuple(changed_keys)), *self.history):
            if (key_count := key_count + len(change.keys)) > MAX_HISTORY_KEYS:
                break
            history.append(change)
        return replace(
            self, items=items, digest=digest.to_bytes(DIGEST_BYTES), history=tuple(history)
        )

    def find_changed_keys(self, base_digest: bytes, max_count: int) -> set[str] | None:
        """Return the keys changed since `base_digest`. None if unknown, or above `max_count`."""
        keys: set[str] = set()
        if base_digest == self.digest:
            return keys
        for change in self.history:
            if len(change.keys) > max_count:
                break
            keys.update(change.keys)
            if len(keys) > max_count:
                break
            if change.base_digest == base_digest:
                return keys
        return None

    def _hash_item(self, key: str, value: Value | None) -> int:
        if value is None:
            return 0
        return int.from_bytes(compute_content_digest([key, self.get_content(value)]))
