"""The site's doors, cardholders and control state, in memory."""

import logging
import threading
import time
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from zoneinfo import ZoneInfo

from broker.envelope import EnvelopeCodec
from broker.peer_messages import Override, PeerHeartbeat
from cloud_matcher.access.policy import Cardholder, DoorPolicy
from cloud_matcher.cache.change_signal import ChangeLog, ChangeSignal
from cloud_matcher.cache.freshness import CacheFreshness, DatabaseHeartbeat
from cloud_matcher.cache.list_layout import get_listed_content
from cloud_matcher.cache.versioned_map import VersionedMap
from cloud_matcher.db.access import load_cardholders, load_door_policies
from cloud_matcher.db.connection import Database
from cloud_matcher.db.control_state import ControlState, load_control_state
from cloud_matcher.db.faces import Photo
from cloud_matcher.db.listener import Payloads
from cloud_matcher.db.overrides import list_committed_overrides
from cloud_matcher.db.replicated import MatcherSettings
from cloud_matcher.errors import DatabaseError
from cloud_matcher.keys import SiteKeys
from cloud_matcher.overrides.rules import restrict_policy

log = logging.getLogger(__name__)

# Any other payload on the `roster` channel is a person's id.
_POLICY_PAYLOAD = ""


class SiteCache:
    """Kept current by `sync_access` and `sync_control_state`, each on its own thread.

    The first does no other work and reloads only what changed, so that revocations apply at once.
    `doors` and `cardholders` include each override until a reload has read its commit.
    """

    def __init__(
        self,
        database: Database,
        keys: SiteKeys,
        settings: MatcherSettings,
        on_doors_changed: Callable[[frozenset[str]], None],
    ) -> None:
        self.codecs: dict[str, EnvelopeCodec] = {}
        self.doors: dict[str, DoorPolicy] = {}
        self.cardholders: dict[str, Cardholder] = {}
        self.listed_cardholders = VersionedMap(get_listed_content)
        """An immutable copy of `cardholders`, for offline lists."""

        self.offline_list_lifetime = timedelta(hours=settings.offline_hours)
        self.control_state: ControlState | None = None
        self.freshness = CacheFreshness(settings.outage_minutes * 60)
        self.photos_changed = ChangeLog()
        """Its keys are the ids of the people whose photos changed."""

        self.desired_state_changed = ChangeSignal()
        """Signalled when a policy, the control state or the set of usable galleries changes."""

        self.committed_override_ids: frozenset[str] = frozenset()
        """Read it before `doors`, which may then be only newer."""

        self.is_ahead_of_database = False
        self._cardholders_by_card: dict[bytes, Cardholder] = {}
        self._overrides: frozenset[Override] = frozenset()
        # Guards the changes to the overrides, doors and cardholders. Never held during a query.
        self._lock = threading.Lock()
        self._database = database
        self._keys = keys
        self._time_zone = ZoneInfo(settings.time_zone)
        self._on_doors_changed = on_doors_changed
        self._reload_access(None, DatabaseHeartbeat.from_database(database))

    def find_by_card(self, digest: bytes) -> Cardholder | None:
        return self._cardholders_by_card.get(digest)

    def list_photos(self) -> set[Photo]:
        cardholders = self.cardholders.copy().values()
        return {Photo(photo_id, person.id) for person in cardholders for photo_id in person.photos}

    def apply_overrides(self, overrides: Iterable[Override]) -> None:
        """Apply `overrides`, but no committed one: a replay must not undo a later reversal."""
        with self._lock:
            uncommitted = {item for item in overrides if item.id not in self.committed_override_ids}
            if not (added := uncommitted - self._overrides):
                return
            self._overrides |= added
            suspended = {
                person_id: replace(self.cardholders[person_id], suspended=True)
                for person_id in _get_suspended_ids(added) & self.cardholders.keys()
            }
            for person_id, cardholder in suspended.items():
                self._replace_cardholder(person_id, cardholder)
            self.listed_cardholders = self.listed_cardholders.apply_changes(suspended)
            # Set last, since a policy's tag vouches for the cardholders too.
            self._set_doors(self.doors, self._overrides)
        self.desired_state_changed.notify()

    def wait_until_current(self, timeout_seconds: float) -> bool:
        """Return whether `doors` and `cardholders` hold all that was committed before this call."""
        now = time.monotonic()
        self._database.listener.request_heartbeat()
        return self.freshness.wait_until_synced(now, timeout_seconds)

    def sync_access(
        self, on_heartbeat: Callable[[DatabaseHeartbeat], None], stop: threading.Event
    ) -> None:
        """Keep doors and cardholders current, calling `on_heartbeat` before each reload."""
        needs_full_reload = False
        for payloads, heartbeat in self._database.listener.subscribe_with_heartbeat(
            "roster", stop, DatabaseHeartbeat.from_database
        ):
            on_heartbeat(heartbeat)
            changes, needs_full_reload = None if needs_full_reload else payloads, True
            if changes is None:
                # A full reload is slow, and at startup the broker cannot yet echo `on_heartbeat`.
                own_heartbeat = PeerHeartbeat(last_revocation=heartbeat.last_revocation)
                self.freshness.handle_peer_heartbeat(own_heartbeat)
            is_ahead = self.freshness.is_ahead_of(heartbeat)
            if is_ahead and not self.is_ahead_of_database:
                log.error("The database has lost a revocation, and is not read until repaired")
            self.is_ahead_of_database = is_ahead
            if not is_ahead:
                with suppress(DatabaseError):
                    self._reload_access(changes, heartbeat)
                    needs_full_reload = False

    def sync_control_state(self, stop: threading.Event) -> None:
        for _ in self._database.listener.subscribe("orders", stop):
            with suppress(DatabaseError):
                self.control_state = load_control_state(self._database)
                self.desired_state_changed.notify()

    def _reload_access(self, changes: Payloads, heartbeat: DatabaseHeartbeat) -> None:
        committed_ids = self._load_committed_ids(heartbeat, is_full_reload=changes is None)
        committed = frozenset(item for item in self._overrides if item.id in committed_ids)
        if committed and changes is not None:
            changes = changes | _get_suspended_ids(committed) | {_POLICY_PAYLOAD}
        has_policy_change = changes is None or _POLICY_PAYLOAD in changes
        if has_policy_change:
            self._reload_doors(committed)
        if changes is None or changes - {_POLICY_PAYLOAD}:
            self._reload_cardholders(changes, committed)
        with self._lock:
            self._overrides -= committed
            self.committed_override_ids = committed_ids
        has_revocation = heartbeat.last_revocation != self.freshness.last_revocation
        self.freshness.mark_synced(heartbeat)
        if has_policy_change or has_revocation:
            self.desired_state_changed.notify()

    def _load_committed_ids(
        self, heartbeat: DatabaseHeartbeat, *, is_full_reload: bool
    ) -> frozenset[str]:
        """Return the ids of the overrides whose commits `heartbeat` could see."""
        after = 0 if is_full_reload else self.freshness.last_revocation
        if after == heartbeat.last_revocation:
            return self.committed_override_ids
        return self.committed_override_ids.union(
            list_committed_overrides(self._database, after, heartbeat.last_revocation)
        )

    def _set_doors(self, doors: dict[str, DoorPolicy], overrides: frozenset[Override]) -> None:
        self.doors = {key: restrict_policy(key, policy, overrides) for key, policy in doors.items()}

    def _reload_doors(self, committed: frozenset[Override]) -> None:
        doors = load_door_policies(self._database, self._time_zone)
        with self._lock:
            self._set_doors(doors, self._overrides - committed)
        if self.doors.keys() != self.codecs.keys():
            self.codecs = {
                door_id: EnvelopeCodec(
                    self._keys.site_id, door_id, self._keys.derive_door_key(door_id)
                )
                for door_id in self.doors
            }
            self._on_doors_changed(frozenset(self.doors))

    def _reload_cardholders(
        self, ids: Collection[str] | None, committed: frozenset[Override]
    ) -> None:
        loaded = load_cardholders(self._database, ids)
        changed_ids = set()
        with self._lock:
            for person_id in _get_suspended_ids(self._overrides - committed) & loaded.keys():
                loaded[person_id] = replace(loaded[person_id], suspended=True)
            # Retain unchanged objects, so that a full reload leaves no second copy in a gallery.
            for person_id, cardholder in loaded.items():
                if self.cardholders.get(person_id) == cardholder:
                    loaded[person_id] = self.cardholders[person_id]
            changes = dict.fromkeys(self.cardholders if ids is None else ids) | loaded
            self.listed_cardholders = self.listed_cardholders.apply_changes(changes)
            for person_id, new in changes.items():
                old = self.cardholders.get(person_id)
                self._replace_cardholder(person_id, new)
                if set(old.photos if old else ()) != set(new.photos if new else ()):
                    changed_ids.add(person_id)
        if changed_ids:
            self.photos_changed.notify(None if ids is None else changed_ids)

    def _replace_cardholder(self, person_id: str, new: Cardholder | None) -> None:
        old = self.cardholders.get(person_id)
        if new:
            self.cardholders[person_id] = new
            self._cardholders_by_card.update(dict.fromkeys(new.cards, new))
        else:
            self.cardholders.pop(person_id, None)
        for card in old.cards if old and old is not new else ():
            if self._cardholders_by_card.get(card) is old:
                del self._cardholders_by_card[card]


def _get_suspended_ids(overrides: Iterable[Override]) -> set[str]:
    return {override.target for override in overrides if override.kind == "suspension"}
