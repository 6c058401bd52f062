"""An encrypted file that can be rewritten on a full disk."""

import os
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Generic, TypeVar

from pydantic import BaseModel, ValidationError

from cloud_matcher.errors import CentreError
from cloud_matcher.keys import KeyLabel, SiteKeys
from model_registry.files import fsync_path, lock_file

Content = TypeVar("Content", bound=BaseModel)
Decoded = TypeVar("Decoded")

_LENGTH_BYTES = 4
_MIN_FILE_BYTES = 256 * 2**10


class ReservedFile(Generic[Content]):
    """Holds one `content_type`, whose defaults are the content of a missing file.

    An atomic rename needs free space. This overwrites two padded copies in turn instead, so that
    one is whole at every moment, and a reader needs no lock.
    """

    def __init__(
        self, path: Path, keys: SiteKeys, content_type: type[Content], *, is_polled: bool = False
    ) -> None:
        """If `is_polled`, the last content stays in memory, and is decrypted only once."""
        self._copies = (path, path.with_suffix(".copy"))
        self._keys = keys
        self._label = KeyLabel.OVERRIDE_FILE.format(name=path.name)
        self._content_type = content_type
        # Keyed by content, since a modification time is too coarse, and is cached on a share.
        self._decode = lru_cache(1)(self._parse) if is_polled else self._parse

    def lock(self) -> AbstractContextManager[None]:
        """Exclude other writers during the block."""
        return lock_file(self._copies[0].with_suffix(".lock"))

    def read(self) -> Content:
        return self._read_record(self._decode) or self._content_type()

    def update_json(self, content: str) -> None:
        """Write `content`, a `content_type` as JSON, unless it is stored already."""
        with self.lock():
            if (plaintext := content.encode()) != self._read_record(self._decrypt):
                self._write_record(plaintext)

    def write(self, content: Content) -> None:
        """Replace the content, leaving none of the old. The caller must hold `lock`."""
        self._write_record(content.model_dump_json().encode())

    def _read_record(self, decode: Callable[[bytes], Decoded]) -> Decoded | None:
        # The first copy is tried again in case a writer has moved on to the second.
        for path in (*self._copies, self._copies[0]):
            with suppress(OSError, CentreError, ValidationError), path.open("rb") as file:
                length = int.from_bytes(file.read(_LENGTH_BYTES))
                return decode(file.read(min(length, os.fstat(file.fileno()).st_size)))
        return None

    def _write_record(self, plaintext: bytes) -> None:
        encrypted = self._keys.encrypt(plaintext, self._label)
        record = len(encrypted).to_bytes(_LENGTH_BYTES) + encrypted
        for path in self._copies:
            with os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+b") as file:
                size = os.fstat(file.fileno()).st_size
                if size < len(record):
                    size = max(2 * len(record), _MIN_FILE_BYTES)
                    os.posix_fallocate(file.fileno(), 0, size)
                    fsync_path(path.parent)
                file.write(record.ljust(size, b"\0"))
                file.flush()
                os.fdatasync(file.fileno())

    def _decrypt(self, encrypted: bytes) -> bytes:
        return self._keys.decrypt(encrypted, self._label)

    def _parse(self, encrypted: bytes) -> Content:
        return self._content_type.model_validate_json(self._decrypt(encrypted))
