"""Free exit, the options of anti-passback, and the door's report of grants that went unused."""

from dataclasses import replace
from datetime import timedelta
from itertools import product

import pytest

from broker.reasons import Reason
from cloud_matcher.access.decision import AccessHistory, HistoryWrite, decide_access
from cloud_matcher.access.enums import (
    AuthenticationMode,
    DoorOverride,
    PassbackMode,
    PassbackOutageMode,
)
from cloud_matcher.access.intervals import compute_access_intervals
from cloud_matcher.access.policy import AccessLevel, AntiPassback, NamedSchedule
from cloud_matcher.access.schedule import WeeklySchedule
from cloud_matcher.cache.list_layout import ListLayout
from edge_agent.state.door_messages import AccessGranted, LockFailed, RecordNotice
from edge_agent.state.sides import Side
from tests.unit.test_controller_state import INITIAL, NORMAL
from tests.unit.test_decision import ADA, DOOR, NOW, UNKNOWN_CARD, build_attempt
from tests.unit.test_door_state import DoorSimulator

HOUR = timedelta(hours=1)
NIGHT = NamedSchedule("Night", WeeklySchedule.parse("Daily 22:00-06:00"))
ENTRY = replace(
    DOOR,
    access_levels=[*DOOR.access_levels, AccessLevel("night", "Nights", NIGHT)],
    has_free_exit=True,
)
EXIT = ENTRY.reverse_direction()
HARD = AntiPassback(8 * HOUR)
SOFT = replace(HARD, mode=PassbackMode.SOFT)
EXEMPT = replace(HARD, exempt_group_ids=frozenset({"staff"}))
ALLOWING = replace(HARD, outage_mode=PassbackOutageMode.ALLOW)
INSIDE = AccessHistory(entered_at=NOW)
DENIED_CARDHOLDERS = {
    Reason.SUSPENDED: replace(ADA, suspended=True),
    Reason.EXPIRED: replace(ADA, valid_until=NOW),
    Reason.NOT_YET_VALID: replace(ADA, valid_from=NOW + 2 * HOUR),
    Reason.NO_RULE: replace(ADA, groups=[]),
    Reason.OUTSIDE_HOURS: replace(ADA, groups=["night"]),
}


def decide_attempt(policy, history=INSIDE, **credentials):
    return decide_access(policy, build_attempt(policy, **credentials), NOW, history)


def has_offline_access(policy, cardholder):
    return bool(compute_access_intervals(policy, cardholder, NOW, NOW + HOUR))


@pytest.mark.parametrize(("reason", "cardholder"), DENIED_CARDHOLDERS.items())
def test_free_exit_grants_exit_and_never_entry(reason, cardholder):
    for factor, anti_passback in product(["face", "card"], [None, HARD, SOFT, EXEMPT, ALLOWING]):
        entry = replace(ENTRY, anti_passback=anti_passback)
        assert decide_attempt(entry, **{factor: cardholder}).decision.reason == reason
        assert not has_offline_access(entry, cardholder)

        grant = decide_attempt(entry.reverse_direction(), **{factor: cardholder}).decision
        assert (grant.reason, grant.waived_reason) == (Reason.RECOGNISED, reason)
        assert "Entry would be refused" in grant.rule
        assert has_offline_access(entry.reverse_direction(), cardholder)


@pytest.mark.parametrize(("reason", "cardholder"), DENIED_CARDHOLDERS.items())
def test_exit_without_free_exit_ignores_only_schedules(reason, cardholder):
    policy = replace(EXIT, has_free_exit=False)
    is_expected = reason is Reason.OUTSIDE_HOURS
    assert decide_attempt(policy, card=cardholder).decision.is_granted == is_expected
    assert has_offline_access(policy, cardholder) == is_expected


@pytest.mark.parametrize(
    ("changes", "credentials", "expected"),
    [
        ({}, {"card": UNKNOWN_CARD}, Reason.UNKNOWN_CARD),
        ({}, {"card": None, "face": Reason.UNKNOWN}, Reason.UNKNOWN),
        ({"lockdown": "the site"}, {}, Reason.LOCKDOWN),
        ({"hold": DoorOverride.LOCKED, "hold_until": NOW + HOUR}, {}, Reason.KEPT_LOCKED),
        ({"has_panel": True}, {}, Reason.NO_PANEL_NUMBER),
        ({"authentication": AuthenticationMode.ANY_TWO}, {}, Reason.SECOND_FACTOR_NEEDED),
        ({"authentication": AuthenticationMode.ANY_TWO}, {"pin": b"wrong"}, Reason.WRONG_PIN),
    ],
)
def test_free_exit_needs_authentication_and_normal_mode(changes, credentials, expected):
    credentials = {"card": DENIED_CARDHOLDERS[Reason.EXPIRED], **credentials}
    assert decide_attempt(replace(EXIT, **changes), **credentials).decision.reason == expected


@pytest.mark.parametrize(
    ("anti_passback", "history", "waived_reason", "writes"),
    [
        (SOFT, INSIDE, Reason.PASSBACK, (HistoryWrite.PASSAGE,)),
        (SOFT, replace(INSIDE, has_passed=True), Reason.PASSBACK, ()),
        (SOFT, AccessHistory(), None, (HistoryWrite.ZONE_ENTRY, HistoryWrite.PASSAGE)),
        (EXEMPT, INSIDE, None, (HistoryWrite.ZONE_ENTRY, HistoryWrite.PASSAGE)),
    ],
)
def test_soft_and_exempt_entries_are_granted(anti_passback, history, waived_reason, writes):
    outcome = decide_attempt(replace(ENTRY, anti_passback=anti_passback), history, card=ADA)
    assert outcome.decision.is_granted
    assert (outcome.decision.waived_reason, outcome.writes) == (waived_reason, writes)


@pytest.mark.parametrize(
    ("policy", "anti_passback", "is_expected"),
    [
        (ENTRY, HARD, False),
        (ENTRY, replace(HARD, exempt_group_ids=frozenset({"guards"})), False),
        (ENTRY, ALLOWING, True),
        (ENTRY, SOFT, True),
        (ENTRY, EXEMPT, True),
        (EXIT, HARD, True),
    ],
)
def test_database_outage_and_offline_list_agree(policy, anti_passback, is_expected):
    policy = replace(policy, anti_passback=anti_passback)
    assert decide_attempt(policy, None, card=ADA).fallback.is_granted == is_expected
    assert has_offline_access(policy, ADA) == is_expected


def test_outage_mode_never_accepts_unchecked_pin():
    policy = replace(ENTRY, anti_passback=ALLOWING, authentication=AuthenticationMode.ANY_TWO)
    for side in (policy, policy.reverse_direction()):
        fallback = decide_attempt(side, None, card=ADA, pin=b"wrong").fallback
        assert fallback.reason == Reason.DATABASE_AWAY


def test_exempt_cardholder_does_not_share_offline_schedule():
    anti_passback = replace(HARD, exempt_group_ids=frozenset({"guards"}))
    layout = ListLayout(replace(ENTRY, anti_passback=anti_passback), (NOW, NOW + HOUR), None)
    guard = replace(ADA, groups=["staff", "guards"])
    [guard_index] = layout.find_schedule_fields(guard)["entering"]
    assert layout.schedules[guard_index]
    assert layout.find_schedule_fields(ADA)["entering"] == []


def test_leaving_side_follows_door_direction():
    exit_door = replace(INITIAL, desired_state=NORMAL.model_copy(update={"leads_out": True}))
    assert list(filter(INITIAL.is_leaving, Side)) == [Side.EXIT]
    assert list(filter(exit_door.is_leaving, Side)) == [Side.ENTRY]


def list_notices(script, *, has_anti_passback=True):
    """Apply `script`, in which any other word is the digest of a grant."""
    door = DoorSimulator()
    door.set_mode(Reason.NORMAL, has_anti_passback=has_anti_passback)
    for word in script.split():
        if word in ("open", "close"):
            door.set_sensor("contact", word == "open")
        else:
            door.apply_input(LockFailed() if word == "fail" else AccessGranted(word.encode()))
    door.advance_time(8)
    assert not door.is_unlocked
    return [action for action in door.actions if isinstance(action, RecordNotice)]


SHARED = RecordNotice(Reason.SHARED_OPENING, shared_requests=(b"a", b"b"))


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("a b open close", [SHARED]),
        ("a open b close", [SHARED]),
        ("a open close b open close", []),
        ("a b", [RecordNotice(Reason.NOT_OPENED, digest) for digest in (b"a", b"b")]),
        ("a b fail", [RecordNotice(Reason.NOT_OPENED, b"a")]),
    ],
)
def test_door_reports_grants_without_own_opening(script, expected):
    assert list_notices(script) == expected


def test_shared_opening_is_not_reported_without_anti_passback():
    assert list_notices("a b open close", has_anti_passback=False) == []
