"""The door's offline list on disk.

Deltas are merged into it, so that a removed person's data is gone. The site's signature does not
cover the result, so the file is authenticated with the door's sealing key.
"""

import hmac
import logging
from pathlib import Path

from broker.errors import WireError
from broker.messages import MsgpackModel
from broker.offline_list import OfflineEntry, OfflineList
from broker.topics import MessageType
from edge_agent.config import DoorConfig
from model_registry.files import open_atomic_writer

log = logging.getLogger(__name__)

_BOOT_ID_PATH = Path("/proc/sys/kernel/random/boot_id")


class _StoredList(MsgpackModel):
    """The field names are keys of the stored file."""

    boot: str
    asked_at: float
    signed: bytes | None = None
    """The list as the site signed it. Set only by 0.2.0, instead of the following fields."""

    parts: list[bytes] = []  # noqa: RUF012  (pydantic copies it)
    """The header and then each entry. Packing a large list in one call would hold the GIL."""

    mac: bytes = b""


def verify_list(config: DoorConfig, signed_bytes: bytes) -> OfflineList:
    """Raise `WireError` unless the site signed `signed_bytes` for the door of `config`."""
    body = config.codec.verify_signature(MessageType.OFFLINE_LIST, signed_bytes, config.site_key)
    return OfflineList.unpack(body)


class OfflineListFile:
    def __init__(self, config: DoorConfig, state_directory: Path) -> None:
        self._config = config
        self._path = state_directory / f"passes-{config.identity.id}"
        self._temporary_prefix = f".partial-{self._path.name}-"
        for path in state_directory.glob(f"{self._temporary_prefix}*"):
            _delete_file(path)

    def read(self) -> tuple[OfflineList, float]:
        """Return the list and when it was requested. Raise `WireError` if it is not usable."""
        stored = _StoredList.unpack(self._path.read_bytes())
        if stored.boot != _BOOT_ID_PATH.read_text():
            raise WireError("the offline list is from before a reboot")
        if stored.signed:
            return verify_list(self._config, stored.signed), stored.asked_at
        if not hmac.compare_digest(stored.mac, self._compute_mac(stored.parts, stored.asked_at)):
            raise WireError("the offline list is damaged, or from another door")
        header, *entries = stored.parts
        update = {"entries": list(map(OfflineEntry.unpack, entries))}
        return OfflineList.unpack(header).model_copy(update=update), stored.asked_at

    def write(self, offline_list: OfflineList, requested_at: float) -> None:
        """Replace the file atomically. On failure delete it, so that no older list remains."""
        header = offline_list.model_copy(update={"entries": []})
        parts = [header.pack(), *(entry.pack() for entry in offline_list.entries)]
        mac, boot_id = self._compute_mac(parts, requested_at), _BOOT_ID_PATH.read_text()
        stored = _StoredList(boot=boot_id, asked_at=requested_at, parts=parts, mac=mac)
        try:
            with open_atomic_writer(self._path, temporary_prefix=self._temporary_prefix) as file:
                file.write(stored.pack())
        except OSError as error:
            log.warning("The offline list will not survive a restart: %s", error.strerror)
            self.delete()

    def delete(self) -> None:
        _delete_file(self._path)

    def _compute_mac(self, parts: list[bytes], requested_at: float) -> bytes:
        content = b"".join([b"offline list %a\0" % requested_at, *parts])
        return hmac.digest(bytes.fromhex(self._config.identity.sealing_key), content, "sha256")


def _delete_file(path: Path) -> None:
    try:
        path.unlink(missing_ok=True)
    except OSError as error:
        log.error("Cannot delete the outdated %s: %s", path, error.strerror)
