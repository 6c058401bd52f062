"""Downloading the published model files, pinned by SHA-256."""

import hashlib
import logging
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

from model_registry.errors import ModelError
from model_registry.files import write_atomically

log = logging.getLogger(__name__)

_MAX_DOWNLOAD_BYTES = 64 * 2**20
_TIMEOUT_SECONDS = 5


@dataclass(frozen=True)
class ModelSource:
    base_url: str
    file_name: str
    sha256: str
    licence: str
    makers: str


_MINIFASNET = (
    "https://raw.githubusercontent.com/yakhyo/face-anti-spoofing"
    "/c175efef505bc275f7835cc9aa2aecab305ac184/weights"
)
MODEL_SOURCES = {
    "yunet": ModelSource(
        "https://huggingface.co/opencv/face_detection_yunet/resolve/main",
        "face_detection_yunet_2023mar_int8bq.onnx",
        "49f000ec501fef24739071fc7e68267d32209045b6822c0c72dce1da25726f10",
        "MIT",
        "Shiqi Yu and others, in the OpenCV Zoo",
    ),
    "sface": ModelSource(
        "https://huggingface.co/opencv/face_recognition_sface/resolve/main",
        "face_recognition_sface_2021dec_int8bq.onnx",
        "fb143eea07838aa532d1c95df5f69899974ea0140e1fba05e94204be13ed74ee",
        "Apache-2.0",
        "Yaoyao Zhong and others, in the OpenCV Zoo",
    ),
    "minifasnet-v2": ModelSource(
        _MINIFASNET,
        "MiniFASNetV2.onnx",
        "4eed38f0bde33c9b805942a5f25e42ce1161e2bda545254be622be957727794e",
        "Apache-2.0",
        "Minivision",
    ),
    "minifasnet-v1se": ModelSource(
        _MINIFASNET,
        "MiniFASNetV1SE.onnx",
        "d819a69bac6b9ade2a0f4d9b60b618e1260f7bf3ba1fddff6c5d82131cb1083f",
        "Apache-2.0",
        "Minivision",
    ),
}


@dataclass(frozen=True)
class ModelFiles:
    """Reads only from `directory` if it is set, and otherwise downloads into `cache`."""

    cache: Path
    directory: Path | None = None

    def has_model(self, source: ModelSource) -> bool:
        """Return whether `source` can be read without a download."""
        return self._get_path(source).is_file()

    def read_model(self, source: ModelSource) -> bytes:
        path = self._get_path(source)
        if path.is_file():
            return _verify_checksum(path.read_bytes(), source, str(path))
        url = f"{source.base_url}/{source.file_name}"
        if self.directory:
            raise ModelError(f"{path} is missing. It is published at {url}")
        log.info("Downloading %s", url)
        try:
            with urlopen(url, timeout=_TIMEOUT_SECONDS) as response:  # noqa: S310
                content = _verify_checksum(response.read(_MAX_DOWNLOAD_BYTES), source, url)
        except (OSError, HTTPException) as error:
            raise ModelError(
                f"cannot download {url} ({error}). Fetch the models elsewhere and pass --models DIR"
            ) from error
        write_atomically(path, content)
        return content

    def _get_path(self, source: ModelSource) -> Path:
        return (self.directory or self.cache) / source.file_name


def _verify_checksum(content: bytes, source: ModelSource, origin: str) -> bytes:
    if hashlib.sha256(content).hexdigest() != source.sha256:
        raise ModelError(
            f"{origin} is not the published model: its SHA-256 should be {source.sha256}"
        )
    return content
