"""Matching the face vectors of access requests against one version's gallery."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from broker import vectors
from broker.errors import WireError
from broker.messages import AccessRequest
from broker.reasons import Reason
from cloud_matcher.access.enums import OfflineMode
from cloud_matcher.access.policy import Cardholder, DoorPolicy
from cloud_matcher.recognition.gallery import Gallery, MatchResult
from model_registry.manifest import Manifest

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class FaceMatcher:
    """Stateless between requests, so it never retains an impostor's vectors."""

    manifest: Manifest
    dimensions: int
    gallery: Gallery
    cardholders: Mapping[str, Cardholder]
    """The cache's live mapping, which reflects a removal before the gallery does."""

    fitted_photos: Mapping[str, Sequence[str]]
    """The ids of the photos that the gallery was fitted on, by person id."""

    generation: str
    """The same in every process that has fitted this version on these photos."""

    def is_enrolled(self, cardholder: Cardholder) -> bool:
        """Return whether the gallery has `cardholder`, from photos that they all still have."""
        photo_ids = self.fitted_photos.get(cardholder.id)
        return photo_ids is not None and all(photo in cardholder.photos for photo in photo_ids)

    def identify_faces(self, requests: Sequence[AccessRequest]) -> list[MatchResult]:
        """Return a result for each of `requests`, in order."""
        errors = list(map(self._check_request, requests))
        valid = [request for request, error in zip(requests, errors, strict=True) if not error]
        matches = iter(self._match_batch(valid) if valid else ())
        return [MatchResult(error) if error else next(matches) for error in errors]

    def _check_request(self, request: AccessRequest) -> Reason | None:
        if request.feature_space != self.manifest.feature_space:
            return Reason.WRONG_MODEL
        if self.manifest.liveness and not (request.live or request.monochrome):
            return Reason.LIVENESS_UNCHECKED
        return None if request.vectors else Reason.BAD_VECTOR

    def _match_batch(self, requests: Sequence[AccessRequest]) -> list[MatchResult]:
        try:
            encoded = [vector for request in requests for vector in request.vectors or ()]
            frames = vectors.decode_vectors(encoded, self.dimensions)
        except WireError as error:
            if len(requests) > 1:
                return [match for request in requests for match in self._match_batch([request])]
            log.warning("Refused a request: %s", error)
            return [MatchResult(Reason.BAD_VECTOR)]
        probes = frames.reshape(len(requests), -1, self.dimensions)
        return list(map(self._reject_if_removed, self.gallery.identify_faces(probes)))

    def _reject_if_removed(self, match: MatchResult) -> MatchResult:
        if match.person is None:
            return match
        cardholder = self.cardholders.get(match.person)
        return match if cardholder and self.is_enrolled(cardholder) else MatchResult(Reason.UNKNOWN)


def compute_generation(
    previous: str, added_photo_ids: Iterable[str], removed_photo_ids: Iterable[str] = ()
) -> str:
    """Return the generation after `previous`. It is a sum, so any order of changes agrees."""
    checksum = int(previous, 16) + sum(int(photo_id, 16) for photo_id in added_photo_ids)
    checksum -= sum(int(photo_id, 16) for photo_id in removed_photo_ids)
    return f"{checksum % 2**48:x}"


def compute_list_etag(revision: int, policy: DoorPolicy, face_matcher: FaceMatcher | None) -> str:
    """Return a tag that changes whenever the offline list of a door with `policy` would."""
    has_faces = policy.offline_mode is OfflineMode.FACES
    generation = face_matcher.generation if face_matcher and has_faces else None
    return ".".join(filter(None, (str(revision), generation, policy.override_tag)))
