"""Replaces a bundle whose basis was fitted on a deleted photo, or on too few of today's people."""

import logging
import threading
from datetime import timedelta

from cloud_matcher.audit_actions import AuditAction
from cloud_matcher.db import models
from cloud_matcher.db.models import RetiredBundle
from cloud_matcher.errors import DatabaseError, WorkerError
from cloud_matcher.services.context import ModelContext
from cloud_matcher.training.builder import has_basis, needs_basis
from cloud_matcher.training.model_card import build_pipeline
from cloud_matcher.training.registration import BundleRegistrar
from model_registry.errors import ModelError
from model_registry.registry import RegistryEntry

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.5
_RETRY_SECONDS = 10
# A door that cannot install the replacement must not keep an erased face at the centre.
_MAX_GRACE_PERIOD = timedelta(minutes=10)


class BundleRefitJob:
    """A replacement has the same code and nearly the same training set, so it has no canary."""

    def __init__(self, context: ModelContext, registrar: BundleRegistrar) -> None:
        self._context = context
        self._registrar = registrar

    def run(self, stop: threading.Event) -> None:
        delay = _POLL_SECONDS
        while not stop.wait(delay):
            try:
                delay = self.run_once()
            except DatabaseError:
                delay = _POLL_SECONDS

    def run_once(self) -> float:
        """Refit or delete each version that needs it, and return the seconds until the next run."""
        delay, registry = _POLL_SECONDS, self._context.registry
        retired = models.list_retired_bundles(self._context.database)
        for version in registry.list_versions():
            try:
                if version in retired:
                    self._delete_if_unused(registry.get_entry(version), retired[version])
                else:
                    self._retire_if_invalid(registry.get_entry(version))
            except (ModelError, OSError, WorkerError) as error:
                if version in registry.list_versions():  # otherwise it was pruned concurrently
                    log.error("Cannot keep version %d up to date: %s", version, error)
                    delay = _RETRY_SECONDS
        return delay

    def _retire_if_invalid(self, entry: RegistryEntry) -> None:
        if not has_basis(entry.manifest):
            return
        database = self._context.database
        is_desired = entry.version in models.list_desired_versions(database)
        if models.has_deleted_photos(database, entry):
            should_replace = is_desired or entry.version == models.get_site_model(database).previous
            self._retire(entry, "a face in its basis was deleted", should_replace=should_replace)
        elif is_desired and self._is_basis_too_small(entry):
            self._retire(entry, "the site has outgrown its basis", should_replace=True)

    def _is_basis_too_small(self, entry: RegistryEntry) -> bool:
        feature_space = entry.manifest.feature_space
        person_count = models.count_people_with_templates(self._context.database, feature_space)
        pipeline = build_pipeline(entry.manifest, entry.calibration)
        return needs_basis(entry.manifest, pipeline, person_count, len(entry.fitted_on))

    def _retire(self, entry: RegistryEntry, cause: str, *, should_replace: bool) -> None:
        replacement = self._registrar.refit_bundle(entry).version if should_replace else None
        with self._context.begin_transaction() as transaction:
            models.lock_model_assignments(transaction)
            if replacement:
                models.replace_bundle(transaction, entry.version, replacement)
            elif entry.version in models.list_desired_versions(transaction):
                return
            else:
                models.retire_bundle(transaction, entry.version, deleted=False)
            transaction.add_audit_entry(
                AuditAction.MODEL_RETIRE,
                version=entry.version,
                replaced_by=replacement,
                cause=cause,
            )
        log.info("Retired %s: %s", entry, cause)

    def _delete_if_unused(self, entry: RegistryEntry, retired: RetiredBundle) -> None:
        database = self._context.database
        if not retired.deleted:
            is_running = any(
                running.online and running.version == entry.version
                for running in models.list_running_versions(database)
            )
            if is_running and retired.age < _MAX_GRACE_PERIOD:
                return
            with self._context.begin_transaction() as transaction:
                models.retire_bundle(transaction, entry.version, deleted=True)
                transaction.add_audit_entry(AuditAction.MODEL_DELETE, version=entry.version)
        models.delete_bundle(database, self._context.registry, entry.version)
