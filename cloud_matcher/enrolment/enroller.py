"""Building templates from photos, and rejecting photos that would admit the wrong person."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from cloud_matcher.db.connection import Transaction
from cloud_matcher.db.faces import FaceRepository, NewPhoto
from cloud_matcher.enrolment.extraction import FaceExtractor
from cloud_matcher.errors import MemoryLimitError, PhotoError
from cloud_matcher.keys import SiteKeys
from cloud_matcher.workers.pool import PHOTO_WORKERS
from model_registry.registry import Registry, RegistryEntry
from model_registry.vision.face import Floats

MAX_PHOTOS_PER_PERSON = 20
# Cosine similarities for SFace, the only extractor that is accurate enough with so few photos.
# Photos of two different people reach the first about once in 1,000 pairs, and their centroids
# reach the second about once in 100 million.
_SAME_PERSON_THRESHOLD = 0.37
_DUPLICATE_THRESHOLD = 0.6


class Enroller:
    """Serves one enrolment or one import, and loads each enrolled face only once."""

    def __init__(self, registry: Registry, entry: RegistryEntry, keys: SiteKeys) -> None:
        bundle_bytes = registry.load_bundle(entry.version).read_bytes()
        self._extractor = FaceExtractor(bundle_bytes, PHOTO_WORKERS)
        self._manifest = entry.manifest
        self._keys = keys
        self._feature_space = entry.manifest.feature_space
        self._last_photo_position = 0
        self._enrolled_names: dict[str, str] = {}
        """The people that this instance enrolled, whom a dry run does not commit."""

        self._index_by_person: dict[str, int] = {}
        self._centroids = np.zeros((1, entry.card.speed.dimensions), dtype=np.float32)

    def extract_features(self, image: bytes, *, is_crop: bool = False) -> NewPhoto:
        """Extract the face in `image`: a file's content, or a door's crop. Thread-safe.

        Raises PhotoError if `image` is unusable, and WorkerError if another attempt may succeed.
        """
        try:
            face = self._extractor.extract_face(image, is_crop=is_crop)
        except MemoryLimitError as error:
            raise PhotoError(f"{error}; save it smaller, or as a JPEG") from error
        return NewPhoto(face.crop, face.vectors)

    def enrol_person(
        self,
        transaction: Transaction,
        person_id: str,
        name: str,
        consent: str,
        photos: Mapping[str, NewPhoto],
    ) -> None:
        """Replace the photos of `person_id` with `photos`, which are keyed by file name.

        Raises PhotoError if they show several people, or a face that someone else has enrolled.
        """
        if not 1 <= len(photos) <= MAX_PHOTOS_PER_PERSON:
            raise PhotoError(f"give 1 to {MAX_PHOTOS_PER_PERSON} photos, not {len(photos)}")
        faces = FaceRepository(transaction, self._keys)
        if self._manifest.extractor == "sface":
            vectors = np.stack([photo.vectors[0] for photo in photos.values()])
            _require_one_person(vectors, list(photos))
            # Without the lock, two concurrent enrolments of one face would not detect each other.
            transaction.acquire_advisory_lock("enrolment")
            self._load_new_faces(faces)
            for other_id in self._list_duplicates(_compute_centroid(vectors)) - {person_id}:
                if other := self._enrolled_names.get(other_id) or faces.find_enrolled_name(
                    other_id
                ):
                    raise PhotoError(f"this face is enrolled already, as {other}")
            self._set_centroids([person_id] * len(vectors), vectors)
            self._enrolled_names[person_id] = name
        faces.replace_photos(person_id, consent, self._feature_space, list(photos.values()))

    def _load_new_faces(self, faces: FaceRepository) -> None:
        photos, last_position = faces.list_photos_after(self._last_photo_position)
        if templates := faces.load_templates(self._feature_space, photos):
            vectors = np.array([template[0] for template in templates.values()]).astype(np.float32)
            self._set_centroids([photo.person for photo in templates], vectors)
        self._last_photo_position = last_position

    def _set_centroids(self, person_ids: Sequence[str], vectors: Floats) -> None:
        """Replace the centroids of `person_ids`, which has an id for each row of `vectors`."""
        known = self._index_by_person
        row_indices = [known.setdefault(person_id, len(known)) for person_id in person_ids]
        if len(known) > len(self._centroids):
            self._centroids = np.pad(self._centroids, ((0, len(known)), (0, 0)))
        indices, labels = np.unique(row_indices, return_inverse=True)
        rows = np.arange(len(labels))
        sums = csr_array((np.ones(len(rows), np.float32), (labels, rows))) @ vectors
        self._centroids[indices] = sums / np.linalg.norm(sums, axis=1, keepdims=True)

    def _list_duplicates(self, centroid: Floats) -> set[str]:
        indices = np.flatnonzero(self._centroids @ centroid >= _DUPLICATE_THRESHOLD)
        person_ids = list(self._index_by_person) if len(indices) else []
        return {person_ids[index] for index in indices}


def _require_one_person(vectors: Floats, file_names: list[str]) -> None:
    count, labels = connected_components(vectors @ vectors.T >= _SAME_PERSON_THRESHOLD)
    if count > 1:
        clusters = (", ".join(np.array(file_names)[labels == label]) for label in range(count))
        raise PhotoError(
            f"the photos seem to show {count} people, so keep only one of these sets: "
            + " | ".join(clusters)
        )


def _compute_centroid(vectors: Floats) -> Floats:
    """Return the mean of `vectors`, scaled to unit length."""
    mean: Floats = vectors.mean(axis=0)
    return mean / np.float32(np.linalg.norm(mean))
