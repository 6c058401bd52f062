"""Deciding access requests. Requests that arrive together share one pass over the gallery."""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import NamedTuple

from broker.messages import AccessRequest, AccessResponse
from broker.reasons import Reason
from cloud_matcher.access.decision import (
    AccessAttempt,
    AccessOutcome,
    decide_access,
    identify_cardholder,
    list_presented_factors,
)
from cloud_matcher.access.enums import Factor
from cloud_matcher.access.policy import AccessDecision, Cardholder, DoorPolicy, is_first_entry
from cloud_matcher.cache.freshness import CATCH_UP_SECONDS
from cloud_matcher.cache.galleries import GalleryManager
from cloud_matcher.cache.site import SiteCache
from cloud_matcher.credentials import compute_pin_digest, decrypt_panel_number
from cloud_matcher.db.access import HistoryKey, load_access_history, write_access_history
from cloud_matcher.db.card_enrolments import record_card_read
from cloud_matcher.db.connection import Database
from cloud_matcher.db.control_state import raise_duress_alarm
from cloud_matcher.decision_details import DecisionDetails
from cloud_matcher.keys import SiteKeys
from cloud_matcher.matcher.card_enrolment import (
    ENROLMENT_DENIAL,
    EnrolmentRead,
    find_enrolment_read,
)
from cloud_matcher.matcher.cards import CardLookup
from cloud_matcher.matcher.fair_queue import DatabaseWorkerPool, FairQueue
from cloud_matcher.metrics import Metrics
from cloud_matcher.recognition.gallery import MatchResult

_MAX_BATCH_SIZE = 32
_QUEUE_CAPACITY = 5000
_STALE_POLL_SECONDS = 0.005
# A matcher that stalls while it holds a cardholder's lock delays them by less than a second.
_LOCK_IDLE_TIMEOUT_SECONDS = 0.75


class QueuedRequest(NamedTuple):
    door_id: str
    request: AccessRequest
    digest: bytes
    received_at: float


class DecisionWorker:
    """Runs on the MQTT thread and never blocks it: `workers` take requests that need Postgres."""

    def __init__(
        self,
        database: Database,
        keys: SiteKeys,
        cache: SiteCache,
        galleries: GalleryManager,
        cards: CardLookup,
        workers: DatabaseWorkerPool,
        metrics: Metrics,
        send_response: Callable[[str, AccessResponse, DecisionDetails], None],
    ) -> None:
        self._database = database
        self._keys = keys
        self._cache = cache
        self._galleries = galleries
        self._cards = cards
        self._workers = workers
        self._metrics = metrics
        self._send_response = send_response
        self._queue = FairQueue[QueuedRequest](_QUEUE_CAPACITY, metrics.count_overloaded)
        self._discard_at = math.inf

    def submit_request(self, queued: QueuedRequest) -> None:
        # Doors resend unanswered requests, which must not multiply a backlog.
        self._queue.put(queued.door_id, queued, key=queued.digest)

    def process_batch(self) -> float:
        """Decide a batch of queued requests, and return the seconds until the next one is due.

        While the cache is stale, a batch waits for `CATCH_UP_SECONDS` and is then discarded.
        """
        if self._queue.is_empty:
            return math.inf
        if is_stale := self._cache.freshness.stale_reason:
            self._discard_at = min(self._discard_at, time.monotonic() + CATCH_UP_SECONDS)
            if time.monotonic() < self._discard_at:
                return _STALE_POLL_SECONDS
        batch, self._discard_at = self._queue.get_batch(_MAX_BATCH_SIZE), math.inf
        if not is_stale:
            self._decide_batch(batch)
        return 0

    def _decide_batch(self, batch: list[QueuedRequest]) -> None:
        matches = self._match_faces(batch)
        for queued in batch:
            if policy := self._cache.doors.get(queued.door_id):
                respond = partial(self._respond, queued, matches.get(queued.digest))
                needs_database = (
                    queued.request.pin or policy.anti_passback or self._find_enrolment_read(queued)
                )
                if needs_database and not self._database.is_unavailable:
                    self._workers.submit(queued.door_id, partial(respond, can_query=True))
                else:
                    respond(can_query=False)

    def _match_faces(self, batch: list[QueuedRequest]) -> dict[bytes, MatchResult]:
        """Return the match for each request whose door accepts its face, by request digest."""
        by_version: dict[int | None, dict[bytes, AccessRequest]] = {}
        for door_id, request, digest, _ in batch:
            policy = self._cache.doors.get(door_id)
            if request.vectors and policy and policy.authentication.accepts(Factor.FACE):
                by_version.setdefault(request.bundle, {})[digest] = request
        matches: dict[bytes, MatchResult] = {}
        for version, requests in by_version.items():
            if face_matcher := self._galleries.find_face_matcher(version):
                results = face_matcher.identify_faces(list(requests.values()))
                matches.update(zip(requests, results, strict=True))
            else:
                matches |= dict.fromkeys(requests, MatchResult(Reason.WRONG_MODEL))
        return matches

    def _respond(
        self, queued: QueuedRequest, match: MatchResult | None, *, can_query: bool
    ) -> None:
        """Decide from the cache as it is now, which may have changed while `queued` waited."""
        door_id, request, digest, received_at = queued
        last_revocation = self._cache.freshness.last_revocation
        if not (policy := self._cache.doors.get(door_id)):
            return
        if request.is_exit:
            policy = policy.reverse_direction()
        attempt = self._build_attempt(queued, policy, match, can_query=can_query)
        now = self._cache.freshness.get_datetime()
        decision = self._decide(queued, policy, attempt, now, can_query=can_query)
        first_entry_at = now.timestamp() if is_first_entry(policy, decision, now) else None
        details = _build_details(
            request,
            match,
            attempt,
            decision,
            first_entry_at,
            is_uncounted=bool(policy.anti_passback) and not can_query,
        )
        has_panel_number = policy.has_panel and decision.is_granted
        cardholder = self._cache.cardholders.get(details.person or "")
        is_extended = decision.is_granted and cardholder and cardholder.has_extended_unlock
        response = AccessResponse(
            request=digest,
            granted=decision.is_granted,
            reason=decision.reason,
            encrypted_details=details.encrypt(self._keys),
            panel_number=decrypt_panel_number(self._keys, cardholder) if has_panel_number else None,
            is_extended=True if is_extended and not policy.has_panel else None,
            last_revocation=last_revocation,
            override_tag=policy.override_tag,
        )
        self._send_response(door_id, response, details)
        self._metrics.decisions.labels(decision.reason).inc()
        self._metrics.decision_seconds.observe(time.monotonic() - received_at)
        # The door's event also raises this alarm, but that event may never arrive.
        if details.duress and details.person and can_query:
            raise_duress_alarm(self._database, door_id, details.person, digest)

    def _find_enrolment_read(self, queued: QueuedRequest) -> EnrolmentRead | None:
        return find_enrolment_read(self._cache, self._keys, queued.door_id, queued.request)

    def _build_attempt(
        self,
        queued: QueuedRequest,
        policy: DoorPolicy,
        match: MatchResult | None,
        *,
        can_query: bool,
    ) -> AccessAttempt:
        request = queued.request
        face: Cardholder | Reason | None = None
        if match and match.person:
            face = self._cache.cardholders.get(match.person, Reason.UNKNOWN)
        elif match:
            face = match.reason
        read = self._find_enrolment_read(queued) if can_query else None
        if read and record_card_read(self._database, read.session_id, read.digests):
            # Not counted as a guess, so that issuing several cards does not block the reader.
            attempt = identify_cardholder(policy, request, face, read.previous_holder)
            attempt = replace(attempt, card_denial=ENROLMENT_DENIAL)
        else:
            card = None
            if request.card and policy.authentication.accepts(Factor.CARD):
                is_exit = bool(request.is_exit)
                card = self._cards.identify_card(queued.door_id, request.card, is_exit=is_exit)
            attempt = identify_cardholder(policy, request, face, card)
        if attempt.cardholder and request.pin:
            digest = compute_pin_digest(self._keys, attempt.cardholder.id, request.pin)
            return replace(attempt, pin_digest=digest)
        return attempt

    def _decide(
        self,
        queued: QueuedRequest,
        policy: DoorPolicy,
        attempt: AccessAttempt,
        now: datetime,
        *,
        can_query: bool,
    ) -> AccessDecision:
        result = decide_access(policy, attempt, now, None)
        if isinstance(result, AccessOutcome):
            return result.decision
        if not can_query:
            return result.fallback
        key = HistoryKey(result.cardholder_id, queued.door_id, queued.digest)
        with self._database.transaction() as transaction:
            transaction.acquire_advisory_lock(key.person_id, _LOCK_IDLE_TIMEOUT_SECONDS)
            history = load_access_history(transaction, policy, key, checks_pin=result.checks_pin)
            decision, writes = decide_access(policy, attempt, now, history)
            write_access_history(transaction, policy, key, attempt.pin_digest, writes)
        return decision


def _build_details(
    request: AccessRequest,
    match: MatchResult | None,
    attempt: AccessAttempt,
    decision: AccessDecision,
    first_entry_at: float | None,
    *,
    is_uncounted: bool,
) -> DecisionDetails:
    scored_match = None if attempt.face_denial is Reason.MONOCHROME else match
    return DecisionDetails(
        rule=decision.rule,
        waived_reason=decision.waived_reason,
        is_uncounted=is_uncounted or None,
        factors="+".join(list_presented_factors(request)),
        leaving=bool(request.is_exit),
        duress=attempt.is_duress,
        person=attempt.cardholder.id if attempt.cardholder else None,
        feature_space=request.feature_space if match else None,
        score=scored_match.score if scored_match else None,
        threshold=scored_match.threshold if scored_match else None,
        first_entry_at=first_entry_at,
    )
