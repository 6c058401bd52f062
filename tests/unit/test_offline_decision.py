"""A door that decides from its offline list never grants what the centre would deny."""

import itertools
import random
from collections import Counter
from dataclasses import replace
from datetime import UTC, datetime

import pytest

from broker import vectors
from broker.cards import UnknownCardLimiter
from broker.messages import AccessRequest
from broker.offline_list import OfflineList
from broker.reasons import Reason
from cloud_matcher.access.decision import AccessHistory, decide_access, identify_cardholder
from cloud_matcher.access.enums import (
    DoorOverride,
    Factor,
)
from cloud_matcher.access.policy import (
    AccessDecision,
)
from cloud_matcher.credentials import format_cardholder_label
from cloud_matcher.door_server.legacy_list import pack_legacy_list
from edge_agent.state.offline import OfflineAuthoriser
from tests.harness.offline_lists import (
    CARDHOLDER_COUNT,
    DOOR_ID,
    FACES,
    KEYS,
    START,
    FakeCache,
    build_face_matcher,
    choose_rarely,
    generate_cardholder,
    generate_policy,
)


def generate_request(rng):
    face_index = rng.randrange(len(FACES))
    card_index = choose_rarely(rng, range(len(FACES)), face_index)
    has_face, has_card = rng.choice([(True, False), (False, True), (True, True)])
    return AccessRequest(
        nonce=bytes(16),
        feature_space=choose_rarely(rng, ["other"], "space"),
        vectors=[vectors.encode_vector(FACES[face_index])] * 3 if has_face else None,
        live=choose_rarely(rng, [False], True),
        monochrome=choose_rarely(rng, [True]),
        card=str(card_index) if has_card else None,
        is_exit=rng.choice([None, True]),
    )


def build_authorisers(policy, cardholders, face_matcher):
    """Return the authorisers of the current format and of that of 0.2.0."""
    door_list, now = FakeCache().load_list(policy, cardholders, face_matcher), START.timestamp()
    bodies = (
        door_list.pack_full_list(bytes(16), now),
        pack_legacy_list(door_list, bytes(16), now, "1", 1),
    )
    sealing_key = KEYS.derive_door_key(DOOR_ID)
    return [OfflineAuthoriser(OfflineList.unpack(body), sealing_key) for body in bodies]


def decide_online(policy, cardholders, face_matcher, request, now):
    """Return the attempt and the decision, for a cardholder who is already inside the zone."""
    face = card = None
    if request.vectors and policy.authentication.accepts(Factor.FACE):
        [match] = face_matcher.identify_faces([request])
        face = cardholders.get(match.person, match.reason)
    if request.card and policy.authentication.accepts(Factor.CARD):
        card = cardholders.get(request.card)
        if not (card and card.cards):
            card = AccessDecision(Reason.UNKNOWN_CARD, "")
    side = policy.reverse_direction() if request.is_exit else policy
    attempt = identify_cardholder(side, request, face, card)
    # An unlocked door must not hide a grant that the credential alone would not get.
    side = replace(side, unlock_schedule=None)
    if side.hold is DoorOverride.OPEN:
        side = replace(side, hold_until=None)
    return attempt, decide_access(side, attempt, now, AccessHistory(entered_at=START)).decision


@pytest.mark.parametrize("seed", range(3))
def test_offline_decision_never_grants_what_decide_access_denies(seed):
    rng, grants = random.Random(seed), Counter()  # noqa: S311
    for _ in range(60):
        policy = generate_policy(rng)
        cardholders = {str(i): generate_cardholder(rng, i) for i in range(CARDHOLDER_COUNT)}
        face_matcher = build_face_matcher(cardholders)
        authoriser, legacy = build_authorisers(policy, cardholders, face_matcher)
        boundaries = [START.timestamp(), *itertools.chain(*legacy.offline_list.schedules)]
        for _ in range(100):
            request = generate_request(rng)
            timestamp = rng.choice(boundaries) + rng.choice([-1, 0, rng.randrange(86_400)])
            offline = authoriser.decide_access(request, timestamp, UnknownCardLimiter())
            # The format of 0.2.0 has each cardholder's exact hours, so none may be missing here.
            expected = legacy.decide_access(request, timestamp, UnknownCardLimiter())
            if not request.vectors:
                assert bool(offline and offline.granted) == bool(expected and expected.granted)
            if offline and offline.granted:
                now = datetime.fromtimestamp(timestamp, UTC)
                attempt, online = decide_online(policy, cardholders, face_matcher, request, now)
                if online.reason is Reason.FACTORS_DISAGREE and offline.factors == "card":
                    # The door did not match the face, so it cannot detect the mismatch.
                    # The centre must then grant a card-only request.
                    request = AccessRequest(
                        nonce=bytes(16), card=request.card, is_exit=request.is_exit
                    )
                    attempt, online = decide_online(policy, cardholders, None, request, now)
                assert online.is_granted, (online, policy, attempt, request, now)
                person_id = KEYS.decrypt(
                    offline.encrypted_cardholder_id, format_cardholder_label(DOOR_ID)
                ).decode()
                assert person_id == attempt.cardholder.id
                grants[offline.factors] += 1
    assert all(grants[factors] > 10 for factors in ("face", "card", "face+card")), grants
