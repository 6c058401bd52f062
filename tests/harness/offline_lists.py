"""Random policies and cardholders, and offline lists that are built from them without a server."""

from datetime import UTC, date, datetime, timedelta
from types import SimpleNamespace
from unittest.mock import Mock
from zoneinfo import ZoneInfo

import numpy as np
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from broker.cards import list_site_digests
from cloud_matcher.access.enums import (
    AuthenticationMode,
    Direction,
    DoorMode,
    DoorOverride,
    OfflineMode,
)
from cloud_matcher.access.policy import (
    AccessLevel,
    AntiPassback,
    Cardholder,
    DoorPolicy,
    NamedSchedule,
)
from cloud_matcher.access.schedule import Calendar, WeeklySchedule
from cloud_matcher.cache.change_signal import ChangeSignal
from cloud_matcher.cache.face_matcher import FaceMatcher
from cloud_matcher.cache.list_layout import get_listed_content
from cloud_matcher.cache.offline_lists import OfflineListSource
from cloud_matcher.cache.versioned_map import VersionedMap
from cloud_matcher.keys import SiteKeys
from cloud_matcher.recognition.gallery import Gallery
from cloud_matcher.recognition.pipelines import SFACE

KEYS = SiteKeys("0123456789abcdef", Ed25519PrivateKey.generate(), bytes(32))
DOOR_ID = "00000000000000d1"
# Berlin changes to summer time during these two days.
START = datetime(2027, 3, 27, 9, 30, tzinfo=UTC)
LIFETIME = timedelta(hours=48)
TIMES = [START + timedelta(hours=hours) for hours in (-1, 5, 20, 40, 60)]
SCHEDULES = [
    NamedSchedule(text, WeeklySchedule.parse(text))
    for text in ("Daily 08:00-18:00", "Sat-Sun 22:00-02:30", "Weekdays 00:00-24:00")
]
GROUPS, CARDHOLDER_COUNT, DIMENSIONS = ["a", "b", "c"], 8, 128
# The last face and the last card belong to nobody.
FACES = np.random.default_rng(0).normal(size=(CARDHOLDER_COUNT + 1, DIMENSIONS)).astype(np.float32)


def choose_rarely(rng, values, default=None):
    return rng.choice(list(values)) if rng.random() < 0.15 else default


def generate_policy(rng):
    holidays = frozenset(rng.sample([date(2027, 3, day) for day in (27, 28, 29)], 1))
    return DoorPolicy(
        Calendar(ZoneInfo("Europe/Berlin"), holidays),
        "zone",
        "Lab",
        [AccessLevel(group, group, rng.choice([None, *SCHEDULES])) for group in GROUPS[:2]],
        choose_rarely(
            rng,
            [
                AntiPassback(timedelta(hours=8), exempt_group_ids=frozenset(ids))
                for ids in ("", "c")
            ],
        ),
        rng.choice(list(Direction)),
        rng.choice(list(AuthenticationMode)),
        choose_rarely(rng, DoorMode, DoorMode.NORMAL),
        choose_rarely(rng, SCHEDULES),
        rng.choice(list(DoorOverride)),
        choose_rarely(rng, TIMES),
        choose_rarely(rng, ["the site"]),
        choose_rarely(rng, OfflineMode, OfflineMode.FACES),
        has_panel=choose_rarely(rng, [True, False], False),
        has_free_exit=rng.random() < 0.3,
    )


def generate_cardholder(rng, index):
    return Cardholder(
        str(index),
        choose_rarely(rng, [True], False),
        choose_rarely(rng, TIMES),
        choose_rarely(rng, TIMES),
        rng.sample(GROUPS, rng.randint(0, 2)),
        choose_rarely(rng, [[]], list_site_digests(KEYS.card_key, str(index))[:1]),
        # The gallery can be older than a change of photos.
        choose_rarely(rng, [[], ["replacement"]], ["photo"]),
        has_extended_unlock=choose_rarely(rng, [True], False),
    )


def build_face_matcher(cardholders):
    templates = {person_id: [FACES[[int(person_id)]]] for person_id in cardholders}
    return FaceMatcher(
        Mock(feature_space="space", liveness=True),
        DIMENSIONS,
        Gallery.fit(SFACE, templates, 0.001),
        cardholders,
        {person_id: ["photo"] for person_id in cardholders},
        "1",
    )


class FakeCache:
    """The part of a `SiteCache` that offline lists are derived from, for one door."""

    def __init__(self):
        self.listed_cardholders = VersionedMap(get_listed_content)
        self.offline_list_lifetime = LIFETIME
        self.desired_state_changed = ChangeSignal()
        self._face_matcher = None
        self._source = OfflineListSource(KEYS, self, lambda _: self._face_matcher)

    def load_list(self, policy, cardholders, face_matcher=None, last_revocation=1, now=START):
        """Replace the cache's content, and return the door's `DoorList`."""
        self.doors, self._face_matcher = {DOOR_ID: policy}, face_matcher
        self.freshness = SimpleNamespace(synced_unix_time=now.timestamp())
        changes = dict.fromkeys(self.listed_cardholders.items) | cardholders
        self.listed_cardholders = self.listed_cardholders.apply_changes(changes)
        self._source.refresh_templates()
        return self._source.find_list(DOOR_ID, policy, last_revocation, has_exit_side=True)
