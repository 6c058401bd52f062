"""Applying changes of photos to an incremental gallery."""

from collections.abc import Callable, Collection, Set
from dataclasses import replace
from typing import cast

from cloud_matcher.cache.face_matcher import FaceMatcher, compute_generation
from cloud_matcher.db.faces import Photo, group_by_person
from cloud_matcher.recognition.cosine_index import BLOCK_SIZE
from cloud_matcher.recognition.gallery import IncrementalGallery
from model_registry.vision.face import Template


def update_face_matcher(
    face_matcher: FaceMatcher,
    person_ids: Collection[str] | None,
    load_templates: Callable[[Set[Photo]], dict[Photo, Template]],
    stranger_rate: float,
) -> FaceMatcher:
    """Return `face_matcher` with the current photos of `person_ids`, or of everyone if None."""
    gallery, generation = cast("IncrementalGallery", face_matcher.gallery), face_matcher.generation
    cardholders, fitted_photos = face_matcher.cardholders, dict(face_matcher.fitted_photos)
    # The cache's thread may change `cardholders`, which `list` reads atomically.
    person_ids = sorted({*list(cardholders), *fitted_photos} if person_ids is None else person_ids)
    # A block at a time, so that the templates of a large site are never all in memory.
    for start in range(0, len(person_ids), BLOCK_SIZE):
        changes = {}
        for person_id in person_ids[start : start + BLOCK_SIZE]:
            photo_ids = cardholder.photos if (cardholder := cardholders.get(person_id)) else ()
            if tuple(photo_ids) != fitted_photos.get(person_id, ()):
                changes[person_id] = tuple(photo_ids)
        if not changes:
            continue
        templates = load_templates(
            {Photo(photo_id, person_id) for person_id in changes for photo_id in changes[person_id]}
        )
        removed_ids = [photo for person_id in changes for photo in fitted_photos.pop(person_id, ())]
        generation = compute_generation(generation, (photo.id for photo in templates), removed_ids)
        templates_by_person = dict.fromkeys(changes, ()) | group_by_person(templates)
        for person_id, photo_ids in changes.items():
            if len(loaded := templates_by_person[person_id]) == len(photo_ids) > 0:
                # The cardholder's own tuple, which saves a copy for each person.
                fitted_photos[person_id] = photo_ids
            elif loaded:
                fitted_photos[person_id] = tuple(
                    photo_id for photo_id in photo_ids if Photo(photo_id, person_id) in templates
                )
        gallery = gallery.update_people(templates_by_person, stranger_rate)
    return replace(
        face_matcher, gallery=gallery, fitted_photos=fitted_photos, generation=generation
    )
