"""The bundle format: one zip file with everything that a door needs to turn frames into vectors.

Members are read by name into memory and never extracted, so no path in a bundle reaches the disk.
"""

import io
import math
import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ValidationError

from model_registry.errors import ModelError
from model_registry.manifest import FORMAT_VERSION, Manifest
from model_registry.zips import open_zip

MAX_BUNDLE_BYTES = 256 * 2**20
_MAX_MEMBERS = 64
_MAX_DOCUMENT_BYTES = 2**20
_MAX_DIRECTORY_BYTES = 2**20
_MAX_ARRAY_VALUES = MAX_BUNDLE_BYTES // 4
_MANIFEST = "manifest.json"
_PLAIN_NAME = re.compile(r"\w[\w.+-]*")
# numpy parses an array's header as Python source, so a corrupt one can raise any of these.
_ARRAY_ERRORS = (
    ValueError,
    TypeError,
    LookupError,
    OverflowError,
    SyntaxError,
    TokenError,
    RecursionError,
    MemoryError,
)

Document = TypeVar("Document", bound=BaseModel)


class _FormatHeader(BaseModel):
    format: int


def pack_bundle(manifest: Manifest, members: Mapping[str, bytes]) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in {_MANIFEST: manifest.model_dump_json().encode(), **members}.items():
            archive.writestr(zipfile.ZipInfo(name), content)
    return buffer.getvalue()


def pack_array(array: NDArray[np.generic]) -> bytes:
    np.save(buffer := io.BytesIO(), array, allow_pickle=False)
    return buffer.getvalue()


class Bundle:
    def __init__(self, source: Path | bytes, version: int | None = None) -> None:
        self.source = source
        self.version = version
        """The registry version. None if the bundle is not from the site's registry."""

        with self._open_archive() as archive:
            self._sizes = _validate_members(archive.infolist())
        if (format_version := self.read_document(_MANIFEST, _FormatHeader).format) > FORMAT_VERSION:
            raise ModelError(
                f"the bundle is in format {format_version},"
                f" and this Doorward reads format {FORMAT_VERSION}: upgrade it"
            )
        self.manifest = self.read_document(_MANIFEST, Manifest)

    def read_bytes(self) -> bytes:
        return self.source if isinstance(self.source, bytes) else self.source.read_bytes()

    def read_members(self) -> dict[str, bytes]:
        """Return the content of every member except the manifest."""
        return {name: self.read_member(name) for name in self._sizes if name != _MANIFEST}

    def read_document(self, member: str, schema: type[Document]) -> Document:
        if self._sizes.get(member, 0) > _MAX_DOCUMENT_BYTES:
            raise ModelError(f"the bundle's {member} is over {_MAX_DOCUMENT_BYTES:,} bytes")
        try:
            return schema.model_validate_json(self.read_member(member))
        except ValidationError as error:
            first_error = error.errors()[0]
            location = ".".join(map(str, (member, *first_error["loc"][:1])))
            raise ModelError(
                f"cannot read the bundle's {location}: {first_error['msg']}"
            ) from error

    def read_array(self, member: str) -> NDArray[np.float32]:
        content = self.read_member(member)
        try:
            if _count_declared_values(content) > _MAX_ARRAY_VALUES:
                raise ModelError(f"the bundle's {member} has over {_MAX_ARRAY_VALUES:,} values")
            return np.asarray(np.load(io.BytesIO(content), allow_pickle=False), np.float32)
        except _ARRAY_ERRORS as error:
            raise ModelError(f"the bundle's {member} is not a plain array") from error

    def read_member(self, member: str) -> bytes:
        if member not in self._sizes:
            raise ModelError(f"the bundle has no {member}")
        with self._open_archive() as archive, archive.open(member) as file:
            return file.read(self._sizes[member])

    @contextmanager
    def _open_archive(self) -> Iterator[zipfile.ZipFile]:
        source = io.BytesIO(self.source) if isinstance(self.source, bytes) else self.source
        try:
            with open_zip(source, _MAX_DIRECTORY_BYTES) as archive:
                yield archive
        except (
            OSError,
            EOFError,
            RuntimeError,
            ValueError,
            OverflowError,
            zipfile.BadZipFile,
            zlib.error,
        ) as error:
            cause = str(error) or "it is truncated"
            raise ModelError(f"cannot read the bundle: {cause:.300}") from error


def _count_declared_values(content: bytes) -> int:
    """Read the count from the header, because np.load allocates before it detects truncation."""
    if np.lib.format.read_magic(file := io.BytesIO(content)) != (1, 0):
        raise ValueError("the .npy version is not 1.0, which np.save uses for numeric arrays")
    shape, _, dtype = np.lib.format.read_array_header_1_0(file)
    if dtype.kind not in "fiu" or math.prod(shape) * dtype.itemsize != len(content) - file.tell():
        raise ValueError(f"dtype {dtype} and shape {shape} do not describe the content")
    return math.prod(shape)


def _validate_members(members: list[zipfile.ZipInfo]) -> dict[str, int]:
    if (
        len(members) > _MAX_MEMBERS
        or sum(member.file_size for member in members) > MAX_BUNDLE_BYTES
    ):
        raise ModelError(
            f"a bundle holds at most {_MAX_MEMBERS} files and {MAX_BUNDLE_BYTES // 2**20} MiB"
        )
    for member in members:
        if not _PLAIN_NAME.fullmatch(member.filename):
            raise ModelError(f"the bundle holds a path, not a plain name: {member.filename[:80]!r}")
    return {member.filename: member.file_size for member in members}
