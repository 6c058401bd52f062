"""Face crops, templates and trained classifiers, stored encrypted."""

import logging
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from cloud_matcher.db.connection import Executor
from cloud_matcher.errors import CentreError, PhotoError
from cloud_matcher.keys import KeyLabel, SiteKeys
from cloud_matcher.validation import generate_id
from model_registry.vision.face import Floats, Template

log = logging.getLogger(__name__)

_TEMPLATE_BATCH_SIZE = 2_000
_STORED_DTYPE = np.dtype("<f2")


class NewPhoto(NamedTuple):
    crop: bytes
    vectors: Floats


class Photo(NamedTuple):
    id: str
    person: str

    @property
    def crop_label(self) -> str:
        return KeyLabel.CROP.format(photo_id=self.id, person_id=self.person)

    def format_template_label(self, feature_space: str) -> str:
        return KeyLabel.TEMPLATE.format(
            feature_space=feature_space, photo_id=self.id, person_id=self.person
        )


class _PhotoRow(NamedTuple):
    position: int
    id: str
    person_id: str


class _TemplateRow(NamedTuple):
    photo_id: str
    view_count: int
    encrypted_vectors: bytes


class _PhotoTemplateRow(NamedTuple):
    feature_space: str
    encrypted_vectors: bytes


class FaceRepository:
    def __init__(self, executor: Executor, keys: SiteKeys) -> None:
        self._executor = executor
        self._keys = keys

    def replace_photos(
        self, person_id: str, consent: str, feature_space: str, photos: Sequence[NewPhoto]
    ) -> None:
        """Record the `consent` of `person_id`, and replace their photos with `photos`."""
        with self._executor.transaction() as transaction:
            transaction.execute("upsert_consent", person=person_id, statement=consent)
            transaction.execute("delete_photos", person_id)
            for crop, vectors in photos:
                photo = Photo(generate_id(), person_id)
                encrypted_crop = self._keys.encrypt(crop, photo.crop_label)
                transaction.execute("insert_photo", photo.id, person_id, encrypted_crop)
                FaceRepository(transaction, self._keys).upsert_template(
                    photo, feature_space, vectors
                )

    def upsert_template(self, photo: Photo, feature_space: str, vectors: Floats) -> None:
        plaintext = vectors.astype(_STORED_DTYPE).tobytes()
        encrypted = self._keys.encrypt(plaintext, photo.format_template_label(feature_space))
        self._executor.execute("upsert_template", feature_space, len(vectors), encrypted, photo.id)

    def load_crop(self, photo: Photo) -> bytes:
        """Return the JPEG of `photo`. Raises PhotoError if it is missing or corrupt."""
        encrypted = self._executor.fetch_scalar("load_crop", photo.id)
        if encrypted is not None and (crop := self._try_decrypt(encrypted, photo.crop_label)):
            return crop
        raise PhotoError("it has been removed or damaged")

    def load_templates(self, feature_space: str, photos: Iterable[Photo]) -> dict[Photo, Template]:
        """Return the templates of those `photos` that have a readable one in `feature_space`."""
        templates: dict[Photo, Template] = {}
        photos = list(photos)
        for start in range(0, len(photos), _TEMPLATE_BATCH_SIZE):
            batch = {photo.id: photo for photo in photos[start : start + _TEMPLATE_BATCH_SIZE]}
            for photo_id, view_count, encrypted in self._executor.fetch_all(
                _TemplateRow, "load_templates", feature_space, " ".join(batch)
            ):
                photo = batch[photo_id]
                label = photo.format_template_label(feature_space)
                if plaintext := self._try_decrypt(encrypted, label):
                    shape = view_count, len(plaintext) // (view_count * _STORED_DTYPE.itemsize)
                    templates[photo] = np.ndarray(shape, _STORED_DTYPE, plaintext)
        return templates

    def validate_photo(self, photo: Photo) -> None:
        """Raise CentreError unless the crop and every template of `photo` decrypt."""
        self._keys.decrypt(self._executor.fetch_scalar("load_crop", photo.id), photo.crop_label)
        for row in self._executor.fetch_all(_PhotoTemplateRow, "list_photo_templates", photo.id):
            label = photo.format_template_label(row.feature_space)
            self._keys.decrypt(row.encrypted_vectors, label)

    def list_photos(self) -> list[Photo]:
        """Return every photo, ordered by person."""
        return self._executor.fetch_all(Photo, "list_photos")

    def list_person_photos(self, person_id: str) -> list[Photo]:
        return self._executor.fetch_all(Photo, "list_person_photos", person_id)

    def list_photos_after(self, position: int) -> tuple[list[Photo], int]:
        """Return the photos added after `position`, and the position to pass next."""
        rows = self._executor.fetch_all(_PhotoRow, "list_photos_after", position)
        last_position = rows[-1].position if rows else position
        return [Photo(row.id, row.person_id) for row in rows], last_position

    def list_feature_spaces(self, person_id: str) -> list[str]:
        return self._executor.fetch_column("list_feature_spaces", person_id)

    def find_enrolled_name(self, person_id: str) -> str | None:
        """Return the name of `person_id`, or None if they have no face enrolled."""
        name: str | None = self._executor.fetch_scalar("find_enrolled_name", person_id)
        return name

    def list_unusable_photos(self, feature_space: str) -> set[Photo]:
        return set(self._executor.fetch_all(Photo, "list_unusable_photos", feature_space))

    def mark_unusable(self, photo: Photo, feature_space: str, reason: str) -> None:
        self._executor.execute("mark_unusable", feature_space, reason, photo.id)

    def find_classifier(self, version: int, fingerprint: str) -> bytes | None:
        """Return the classifier arrays of bundle `version`, if they have `fingerprint`."""
        encrypted = self._executor.fetch_scalar("find_classifier", version, fingerprint)
        if encrypted is None:
            return None
        return self._try_decrypt(encrypted, KeyLabel.CLASSIFIER.format(fingerprint=fingerprint))

    def save_classifier(
        self, version: int, fingerprint: str, arrays: bytes | None, trained_on: Collection[Photo]
    ) -> None:
        """Replace the classifier of bundle `version` with `arrays`.

        Nothing is stored if a photo of `trained_on` was deleted during training.
        """
        with self._executor.transaction() as transaction:
            photo_count = transaction.fetch_scalar(
                "lock_photos", [photo.id for photo in trained_on]
            )
            transaction.execute("delete_classifier", version)
            if arrays and photo_count == len(trained_on):
                label = KeyLabel.CLASSIFIER.format(fingerprint=fingerprint)
                encrypted = self._keys.encrypt(arrays, label)
                transaction.execute("insert_classifier", version, fingerprint, encrypted)

    def _try_decrypt(self, encrypted: bytes, label: str) -> bytes | None:
        try:
            return self._keys.decrypt(encrypted, label)
        except CentreError as error:  # one corrupt row must not deny access to everyone
            log.error("%s", error)
            return None


def group_by_person(templates: Mapping[Photo, Template]) -> dict[str, list[Template]]:
    templates_by_person = defaultdict(list)
    for photo, vectors in templates.items():
        templates_by_person[photo.person].append(vectors)
    return templates_by_person
