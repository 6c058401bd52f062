"""Door policies and the rules that apply them. Priority: lockdown, hold, schedule, credential.

The fire input overrides all of these. The door handles it locally, without a request.
"""

from collections.abc import Sequence, Set
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import NamedTuple

from broker.messages import LEASE_SECONDS
from broker.peer_messages import compute_override_tag
from broker.reasons import CREDENTIAL_MODES, FREE_ACCESS_MODES, Reason
from cloud_matcher.access.enums import (
    AuthenticationMode,
    Direction,
    DoorMode,
    DoorOverride,
    Factor,
    OfflineMode,
    PassbackMode,
    PassbackOutageMode,
)
from cloud_matcher.access.reason_text import describe_reason
from cloud_matcher.access.schedule import Calendar, WeeklySchedule


class AccessDecision(NamedTuple):
    reason: Reason
    rule: str
    """A description of the rule that decided. It never names a person."""

    waived_reason: Reason | None = None
    """On a grant, the denial that was not enforced. On an exit, why entry would be denied."""

    @property
    def is_granted(self) -> bool:
        return self.reason is Reason.RECOGNISED or self.reason in FREE_ACCESS_MODES


@dataclass(frozen=True)
class NamedSchedule:
    name: str
    hours: WeeklySchedule


@dataclass(frozen=True)
class AccessLevel:
    """A group's access to a zone. Without a `schedule` it applies at all times."""

    group_id: str
    group_name: str
    schedule: NamedSchedule | None = None


@dataclass(frozen=True, slots=True)
class Cardholder:
    """A person as access decisions see them. Cards and PINs are keyed digests."""

    id: str
    suspended: bool = False
    valid_from: datetime | None = None
    valid_until: datetime | None = None
    groups: Sequence[str] = ()
    cards: Sequence[bytes] = ()
    photos: Sequence[str] = ()
    pin: bytes | None = None
    duress_pin: bytes | None = None
    encrypted_panel_number: bytes | None = None
    has_extended_unlock: bool = False

    @property
    def factors(self) -> set[Factor]:
        credentials = {Factor.FACE: self.photos, Factor.CARD: self.cards, Factor.PIN: self.pin}
        return {factor for factor, credential in credentials.items() if credential}


@dataclass(frozen=True)
class AntiPassback:
    duration: timedelta
    """How long an entry without an exit blocks the next entry."""

    mode: PassbackMode = PassbackMode.HARD
    outage_mode: PassbackOutageMode = PassbackOutageMode.DENY
    exempt_group_ids: frozenset[str] = frozenset()

    def is_exempt(self, cardholder: Cardholder) -> bool:
        return not self.exempt_group_ids.isdisjoint(cardholder.groups)


@dataclass(frozen=True)
class DoorPolicy:
    calendar: Calendar
    zone_id: str
    zone_name: str
    access_levels: Sequence[AccessLevel] = ()
    anti_passback: AntiPassback | None = None
    direction: Direction = Direction.IN
    authentication: AuthenticationMode = AuthenticationMode.FACE_OR_CARD
    mode: DoorMode = DoorMode.NORMAL
    unlock_schedule: NamedSchedule | None = None
    hold: DoorOverride | None = None
    hold_until: datetime | None = None
    lockdown: str | None = None
    """The scope of the lockdown in force: the site, the zone or this door."""

    offline_mode: OfflineMode = OfflineMode.CARDS
    has_panel: bool = False
    """Whether the door sends a cardholder's number to an access panel instead of driving a lock."""

    sends_snapshots: bool = False
    has_free_exit: bool = False
    """Whether any cardholder may pass outwards, whatever their status and groups."""
    requires_first_person: bool = False
    """Whether each period of `unlock_schedule` leaves the door locked until someone has entered."""

    first_entry_at: datetime | None = None
    """When the last such entry was granted."""

    pending_open_until: datetime | None = None
    """The deadline of an open hold that the door has not confirmed yet."""

    override_ids: frozenset[str] = frozenset()
    """The uncommitted lockdowns and suspensions that cover this door."""

    is_restore_held: bool = False
    """Whether `lockdown` is that of a restored site, which may lack later revocations."""

    @property
    def override_tag(self) -> str | None:
        return compute_override_tag(self.override_ids)

    def reverse_direction(self) -> "DoorPolicy":
        """Return the policy of the door's opposite side."""
        direction = Direction.OUT if self.direction is Direction.IN else Direction.IN
        return replace(self, direction=direction)

    def format_local_time(self, timestamp: datetime) -> str:
        return f"{timestamp.astimezone(self.calendar.time_zone):%Y-%m-%d %H:%M}"


def get_effective_mode(policy: DoorPolicy, now: datetime) -> AccessDecision:
    """Return the door's mode at `now`, which applies to everyone."""
    if policy.lockdown:
        return AccessDecision(Reason.LOCKDOWN, f"Lockdown of {policy.lockdown}")
    if policy.mode is DoorMode.SHADOW:
        return AccessDecision(Reason.SHADOW, "Shadow mode")
    if policy.pending_open_until and now < policy.pending_open_until:
        return AccessDecision(Reason.KEPT_OPEN, "Kept open by an operator")
    if policy.hold_until and now < policy.hold_until:
        reason = Reason.KEPT_OPEN if policy.hold is DoorOverride.OPEN else Reason.KEPT_LOCKED
        until = policy.format_local_time(policy.hold_until)
        return AccessDecision(reason, f"Kept {policy.hold} by an operator until {until}")
    if (schedule := policy.unlock_schedule) and schedule.hours.contains(now, policy.calendar):
        if policy.requires_first_person and not _has_first_entry(policy, schedule.hours, now):
            rule = f"Locked during {schedule.name} until the first person has entered"
            return AccessDecision(Reason.AWAITING_FIRST_PERSON, rule)
        return AccessDecision(Reason.UNLOCKED_BY_SCHEDULE, f"Unlocked during {schedule.name}")
    return AccessDecision(Reason.NORMAL, "")


def _has_first_entry(policy: DoorPolicy, hours: WeeklySchedule, now: datetime) -> bool:
    """Return whether the first entry precedes `now`, in the same period of `hours`."""
    if policy.first_entry_at is None or policy.first_entry_at > now:
        return False
    entry_periods = hours.find_periods(policy.first_entry_at, policy.calendar)
    return not entry_periods.isdisjoint(hours.find_periods(now, policy.calendar))


def is_first_entry(policy: DoorPolicy, decision: AccessDecision, now: datetime) -> bool:
    """Return whether `decision` grants the entry that the unlock schedule is waiting for."""
    return (
        decision.is_granted
        and policy.direction is Direction.IN
        and get_effective_mode(policy, now).reason is Reason.AWAITING_FIRST_PERSON
    )


def compute_unlock_seconds(policy: DoorPolicy, now: datetime) -> float:
    """Return the whole seconds from `now` that the door stays unlocked, up to `LEASE_SECONDS`."""
    for second in range(int(LEASE_SECONDS) + 1):
        if not get_effective_mode(policy, now + timedelta(seconds=second)).is_granted:
            return float(max(second - 1, 0))
    return LEASE_SECONDS


def check_authorisation(
    policy: DoorPolicy, cardholder: Cardholder, now: datetime
) -> AccessDecision:
    """Decide whether `cardholder`, once authenticated, may pass the door at `now`."""
    decision = _check_entry(policy, cardholder, now)
    if policy.direction is Direction.OUT:
        decision = _check_exit(policy, decision)
    if decision.is_granted and policy.has_panel and not cardholder.encrypted_panel_number:
        return AccessDecision(Reason.NO_PANEL_NUMBER, "This door hands a number to another panel")
    return decision


def is_denied_during_outage(policy: DoorPolicy, cardholder: Cardholder) -> bool:
    """Return whether anti-passback denies `cardholder` when their history is unavailable."""
    anti_passback = policy.anti_passback
    return (
        anti_passback is not None
        and policy.direction is Direction.IN
        and anti_passback.mode is PassbackMode.HARD
        and anti_passback.outage_mode is PassbackOutageMode.DENY
        and not anti_passback.is_exempt(cardholder)
    )


def _check_exit(policy: DoorPolicy, entry: AccessDecision) -> AccessDecision:
    """Decide an exit, given the decision on the same cardholder's `entry`."""
    rule = f"They may leave {policy.zone_name} at any time"
    if entry.is_granted:
        return AccessDecision(Reason.RECOGNISED, rule)
    if policy.has_free_exit or entry.reason is Reason.OUTSIDE_HOURS:
        rule += f". Entry would be refused: {describe_reason(entry.reason)}"
        return AccessDecision(Reason.RECOGNISED, rule, entry.reason)
    return entry


def _check_entry(policy: DoorPolicy, cardholder: Cardholder, now: datetime) -> AccessDecision:
    zone = policy.zone_name
    if cardholder.suspended:
        return AccessDecision(Reason.SUSPENDED, "Suspended")
    if cardholder.valid_from and now < cardholder.valid_from:
        start = policy.format_local_time(cardholder.valid_from)
        return AccessDecision(Reason.NOT_YET_VALID, f"Access begins {start}")
    if cardholder.valid_until and now >= cardholder.valid_until:
        end = policy.format_local_time(cardholder.valid_until)
        return AccessDecision(Reason.EXPIRED, f"Access ended {end}")
    levels = [level for level in policy.access_levels if level.group_id in cardholder.groups]
    if not levels:
        return AccessDecision(Reason.NO_RULE, f"None of their groups has a rule for {zone}")
    for level in levels:
        if not level.schedule or level.schedule.hours.contains(now, policy.calendar):
            return AccessDecision(Reason.RECOGNISED, _format_access_level(level, zone))
    rules = "; ".join(_format_access_level(level, zone) for level in levels)
    return AccessDecision(Reason.OUTSIDE_HOURS, rules)


def check_factors(
    policy: DoorPolicy, presented: Set[Factor], cardholder: Cardholder | None
) -> AccessDecision | None:
    """Return None if `presented` satisfies `policy`.

    Otherwise return SECOND_FACTOR_NEEDED if another factor of `cardholder` could satisfy it, or
    WRONG_FACTOR if none could.
    """
    authentication = policy.authentication
    if authentication.is_met_by(presented):
        return None
    available = presented | (cardholder.factors if cardholder else set(Factor))
    is_usable = presented == {Factor.PIN} or any(map(authentication.accepts, presented))
    can_complete = is_usable and authentication.is_met_by(available)
    reason = Reason.SECOND_FACTOR_NEEDED if can_complete else Reason.WRONG_FACTOR
    return AccessDecision(reason, f"This door takes {authentication.description}")


def apply_mode_override(mode: AccessDecision, by_credential: AccessDecision) -> AccessDecision:
    """Combine the door's effective `mode` with the decision on the credential alone."""
    if mode.reason in CREDENTIAL_MODES:
        return by_credential
    if mode.reason is Reason.SHADOW:
        reason = Reason.SHADOW if by_credential.is_granted else by_credential.reason
        return AccessDecision(reason, f"{mode.rule}: {by_credential.rule}")
    return mode


def _format_access_level(level: AccessLevel, zone_name: str) -> str:
    period = f"during {level.schedule.name}" if level.schedule else "at any time"
    return f"{level.group_name} may enter {zone_name} {period}"
