"""A face matcher for every bundle version that a door runs, or is about to run."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from cloud_matcher.cache.face_matcher import FaceMatcher
from cloud_matcher.cache.gallery_trainer import GalleryTrainer, TrainerDependencies
from cloud_matcher.cache.site import SiteCache
from cloud_matcher.db.connection import Database, Executor
from cloud_matcher.db.models import list_deleted_versions, list_served_bundles
from cloud_matcher.errors import DatabaseError

# No notification announces a change in the version that a door reports.
_POLL_SECONDS = 0.25
# A door may have switched to a version, and not yet reported it, when its rollout is reversed.
_LINGER_SECONDS = 30.0
_MAX_TRAINERS = 100


class GalleryManager:
    """Runs a trainer for each version on its own thread, so that one fit never delays another."""

    def __init__(
        self,
        database: Database,
        dependencies: TrainerDependencies,
        cache: SiteCache,
        list_bundles: Callable[[Executor], dict[int, bool]] = list_served_bundles,
    ) -> None:
        """`list_bundles` returns the versions to fit, and whether each is approved."""
        self._list_bundles = list_bundles
        self._database = database
        self._dependencies = dependencies
        self._cache = cache
        self._trainers: dict[int, GalleryTrainer] = {}
        self._last_needed_at: dict[int, float] = {}
        served = list_bundles(database)
        self._approved_versions = {version for version in served if served[version]}
        for version in self._approved_versions:
            self._add_trainer(version).refit()

    def find_face_matcher(self, version: int | None) -> FaceMatcher | None:
        """Return None unless `version` is fitted and has passed a rollout's preflight checks."""
        if version and version in self._approved_versions:
            return self.get_fit_result(version)[0]
        return None

    def get_fit_result(self, version: int) -> tuple[FaceMatcher | None, str | None]:
        """Return the face matcher of `version`, approved or not, and the last error in fitting."""
        trainer = self._trainers.get(version)
        return (trainer.face_matcher, trainer.error_message) if trainer else (None, None)

    def run(self, stop: threading.Event) -> None:
        with ThreadPoolExecutor(_MAX_TRAINERS, GalleryTrainer.__name__) as executor:
            for trainer in self._trainers.values():
                executor.submit(trainer.run)
            try:
                while not stop.wait(_POLL_SECONDS):
                    with suppress(DatabaseError):
                        for version in self._reconcile_trainers():
                            executor.submit(self._add_trainer(version).run)
            finally:
                for trainer in self._trainers.values():
                    trainer.stop.set()

    def _reconcile_trainers(self) -> set[int]:
        """Stop the trainers that are no longer needed, and return the versions that lack one."""
        now, served = time.monotonic(), self._list_bundles(self._database)
        approved = {version for version in served if served[version]}
        if not approved <= self._approved_versions:
            self._approved_versions |= approved
            self._cache.desired_state_changed.notify()
        self._last_needed_at |= dict.fromkeys(served, now)
        if unused := self._trainers.keys() - served:
            deleted = list_deleted_versions(self._database)
            for version in unused:
                if version in deleted or now > self._last_needed_at[version] + _LINGER_SECONDS:
                    self._trainers.pop(version).stop.set()
        return served.keys() - self._trainers.keys()

    def _add_trainer(self, version: int) -> GalleryTrainer:
        self._last_needed_at[version] = time.monotonic()
        self._trainers[version] = GalleryTrainer(version, self._dependencies, self._cache)
        return self._trainers[version]
