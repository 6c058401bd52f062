"""Settings and bundles that the centre replicates to Postgres, for matchers on other machines."""

from pathlib import Path
from typing import NamedTuple, cast

from pydantic import BaseModel

from cloud_matcher.db.connection import Executor
from cloud_matcher.errors import CentreError, DatabaseError
from cloud_matcher.keys import KeyLabel, SiteKeys
from model_registry.bundle import Bundle
from model_registry.registry import Registry, RegistryEntry


class MatcherSettings(BaseModel, frozen=True):
    time_zone: str
    stranger_rate: float
    outage_minutes: int
    offline_hours: int = 72
    """The default is for settings that 0.2.0 stored, until a centre starts."""


class _BundleCopy(NamedTuple):
    encrypted_entry: bytes
    encrypted_bundle: bytes


class ReplicatedConfig:
    """Encrypts what it writes to the database, and decrypts what it reads."""

    def __init__(self, executor: Executor, keys: SiteKeys) -> None:
        self._executor = executor
        self._keys = keys

    def load_matcher_settings(self) -> MatcherSettings:
        if not (encrypted := self._executor.fetch_scalar("load_matcher_settings")):
            raise CentreError("this site's centre has not run on this release yet; start it first")
        return MatcherSettings.model_validate_json(
            self._keys.decrypt(encrypted, KeyLabel.MATCHER_SETTINGS)
        )

    def save_matcher_settings(self, settings: MatcherSettings) -> None:
        encrypted = self._keys.encrypt(
            settings.model_dump_json().encode(), KeyLabel.MATCHER_SETTINGS
        )
        self._executor.execute("save_matcher_settings", encrypted)

    def load_bundle_copy(self, version: int) -> tuple[RegistryEntry, Bundle]:
        if not (row := self._executor.fetch_one(_BundleCopy, "load_bundle_copy", version)):
            raise DatabaseError(f"no centre has copied version {version} to the database yet")
        entry_label, bundle_label = _format_labels(version)
        return (
            RegistryEntry.model_validate_json(self._keys.decrypt(row.encrypted_entry, entry_label)),
            Bundle(self._keys.decrypt(row.encrypted_bundle, bundle_label), version),
        )

    def replicate_bundle(self, registry: Registry, version: int) -> tuple[RegistryEntry, Bundle]:
        """Return `version` from `registry`, after copying it to the database if it is absent."""
        entry, bundle = registry.get_entry(version), registry.load_bundle(version)
        if not _has_bundle_copy(self._executor, version):
            entry_label, bundle_label = _format_labels(version)
            self._executor.execute(
                "replicate_bundle",
                version=version,
                entry=self._keys.encrypt(entry.model_dump_json().encode(), entry_label),
                bundle=self._keys.encrypt(cast("Path", bundle.source).read_bytes(), bundle_label),
            )
        return entry, bundle


def _format_labels(version: int) -> tuple[str, str]:
    return KeyLabel.REGISTRY_ENTRY.format(version=version), KeyLabel.BUNDLE.format(version=version)


def _has_bundle_copy(executor: Executor, version: int) -> bool:
    return bool(executor.fetch_scalar("has_bundle_copy", version))
