"""What a door's policy contributes to its offline list, whoever the cardholders are."""

from dataclasses import replace
from datetime import datetime
from functools import lru_cache

from cloud_matcher.access.enums import Direction, DoorMode, Factor, OfflineMode
from cloud_matcher.access.intervals import compute_access_intervals
from cloud_matcher.access.policy import Cardholder, DoorPolicy, is_denied_during_outage
from cloud_matcher.cache.versioned_map import compute_content_digest

WireFields = dict[str, object]
"""Keyed by wire key, since a model for each entry of a large list would be slow."""

_MAX_LAYOUTS = 4096


def get_listed_content(cardholder: Cardholder) -> object:
    """Return everything in `cardholder` that an entry at any door can depend on."""
    return [
        cardholder.suspended,
        _get_validity_fields(cardholder),
        sorted(cardholder.groups),
        sorted(cardholder.cards),
        sorted(cardholder.photos),
        cardholder.has_extended_unlock,
    ]


class ListLayout:
    """Has two schedules for each group, one per side. An entry names those of its groups.

    Entries thus depend neither on `validity` nor on hours, holidays, holds or lockdowns, and a
    renewal or a change to those replaces only the schedules. `feature_space` is that of the
    available face templates, if any.
    """

    def __init__(
        self, policy: DoorPolicy, validity: tuple[datetime, datetime], feature_space: str | None
    ) -> None:
        self.validity = validity
        self.sides = (policy, policy.reverse_direction())
        self.leads_out = policy.direction is Direction.OUT
        self.combinations = _list_combinations(policy, has_faces=feature_space is not None)
        self.factors = {factor for factors in self.combinations for factor in factors}
        levels = policy.access_levels if self.factors else ()
        group_ids = sorted({level.group_id for level in levels})
        self._group_indices = {group_id: 2 * index for index, group_id in enumerate(group_ids)}
        # Anti-passback depends on all of a cardholder's groups, so it is applied to each entry.
        sides = [replace(side, anti_passback=None) for side in self.sides]
        self.schedules = [
            self.compute_schedule(side, Cardholder("", groups=[group_id]))
            for group_id in group_ids
            for side in sides
        ]
        self.free_exit_schedule = None
        if policy.has_free_exit and self.factors:
            outward_side = sides[0] if self.leads_out else sides[1]
            self.free_exit_schedule = self.compute_schedule(outward_side, Cardholder(""))

        passback = policy.anti_passback
        self.entries_digest = compute_content_digest(
            [
                sorted(self.factors),
                feature_space,
                group_ids,
                self.leads_out,
                policy.has_free_exit,
                passback
                and [passback.mode, passback.outage_mode, sorted(passback.exempt_group_ids)],
            ]
        )
        """Covers everything here that an entry depends on."""

        self.header_digest = compute_content_digest(
            [self.combinations, self.schedules, self.free_exit_schedule, validity[1].timestamp()]
        )

    def compute_schedule(self, side: DoorPolicy, cardholder: Cardholder) -> list[float]:
        boundaries = compute_access_intervals(side, cardholder, *self.validity)
        return list(map(datetime.timestamp, boundaries))

    def find_schedule_fields(self, cardholder: Cardholder) -> WireFields | None:
        """Return the fields that say when `cardholder` may pass, or None if they never may."""
        has_expired = cardholder.valid_until and cardholder.valid_until <= self.validity[0]
        has_free_exit = self.free_exit_schedule is not None
        groups = () if cardholder.suspended else cardholder.groups
        indices = sorted(self._group_indices[key] for key in groups if key in self._group_indices)
        if not has_free_exit and (has_expired or not indices):
            return None
        fields = _get_validity_fields(cardholder)
        for offset, key in enumerate(("entering", "leaving")):
            is_denied = is_denied_during_outage(self.sides[offset], cardholder)
            fields[key] = [] if is_denied else [index + offset for index in indices]
        return fields


def get_layout(
    policy: DoorPolicy,
    validity: tuple[datetime, datetime],
    feature_space: str | None,
    *,
    has_exit_side: bool,
) -> ListLayout:
    """Return the layout for `policy`, which doors with equivalent policies share."""
    policy = replace(
        policy,
        access_levels=tuple(policy.access_levels),
        # Free exit lists every cardholder, which a door with no way out does not need.
        has_free_exit=policy.has_free_exit and (has_exit_side or policy.direction is Direction.OUT),
        first_entry_at=None,
        override_ids=frozenset(),
    )
    return _create_layout(policy, validity, feature_space)


_create_layout = lru_cache(maxsize=_MAX_LAYOUTS)(ListLayout)


def _list_combinations(policy: DoorPolicy, *, has_faces: bool) -> list[list[Factor]]:
    is_disabled = policy.offline_mode is OfflineMode.LOCKED or policy.mode is DoorMode.SHADOW
    # A restored site that is held may contain people who have been erased since its backup.
    if is_disabled or policy.has_panel or policy.is_restore_held:
        return []
    available = {Factor.CARD, Factor.FACE} if has_faces else {Factor.CARD}
    combinations = policy.authentication.combinations
    return sorted(sorted(factors) for factors in combinations if factors <= available)


def _get_validity_fields(cardholder: Cardholder) -> WireFields:
    fields: WireFields = {}
    if cardholder.valid_from:
        fields["valid_from"] = cardholder.valid_from.timestamp()
    if cardholder.valid_until:
        fields["valid_until"] = cardholder.valid_until.timestamp()
    return fields
