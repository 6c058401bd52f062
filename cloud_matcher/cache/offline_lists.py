"""Every door's current offline list, derived on demand from the site's cache."""

import threading
from collections.abc import Callable
from datetime import UTC, datetime

from broker.offline_list import RENEWAL_SECONDS
from cloud_matcher.access.enums import Factor, OfflineMode
from cloud_matcher.access.policy import DoorPolicy
from cloud_matcher.cache.door_list import DoorList
from cloud_matcher.cache.face_matcher import FaceMatcher
from cloud_matcher.cache.list_layout import ListLayout, get_layout
from cloud_matcher.cache.list_templates import ListTemplates, update_templates
from cloud_matcher.cache.site import SiteCache
from cloud_matcher.keys import SiteKeys


class OfflineListSource:
    """`find_face_matcher` takes a door's id."""

    def __init__(
        self,
        keys: SiteKeys,
        cache: SiteCache,
        find_face_matcher: Callable[[str], FaceMatcher | None],
    ) -> None:
        self._keys = keys
        self._cache = cache
        self._find_face_matcher = find_face_matcher
        # By door id, with the arguments that each was created from.
        self._layouts: dict[str, tuple[tuple[object, ...], ListLayout]] = {}
        # By `_get_model_key`. None marks those that `run` has been asked for.
        self._templates: dict[object, ListTemplates | None] = {}
        self._templates_lock = threading.Lock()

    def find_list(
        self, door_id: str, policy: DoorPolicy, last_revocation: int, *, has_exit_side: bool
    ) -> DoorList | None:
        """Return None until the door's face templates have been encoded. Never blocks.

        `policy` and `last_revocation` must come from the cache, whose cardholders are then at
        least as new.
        """
        templates = None
        if face_matcher := self._find_listed_matcher(door_id, policy):
            if (key := _get_model_key(face_matcher)) not in self._templates:
                self._templates.setdefault(key, None)
                self._cache.desired_state_changed.notify()
            if not (templates := self._templates.get(key)):
                return None
        feature_space = (
            templates.settings.feature_space if templates and templates.settings else None
        )
        layout = self._get_layout(door_id, policy, feature_space, has_exit_side=has_exit_side)
        return DoorList(
            self._keys,
            door_id,
            layout,
            self._cache.listed_cardholders,
            templates if Factor.FACE in layout.factors else None,
            last_revocation,
            policy.override_tag,
        )

    def run(self, stop: threading.Event) -> None:
        version = None
        while version := self._cache.desired_state_changed.wait_for_change(version, stop):
            self.refresh_templates()

    def refresh_templates(self) -> None:
        """Encode the templates of the galleries that lists use, and drop those of the others."""
        with self._templates_lock:
            face_matchers = {
                _get_model_key(face_matcher): face_matcher
                for door_id, policy in self._cache.doors.items()
                if (face_matcher := self._find_listed_matcher(door_id, policy))
            }
            self._templates = {
                key: update_templates(self._templates.get(key), face_matcher)
                for key, face_matcher in face_matchers.items()
            }

    def _find_listed_matcher(self, door_id: str, policy: DoorPolicy) -> FaceMatcher | None:
        has_faces = policy.offline_mode is OfflineMode.FACES
        return self._find_face_matcher(door_id) if has_faces else None

    def _get_layout(
        self, door_id: str, policy: DoorPolicy, feature_space: str | None, *, has_exit_side: bool
    ) -> ListLayout:
        # Aligned, so that all matchers agree. No list is renewed while the database is unavailable.
        renewed_at = self._cache.freshness.synced_unix_time // RENEWAL_SECONDS * RENEWAL_SECONDS
        arguments = (policy, renewed_at, feature_space, has_exit_side)
        if (cached := self._layouts.get(door_id)) and cached[0] == arguments:
            layout = cached[1]
        else:
            start = datetime.fromtimestamp(renewed_at, UTC)
            validity = (start, start + self._cache.offline_list_lifetime)
            layout = get_layout(policy, validity, feature_space, has_exit_side=has_exit_side)
        self._layouts[door_id] = (arguments, layout)
        return layout


def _get_model_key(face_matcher: FaceMatcher) -> object:
    """Return a key that the successive face matchers of one loaded bundle share."""
    return face_matcher.manifest.feature_space, id(face_matcher.manifest)
