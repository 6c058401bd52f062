"""The messages between a pool and its workers.

They are MessagePack, and a function's annotations restore the types. So unlike a pickle, a reply
from a worker that a malicious photo has compromised cannot run code in the centre.
"""

import dataclasses
import io
from pathlib import Path
from typing import Any

import msgpack
import numpy as np
from pydantic import BaseModel, ConfigDict

from cloud_matcher.errors import CentreError, PhotoError
from model_registry.bundle import pack_array
from model_registry.errors import ModelError

VALIDATION_CONFIG = ConfigDict(arbitrary_types_allowed=True, hide_input_in_errors=True)
"""A validation error is logged, so it must not quote a photo or a template."""

FORWARDED_ERRORS = (PhotoError, CentreError, ModelError)
"""Raised again in the caller as the first type that matches. Any other is a `WorkerError`."""


def encode_message(message: object) -> bytes:
    return bytes(msgpack.packb(message, default=_encode_object, unicode_errors="surrogateescape"))


def decode_message(content: bytes) -> Any:
    return msgpack.unpackb(content, ext_hook=_decode_array, unicode_errors="surrogateescape")


def _encode_object(value: object) -> object:
    if isinstance(value, np.ndarray):
        return msgpack.ExtType(0, pack_array(value))
    if isinstance(value, Path):
        return str(value)
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json")
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    raise TypeError(f"a worker message cannot contain a {type(value).__name__}")


def _decode_array(_code: int, content: bytes) -> Any:
    return np.load(io.BytesIO(content), allow_pickle=False)
