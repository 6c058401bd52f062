"""The management process's galleries. Each duplicates the matcher's, so few are fitted."""

from cloud_matcher.access.enums import OfflineMode
from cloud_matcher.cache.face_matcher import FaceMatcher
from cloud_matcher.cache.galleries import GalleryManager
from cloud_matcher.cache.gallery_trainer import TrainerDependencies
from cloud_matcher.cache.site import SiteCache
from cloud_matcher.db.connection import Database, Executor
from cloud_matcher.db.models import list_served_bundles, load_offline_face_versions
from cloud_matcher.db.rollouts import find_active_rollout


class ManagementGalleries:
    """Fits a rollout's target for its preflight, and every version if a door has offline faces."""

    def __init__(
        self, database: Database, dependencies: TrainerDependencies, cache: SiteCache
    ) -> None:
        self._cache = cache
        self._running_versions: dict[str, int] = {}
        self.manager = GalleryManager(database, dependencies, cache, self._list_needed_bundles)

    def find_face_matcher(self, door_id: str) -> FaceMatcher | None:
        """Return the face matcher for the version that the door runs, or else is assigned."""
        control = self._cache.control_state
        assignment = control.assignments.get(door_id) if control else None
        version = self._running_versions.get(door_id) or (assignment.run if assignment else None)
        return self.manager.find_face_matcher(version)

    def _list_needed_bundles(self, executor: Executor) -> dict[int, bool]:
        if any(policy.offline_mode is OfflineMode.FACES for policy in self._cache.doors.values()):
            self._running_versions = load_offline_face_versions(executor)
            return list_served_bundles(executor)
        rollout = find_active_rollout(executor)
        return {rollout.target: False} if rollout and rollout.findings is None else {}
