"""One gallery's face templates, encoded for offline lists."""

from typing import NamedTuple

from broker import vectors
from broker.offline_list import FaceMatchSettings
from cloud_matcher.cache.face_matcher import FaceMatcher
from cloud_matcher.cache.versioned_map import VersionedMap


class ListedTemplate(NamedTuple):
    photo_ids: list[str]
    """Sorted. They identify `encoded`, whose last bits can differ between processors."""

    encoded: bytes


class ListTemplates(NamedTuple):
    generation: str
    settings: FaceMatchSettings | None
    """None if the gallery cannot be used offline."""

    by_person: VersionedMap[ListedTemplate]


def update_templates(previous: ListTemplates | None, face_matcher: FaceMatcher) -> ListTemplates:
    """Return the templates of `face_matcher`, encoding only those that `previous` lacks."""
    generation = face_matcher.generation
    if previous and previous.generation == generation:
        return previous
    by_person = previous.by_person if previous else VersionedMap(_get_photo_ids)
    gallery = face_matcher.gallery
    fitted_photos = face_matcher.fitted_photos if gallery.has_templates else {}
    removed_ids = by_person.items.keys() - fitted_photos.keys()
    changes: dict[str, ListedTemplate | None] = dict.fromkeys(removed_ids)
    for person_id in fitted_photos:
        photo_ids = sorted(fitted_photos[person_id])
        if not (listed := by_person.items.get(person_id)) or listed.photo_ids != photo_ids:
            encoded = vectors.encode_vector(gallery.get_template(person_id))
            changes[person_id] = ListedTemplate(photo_ids, encoded)
    settings = None
    if fitted_photos and (calibration := gallery.calibration):
        settings = FaceMatchSettings(
            feature_space=face_matcher.manifest.feature_space,
            dimensions=face_matcher.dimensions,
            needs_liveness=bool(face_matcher.manifest.liveness),
            threshold=calibration.threshold,
            margin=calibration.margin,
        )
    return ListTemplates(generation, settings, by_person.apply_changes(changes))


def _get_photo_ids(template: ListedTemplate) -> object:
    return template.photo_ids
