"""The offline list for a door of 0.2.0, which takes no deltas and one schedule for each side."""

from cloud_matcher.access.policy import Cardholder
from cloud_matcher.cache.door_list import DoorList, pack_list
from cloud_matcher.cache.list_layout import ListLayout, WireFields


def pack_legacy_list(
    door_list: DoorList, nonce: bytes, issued_at: float, etag: str, revision: int
) -> bytes:
    schedules = _ScheduleTable(door_list.layout)
    entries = door_list.build_entries(door_list.cardholders.items, schedules.find_schedule_fields)
    fields = {
        "etag": etag,
        "revision": revision,
        "schedules": [list(boundaries) for boundaries in schedules.indices],
        "free_exit_schedule": None,
        "version": None,
    }
    if not entries:
        fields |= {"combinations": [], "card_key": b""}
    header = door_list.build_header(nonce, issued_at).model_copy(update=fields)
    return pack_list(header, entries.values())


class _ScheduleTable:
    """Computes and stores each distinct schedule once, since many cardholders share one."""

    def __init__(self, layout: ListLayout) -> None:
        self.indices: dict[tuple[float, ...], int] = {}
        self._layout = layout
        self._indices_by_key: dict[str, list[int]] = {}

    def find_schedule_fields(self, cardholder: Cardholder) -> WireFields | None:
        layout = self._layout
        if not (fields := layout.find_schedule_fields(cardholder)):
            return None
        if (key := repr(fields)) not in self._indices_by_key:
            schedules = [tuple(layout.compute_schedule(side, cardholder)) for side in layout.sides]
            self._indices_by_key[key] = [
                self.indices.setdefault(schedule, len(self.indices))
                for schedule in schedules
                if any(schedules)
            ]
        indices = self._indices_by_key[key]
        return {"entering": indices[0], "leaving": indices[1]} if indices else None
