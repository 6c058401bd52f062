"""Deltas give a door exactly the centre's list, or none, whatever happens to the messages."""

import random
from collections import Counter
from dataclasses import replace
from datetime import timedelta
from types import SimpleNamespace
from unittest.mock import Mock

import msgpack
import pytest

from broker.cards import list_site_digests
from broker.envelope import EnvelopeCodec
from broker.errors import WireError
from broker.messages import AccessRequest
from broker.offline_list import OfflineList
from broker.topics import MessageType
from cloud_matcher.access.enums import OfflineMode
from cloud_matcher.access.policy import AccessLevel, Cardholder, DoorPolicy
from cloud_matcher.access.schedule import Calendar
from cloud_matcher.cache.door_list import MAX_INLINE_PEOPLE
from cloud_matcher.door_server.legacy_list import pack_legacy_list
from edge_agent.uplink import offline_list_file, offline_list_store
from edge_agent.uplink.offline_list_store import OfflineListStore
from model_registry import files
from tests.harness.offline_lists import (
    CARDHOLDER_COUNT,
    DOOR_ID,
    FACES,
    KEYS,
    LIFETIME,
    START,
    FakeCache,
    generate_cardholder,
    generate_policy,
)

NONCE, NOW = bytes(16), START.timestamp()
POLICY = DoorPolicy(Calendar(START.tzinfo, frozenset()), "zone", "Lab", [AccessLevel("a", "a")])


def build_config(door_id=DOOR_ID):
    sealing_key = KEYS.derive_door_key(door_id)
    return SimpleNamespace(
        codec=EnvelopeCodec(KEYS.site_id, door_id, sealing_key),
        site_key=KEYS.signing_key.public_key(),
        identity=SimpleNamespace(id=door_id, sealing_key=sealing_key.hex()),
    )


def sign_list(body, door_id=DOOR_ID):
    return build_config(door_id).codec.sign_body(MessageType.OFFLINE_LIST, body, KEYS.signing_key)


def build_staff(indices):
    return {
        str(i): Cardholder(str(i), groups=["a"], cards=list_site_digests(KEYS.card_key, str(i))[:1])
        for i in indices
    }


def build_status(store):
    etag = store.cached and store.cached.offline_list.etag
    return SimpleNamespace(nonce=NONCE, list_version=store.base_version, list_etag=etag)


def deliver_state(store, last_revocation, delta):
    store.require_revocation(last_revocation)
    if delta:
        store.submit_delta(delta, 0)
    store.run_once()


def is_granted(store, card):
    decision = store.decide_access(AccessRequest(nonce=NONCE, card=card).pack())
    return bool(decision and decision.granted)


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    clock = SimpleNamespace(uptime=0.0)
    monkeypatch.setattr(offline_list_store, "get_uptime", lambda: clock.uptime)
    monkeypatch.setattr(files.os, "fsync", lambda _: None)
    return clock


@pytest.fixture
def cache():
    return FakeCache()


@pytest.fixture
def store(cache, tmp_path):
    """A door's store, with a list of the cardholders 0 to 2."""
    store = OfflineListStore(build_config(), tmp_path)
    body = cache.load_list(POLICY, build_staff(range(3))).pack_full_list(NONCE, NOW)
    store.save_list(sign_list(body), NONCE, 0.0)
    store.run_once()
    return store


def test_removal_keeps_other_entries_and_leaves_nothing_on_disk(cache, store, tmp_path):
    removed = store.cached.offline_list.entries[0]
    door_list = cache.load_list(POLICY, build_staff([1, 2]), last_revocation=2)
    delta = door_list.pack_inline_delta(build_status(store), NOW)
    assert not OfflineList.unpack(delta).entries
    store.require_revocation(2)
    assert not is_granted(store, "0")
    assert not list(tmp_path.iterdir())
    deliver_state(store, 2, delta)
    for loaded in (store, OfflineListStore(build_config(), tmp_path)):
        assert [is_granted(loaded, card) for card in "012"] == [False, True, True]
    [path] = tmp_path.iterdir()
    assert removed.cards[0] not in path.read_bytes()
    assert door_list.pack_inline_delta(build_status(store), NOW) is None


def test_removal_that_overtakes_status_is_completed_by_next_desired_state(cache, store):
    status = build_status(store)
    for revocation, indices in ((2, [1, 2]), (3, [2])):
        door_list = cache.load_list(POLICY, build_staff(indices), last_revocation=revocation)
        deliver_state(store, revocation, door_list.pack_inline_delta(status, NOW))
    assert not is_granted(store, "1")
    deliver_state(store, 3, door_list.pack_inline_delta(build_status(store), NOW))
    assert [is_granted(store, card) for card in "012"] == [False, False, True]


def test_renewal_sends_no_entries_and_needs_no_history(store, clock):
    now = START + timedelta(hours=40)
    door_list = FakeCache().load_list(POLICY, build_staff(range(3)), now=now)
    delta = door_list.pack_inline_delta(build_status(store), now.timestamp())
    assert not OfflineList.unpack(delta).entries
    deliver_state(store, 1, delta)
    for uptime, expected in (
        (LIFETIME.total_seconds() - 1, True),
        (LIFETIME.total_seconds(), False),
    ):
        clock.uptime = uptime
        assert is_granted(store, "0") == expected


def test_large_change_is_not_sent_inline(cache, store):
    door_list = cache.load_list(POLICY, build_staff(range(MAX_INLINE_PEOPLE + 4)))
    assert door_list.pack_inline_delta(build_status(store), NOW) is None
    store.save_list(sign_list(door_list.pack_delta(store.base_version, NONCE, NOW, 999)), NONCE, 0)
    assert len(store.cached.offline_list.entries) == MAX_INLINE_PEOPLE + 4


@pytest.mark.parametrize(("door_id", "nonce"), [("00000000000000d2", NONCE), (DOOR_ID, b"x" * 16)])
def test_delta_for_other_door_or_request_is_rejected(cache, store, door_id, nonce):
    delta = cache.load_list(POLICY, build_staff([3])).pack_delta(store.base_version, nonce, NOW, 9)
    with pytest.raises(WireError):
        store.save_list(sign_list(delta, door_id), NONCE, 0.0)
    assert not is_granted(store, "3")


def test_delta_from_before_clock_was_set_back_deletes_list(cache, store):
    now = START - timedelta(days=1)
    door_list = cache.load_list(POLICY, build_staff(range(3)), now=now)
    deliver_state(store, 1, door_list.pack_inline_delta(build_status(store), now.timestamp()))
    assert (store.cached, store.base_version) == (None, b"")


def test_restore_hold_lists_nobody(cache):
    policy = replace(POLICY, lockdown="the site", is_restore_held=True)
    body = cache.load_list(policy, build_staff([0])).pack_full_list(NONCE, NOW)
    assert not OfflineList.unpack(body).entries


def test_damaged_file_and_interrupted_write_are_deleted(store, tmp_path):
    [path] = tmp_path.iterdir()
    card = store.cached.offline_list.entries[0].cards[0]
    path.write_bytes(path.read_bytes().replace(card, bytes(16)))
    (tmp_path / f".partial-{path.name}-x").write_bytes(card)
    assert OfflineListStore(build_config(), tmp_path).cached is None
    assert not list(tmp_path.iterdir())


def test_list_stored_by_release_0_2_0_opens(cache, tmp_path):
    body = pack_legacy_list(cache.load_list(POLICY, build_staff([0])), NONCE, NOW, "7", 7)
    assert msgpack.unpackb(body)["passes"][0]["entering"] == 0
    boot_id = offline_list_file._BOOT_ID_PATH.read_text()
    stored = {"boot": boot_id, "asked_at": 0.0, "signed": sign_list(body)}
    (tmp_path / f"passes-{DOOR_ID}").write_bytes(msgpack.packb(stored))
    store = OfflineListStore(build_config(), tmp_path)
    assert (is_granted(store, "0"), store.base_version) == (True, b"")


class SiteState(SimpleNamespace):
    """One state of the database. `photos` are those that the gallery was fitted on."""

    def load_list(self, cache, manifest, now):
        face_matcher = SimpleNamespace(
            manifest=manifest,
            dimensions=FACES.shape[1],
            generation=repr(sorted(self.photos.items())),
            fitted_photos={person_id: [photo] for person_id, photo in self.photos.items()},
            gallery=SimpleNamespace(
                calibration=SimpleNamespace(threshold=0.5, margin=0.1),
                has_templates=True,
                get_template=lambda key: FACES[int(key)] + len(self.photos[key]),
            ),
        )
        return cache.load_list(self.policy, self.cardholders, face_matcher, self.revocation, now)


def generate_next_state(rng, states):
    state, index = SiteState(**vars(states[-1])), rng.randrange(CARDHOLDER_COUNT)
    state.cardholders, state.photos = dict(state.cardholders), dict(state.photos)
    match rng.choices(
        ["edit", "remove", "refit", "lockdown", "policy", "restore"], [9, 3, 4, 2, 1, 1]
    ):
        case ["edit"]:
            state.cardholders[str(index)] = generate_cardholder(rng, index)
        case ["remove"]:
            state.cardholders.pop(str(index), None)
        case ["refit"]:
            state.photos = {
                key: holder.photos[0] for key, holder in state.cardholders.items() if holder.photos
            }
        case ["lockdown"]:
            lockdown = None if state.policy.lockdown else "the site"
            state.policy = replace(state.policy, lockdown=lockdown)
        case ["policy"]:
            state.policy = generate_policy(rng)
        case ["restore"]:
            return rng.choice(states)
    state.revocation += rng.randrange(2)
    return state


def describe_list(offline_list, now):
    """Return the content of `offline_list` that can grant access from `now` on."""
    has_free_exit = offline_list.free_exit_schedule is not None
    entries = [e for e in offline_list.entries if has_free_exit or not e.has_expired(now)]
    header = offline_list.model_copy(update={"entries": [], "issued_at": 0.0})
    return header, sorted(entry.pack() for entry in entries)


@pytest.mark.parametrize("seed", range(4))
def test_any_history_gives_exactly_the_full_list_or_none(seed, tmp_path, clock):
    """Three matchers lag and restart. Messages are lost, repeated and reordered."""
    rng, manifest = random.Random(seed), Mock(feature_space="space")  # noqa: S311
    policy = replace(POLICY, offline_mode=OfflineMode.FACES)
    states = [SiteState(policy=policy, cardholders=build_staff(range(4)), photos={}, revocation=1)]
    caches, store = [FakeCache() for _ in range(3)], OfflineListStore(build_config(), tmp_path)
    full_lists, messages, known_revocation, counts = {}, [], 0, Counter()
    for _ in range(300):
        clock.uptime += rng.choice([1, 1, 900])
        now = START + timedelta(seconds=clock.uptime)
        states.append(generate_next_state(rng, states))
        if rng.random() < 0.03:
            caches[rng.randrange(3)] = FakeCache()
        if rng.random() < 0.05:
            store = OfflineListStore(build_config(), tmp_path)
            store.require_revocation(known_revocation)
        for cache in rng.sample(caches, rng.choice([1, 3, 3])):
            state = rng.choice(states[-2:]) if rng.random() < 0.1 else states[-1]
            door_list = state.load_list(cache, manifest, now)
        # From a cache with no history, so that the expected list owes nothing to deltas.
        full_body = state.load_list(FakeCache(), manifest, now).pack_full_list(
            NONCE, now.timestamp()
        )
        full_lists[door_list.etag] = OfflineList.unpack(full_body)
        delta = door_list.pack_inline_delta(build_status(store), now.timestamp())
        messages.append((state.revocation, delta, clock.uptime))

        for revocation, body, sent_at in rng.choice(
            [[], *[messages[-1:]] * 4, [*messages[-1:], *rng.choices(messages[-9:], k=2)]]
        ):
            known_revocation, previous = max(known_revocation, revocation), store.cached
            store.require_revocation(known_revocation)
            if body:
                store.submit_delta(body, clock.uptime - sent_at)
            store.run_once()
            counts["deltas"] += store.cached not in (None, previous)
        if not delta and rng.random() < 0.8:
            store.save_list(sign_list(full_body), NONCE, clock.uptime)
            store.run_once()
        if cached := store.cached:
            actual, expected = cached.offline_list, full_lists[cached.offline_list.etag]
            assert describe_list(actual, now.timestamp()) == describe_list(
                expected, now.timestamp()
            )
            assert actual.last_revocation >= known_revocation
            assert cached.centre_time == now.timestamp()
            counts["templates"] += any(entry.template for entry in actual.entries)
        if state.revocation < known_revocation and rng.random() < 0.3:
            # The review of a restore supersedes the door's revocation.
            store.delete_list()
            store.require_revocation(known_revocation := state.revocation)
    assert counts["deltas"] > 40, counts
    assert counts["templates"] > 5, counts
