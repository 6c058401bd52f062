"""One door's offline list at one instant, and its encoding in full or as a delta."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import msgpack

from broker.cards import compute_door_digest
from broker.envelope import MAX_PAYLOAD_BYTES
from broker.messages import DoorStatus
from broker.offline_list import OfflineList
from cloud_matcher.access.enums import Factor
from cloud_matcher.access.policy import Cardholder
from cloud_matcher.cache.list_layout import ListLayout, WireFields
from cloud_matcher.cache.list_templates import ListTemplates
from cloud_matcher.cache.versioned_map import DIGEST_BYTES, VersionedMap, compute_content_digest
from cloud_matcher.credentials import format_cardholder_label
from cloud_matcher.keys import SiteKeys

MAX_INLINE_PEOPLE = 100
"""Bounds a matcher's work for one desired state."""

_MAX_INLINE_BYTES = MAX_PAYLOAD_BYTES // 2


@dataclass(frozen=True)
class DoorList:
    """Only refers to shared snapshots, so it costs nothing in proportion to the list."""

    keys: SiteKeys
    door_id: str
    layout: ListLayout
    cardholders: VersionedMap[Cardholder]
    templates: ListTemplates | None
    """None unless the list has faces."""

    last_revocation: int
    override_tag: str | None

    @property
    def version(self) -> bytes:
        """Identifies the entries, by the digests of all that they are derived from."""
        return self.layout.entries_digest + b"".join(item.digest for item in self._list_sources())

    @cached_property
    def etag(self) -> str:
        """Identifies the entries and the header."""
        generation = self.templates and self.templates.generation
        content = [self.version, self.layout.header_digest, generation, self.last_revocation]
        digest = compute_content_digest(content).hex()
        return f"{digest}.{self.override_tag}" if self.override_tag else digest

    def pack_full_list(self, nonce: bytes, issued_at: float) -> bytes:
        entries = self.build_entries(self.cardholders.items, self.layout.find_schedule_fields)
        return pack_list(self.build_header(nonce, issued_at), entries.values())

    def pack_delta(
        self, base_version: bytes, nonce: bytes, issued_at: float, max_people: int
    ) -> bytes | None:
        """Return None if `base_version` is unknown, or over `max_people` have changed since."""
        digests = [
            base_version[start : start + DIGEST_BYTES]
            for start in range(0, len(base_version), DIGEST_BYTES)
        ]
        sources = self._list_sources()
        if len(digests) != 1 + len(sources) or digests[0] != self.layout.entries_digest:
            return None
        changed_ids: set[str] = set()
        for source, digest in zip(sources, digests[1:], strict=True):
            if (keys := source.find_changed_keys(digest, max_people)) is None:
                return None
            changed_ids |= keys
        entries = self.build_entries(changed_ids, self.layout.find_schedule_fields)
        removed_ids = list(map(self._encrypt_id, changed_ids - entries.keys()))
        header = self.build_header(nonce, issued_at).model_copy(
            update={"base_version": base_version, "removed_ids": removed_ids}
        )
        return pack_list(header, entries.values())

    def pack_inline_delta(self, status: DoorStatus, issued_at: float) -> bytes | None:
        """Return the delta for the desired state that answers `status`, if one is due and fits."""
        if not status.list_version or status.list_etag == self.etag:
            return None
        delta = self.pack_delta(status.list_version, status.nonce, issued_at, MAX_INLINE_PEOPLE)
        return delta if delta and len(delta) <= _MAX_INLINE_BYTES else None

    def build_header(self, nonce: bytes, issued_at: float) -> OfflineList:
        layout = self.layout
        return OfflineList(
            nonce=nonce,
            etag=self.etag,
            revision=self.last_revocation,
            issued_at=issued_at,
            expires=layout.validity[1].timestamp(),
            combinations=[list(map(str, factors)) for factors in layout.combinations],
            schedules=layout.schedules,
            card_key=self.keys.card_key if Factor.CARD in layout.factors else b"",
            faces=self.templates.settings if self.templates else None,
            last_revocation=self.last_revocation,
            leads_out=layout.leads_out,
            free_exit_schedule=layout.free_exit_schedule,
            version=self.version,
        )

    def build_entries(
        self,
        person_ids: Iterable[str],
        find_schedule_fields: Callable[[Cardholder], WireFields | None],
    ) -> dict[str, WireFields]:
        """Return the entries of those of `person_ids` who are listed, by id."""
        entries = {}
        has_cards = Factor.CARD in self.layout.factors
        for person_id in person_ids if self.layout.factors else ():
            if not (cardholder := self.cardholders.items.get(person_id)):
                continue
            cards, template = cardholder.cards if has_cards else (), self._find_template(cardholder)
            if not ((cards or template) and (entry := find_schedule_fields(cardholder))):
                continue
            entry["holder"] = self._encrypt_id(person_id)
            entry["cards"] = [
                compute_door_digest(self._sealing_key, card) for card in sorted(cards)
            ]
            if template:
                entry["template"] = template
            if cardholder.has_extended_unlock:
                entry["is_extended"] = True
            entries[person_id] = entry
        return entries

    @cached_property
    def _sealing_key(self) -> bytes:
        return self.keys.derive_door_key(self.door_id)

    def _list_sources(self) -> list[VersionedMap[Any]]:
        if self.templates:
            return [self.cardholders, self.templates.by_person]
        return [self.cardholders] if self.layout.factors else []

    def _find_template(self, cardholder: Cardholder) -> bytes | None:
        """Return None if the template is from a photo that `cardholder` no longer has."""
        template = self.templates.by_person.items.get(cardholder.id) if self.templates else None
        if template and all(photo in cardholder.photos for photo in template.photo_ids):
            return template.encoded
        return None

    def _encrypt_id(self, person_id: str) -> bytes:
        label = format_cardholder_label(self.door_id)
        return self.keys.encrypt_deterministically(person_id.encode(), label)


def pack_list(header: OfflineList, entries: Iterable[WireFields]) -> bytes:
    return bytes(msgpack.packb(header.model_dump(exclude_none=True) | {"passes": list(entries)}))
