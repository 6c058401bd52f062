"""Access decisions from the door's offline list, for when no matcher responds."""

from dataclasses import dataclass, replace

import numpy as np

from broker import vectors
from broker.cards import UnknownCardLimiter, compute_door_digest, list_site_digests
from broker.messages import AccessRequest
from broker.offline_list import OfflineEntry, OfflineList
from broker.reasons import Reason
from model_registry.scoring import compute_median_scores, find_best_matches
from model_registry.vision.face import Floats


@dataclass(frozen=True)
class OfflineDecision:
    reason: Reason
    factors: str = ""
    encrypted_cardholder_id: bytes | None = None
    score: float | None = None
    threshold: float | None = None
    is_extended: bool = False

    @property
    def granted(self) -> bool:
        return self.reason is Reason.RECOGNISED


class OfflineAuthoriser:
    def __init__(self, offline_list: OfflineList, sealing_key: bytes) -> None:
        self.offline_list = offline_list
        self._sealing_key = sealing_key
        entries, faces = offline_list.entries, offline_list.faces
        self._entries_by_card = {card: entry for entry in entries for card in entry.cards}
        self._face_entries = [entry for entry in entries if entry.template]
        templates = [entry.template for entry in entries if entry.template]
        self._templates = (
            _decode_unit_vectors(templates, faces.dimensions) if faces and templates else None
        )

    def decide_access(
        self, request: AccessRequest, now: float, card_limiter: UnknownCardLimiter
    ) -> OfflineDecision | None:
        """Decide `request` at `now`, by the centre's clock.

        Return None if the list is not valid then, or covers no factor of `request`. It has no PINs.
        """
        offline_list = self.offline_list
        if not (offline_list.can_grant and offline_list.issued_at <= now < offline_list.expires):
            return None
        results: dict[str, OfflineEntry | Reason] = {}
        decision = OfflineDecision(Reason.NO_ANSWER)
        if face_result := self._match_face(request):
            results["face"], decision = face_result
        if request.card and any("card" in factors for factors in offline_list.combinations):
            results["card"] = self._match_card(request.card, now, card_limiter)
        if not results:
            return None

        decision = replace(decision, factors="+".join(results))
        if denials := [result for result in results.values() if isinstance(result, Reason)]:
            return replace(decision, reason=denials[-1])
        entries = [result for result in results.values() if isinstance(result, OfflineEntry)]
        if (entry := entries[0]) is not entries[-1]:
            return replace(decision, reason=Reason.FACTORS_DISAGREE)
        reason = Reason.RECOGNISED
        if not any(set(factors) <= results.keys() for factors in offline_list.combinations):
            reason = Reason.SECOND_FACTOR_NEEDED
        if not offline_list.is_scheduled(entry, now, is_exit=bool(request.is_exit)):
            reason = Reason.NOT_LISTED
        return replace(
            decision,
            reason=reason,
            encrypted_cardholder_id=entry.encrypted_cardholder_id,
            is_extended=bool(entry.is_extended),
        )

    def _match_card(
        self, number: str, now: float, card_limiter: UnknownCardLimiter
    ) -> OfflineEntry | Reason:
        if card_limiter.is_limit_reached(now):
            return Reason.TOO_MANY_GUESSES
        site_digests = list_site_digests(self.offline_list.card_key, number)
        digests = [compute_door_digest(self._sealing_key, digest) for digest in site_digests]
        if entry := next(filter(None, map(self._entries_by_card.get, digests)), None):
            return entry
        card_limiter.record_read(digests[0], now)
        return Reason.NOT_LISTED

    def _match_face(
        self, request: AccessRequest
    ) -> tuple[OfflineEntry | Reason, OfflineDecision] | None:
        """Return the entry or the denial's reason, and a decision that holds the score."""
        settings = self.offline_list.faces
        if not (settings and request.vectors) or self._templates is None:
            return None
        if request.feature_space != settings.feature_space or (
            settings.needs_liveness and not (request.live or request.monochrome)
        ):
            return None
        if request.monochrome and ["face"] in self.offline_list.combinations:
            return Reason.MONOCHROME, OfflineDecision(Reason.NO_ANSWER)
        similarity = _decode_unit_vectors(request.vectors, settings.dimensions) @ self._templates.T
        [match] = find_best_matches(
            compute_median_scores(similarity)[None], settings.threshold, settings.margin
        )
        decision = OfflineDecision(
            Reason.NO_ANSWER, score=match.score, threshold=settings.threshold
        )
        if not match.meets_threshold:
            return Reason.UNKNOWN, decision
        return self._face_entries[
            match.person_index
        ] if match.meets_margin else Reason.AMBIGUOUS, decision


def _decode_unit_vectors(encoded: list[bytes], dimensions: int) -> Floats:
    rows = vectors.decode_vectors(encoded, dimensions)
    unit_rows: Floats = rows / np.linalg.norm(rows, axis=1, keepdims=True)
    return unit_rows
