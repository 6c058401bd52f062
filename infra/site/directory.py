"""An existing site on disk."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, cast

import tomli_w
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from cloud_matcher.db.connection import Database
from cloud_matcher.db.recovery import get_postmaster_id
from cloud_matcher.db.unfinished_restore import discard_undo_script
from cloud_matcher.errors import DatabaseError
from cloud_matcher.keys import SiteKeys
from infra import toml_files
from infra.errors import SiteError
from infra.servers.ports import is_listening
from infra.site.settings import SiteSettings
from model_registry.files import write_atomically
from model_registry.registry import Registry

# Imported on first use: it is slow to import, and most commands do not need it.
if TYPE_CHECKING:
    from infra.site.ca import CertificateAuthority

SETTINGS_FILE, CHECKSUMS_FILE = "site.toml", "SHA256SUMS"
CA_KEY_FILE, SECRET_FILE, DATABASE_PASSWORD_FILE = "authority.pem", "secret", "database-password"
DECISION_KEY_FILE = "decisions.pem"
STAGING_DIRECTORY, STAGED_NAMES_FILE = ".unfinished", ".unfinished-names"


class Site:
    def __init__(self, directory: Path, settings: SiteSettings | None = None) -> None:
        self.directory = directory.absolute()
        if is_site_unfinished(directory):
            raise SiteError(
                f"`doorward init` or `doorward restore` has not finished in {directory};"
                " if it was interrupted, run it again"
            )
        if not (directory / SETTINGS_FILE).exists() and not (directory / "keys").exists():
            raise SiteError(
                f"there is no site in {directory}: run `doorward init`, or pass --site DIR"
            )
        if directory.stat().st_uid != os.geteuid():
            # This includes root, whose new files the owner would be unable to open.
            raise SiteError(f"{directory} belongs to {directory.owner()}; run this as that user")
        self.settings = settings or toml_files.load_settings(
            directory / SETTINGS_FILE, SiteSettings
        )

    @cached_property
    def authority(self) -> "CertificateAuthority":
        from infra.site.ca import CertificateAuthority  # noqa: PLC0415

        return CertificateAuthority.from_pem(self._read_key_file(CA_KEY_FILE))

    @cached_property
    def keys(self) -> SiteKeys:
        signing = cast(
            "Ed25519PrivateKey", load_pem_private_key(self._read_key_file(DECISION_KEY_FILE), None)
        )
        return SiteKeys(self.settings.id, signing, self._read_key_file(SECRET_FILE))

    @cached_property
    def registry(self) -> Registry:
        return Registry(self.directory / "registry", self.directory / "keys" / "registry")

    @property
    def journal_path(self) -> Path:
        return self.directory / self.settings.journal

    @property
    def has_external_journal(self) -> bool:
        """Whether the journal is outside the site directory."""
        return not Path(os.path.normpath(self.journal_path)).is_relative_to(self.directory)

    @property
    def database_password(self) -> str:
        return self._read_key_file(DATABASE_PASSWORD_FILE).decode()

    @property
    def database_url(self) -> str:
        database_settings = self.settings.database
        return (
            database_settings.url
            or f"postgresql://doorward:{self.database_password}@127.0.0.1:{database_settings.port}/postgres"
        )

    def validate_keys(self) -> None:
        """Load every key, which raises SiteError if its checksum differs."""
        _ = self.keys, self.authority, self.database_password

    @contextmanager
    def open_database(self) -> Iterator[Database]:
        """Connect to the site's database, and close the pool on exit."""
        try:
            database = Database(self.database_url)
        except DatabaseError as error:
            if self.settings.database.url:
                raise
            raise DatabaseError(f"{self._describe_outage()} ({error})") from error
        with closing(database):
            if not self.settings.database.url:
                self._validate_server_identity(database)
            elif self.directory.name != STAGING_DIRECTORY:
                discard_undo_script(database)  # in case its restore was killed at the very end
            yield database

    def _describe_outage(self) -> str:
        api = self.settings.api
        if is_listening(self.settings.listen_address if api.remote else "127.0.0.1", api.port):
            return (
                "the centre runs, but its Postgres is unavailable; see logs/postgres.log. Until"
                " it is back, only `lockdown` and `people suspend` work"
            )
        return "the centre is not running: start `doorward centre`"

    def _validate_server_identity(self, database: Database) -> None:
        """Raise SiteError unless `database` is served from this site's data directory.

        A site restored from this one has the same port and password.
        """
        pid_file = self.directory / "postgres" / "data" / "postmaster.pid"
        if not pid_file.exists() or pid_file.read_text() != get_postmaster_id(database):
            raise SiteError(
                f"another copy of this site is running, not the one in {self.directory}"
            )

    def _read_key_file(self, name: str) -> bytes:
        """Return the content of keys/`name`. Raises SiteError if its checksum differs."""
        path = self.directory / "keys" / name
        content = path.read_bytes()
        if format_checksum_line(name, content) not in path.with_name(CHECKSUMS_FILE).read_text():
            raise SiteError(f"{path} has changed since the site was made; restore it from a backup")
        return content


def is_site_unfinished(directory: Path) -> bool:
    return (directory / STAGING_DIRECTORY).exists() or (directory / STAGED_NAMES_FILE).exists()


def write_settings(directory: Path, settings: SiteSettings) -> None:
    write_atomically(directory / SETTINGS_FILE, format_settings(settings))


def format_settings(settings: SiteSettings) -> bytes:
    return tomli_w.dumps(settings.model_dump(exclude_none=True)).encode()


def format_checksum_line(name: str, content: bytes) -> str:
    return f"{hashlib.sha256(content).hexdigest()}  {name}\n"
