"""Open-set evaluation: TPIR and FPIR at the threshold that a site would calibrate."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np

from broker import vectors
from cloud_matcher.enrolment.photos import align_crop, detect_central_face, read_photo
from cloud_matcher.errors import CentreError, PhotoError
from cloud_matcher.evaluation.datasets import PhotosByPerson, list_split_photos
from cloud_matcher.evaluation.metrics import ProgressCallback, Proportion
from cloud_matcher.recognition.gallery import Gallery, Templates
from cloud_matcher.recognition.pipelines import Pipeline
from cloud_matcher.training.builder import MAX_BASIS_PEOPLE, needs_basis, replace_basis
from model_registry.bundle import Bundle
from model_registry.model import FaceModel
from model_registry.vision.crops import encode_face_crop
from model_registry.vision.face import Floats, Image
from model_registry.vision.quality import QualityIssue, check_face_quality

Result = TypeVar("Result")


@dataclass(frozen=True)
class ProbeResult:
    """The result for one photo. With no usable face, scores are -inf. Field names are JSON keys."""

    person: str
    admitted_as: str | None = None
    nearest: str | None = None
    best_score: float = -np.inf
    own_score: float = -np.inf


@dataclass(frozen=True)
class OpenSetResult:
    pipeline: str
    people: int
    threshold: float
    probes: list[ProbeResult]
    strangers: list[ProbeResult]

    @property
    def proportions(self) -> dict[str, Proportion]:
        def count_matches(
            results: list[ProbeResult], predicate: Callable[[ProbeResult], bool]
        ) -> Proportion:
            return Proportion(sum(map(predicate, results)), len(results))

        return {
            "tpir": count_matches(self.probes, lambda probe: probe.admitted_as == probe.person),
            "fpir": count_matches(self.strangers, lambda probe: probe.admitted_as is not None),
            "misidentified": count_matches(
                self.probes, lambda probe: probe.admitted_as not in (None, probe.person)
            ),
            "rank1": count_matches(self.probes, lambda probe: probe.nearest == probe.person),
            "no_usable_face": count_matches(
                self.probes + self.strangers, lambda probe: probe.nearest is None
            ),
        }


def evaluate_open_set(
    root: Path, pipeline: Pipeline, bundle: Bundle, stranger_rate: float, progress: ProgressCallback
) -> OpenSetResult:
    enrol, probes, impostors = (
        list_split_photos(root, split) for split in ("enrol", "probes", "strangers")
    )
    if unenrolled := probes.keys() - enrol.keys():
        raise CentreError(f"{min(unenrolled)} is in probes/ but not in enrol/")
    if enrolled := impostors.keys() & enrol.keys():
        raise CentreError(f"{min(enrolled)} is in both strangers/ and enrol/")

    # Calibrate before reading any probe or impostor, so that they cannot affect the threshold.
    model, templates = enrol_photos(enrol, pipeline, bundle, progress)
    gallery = Gallery.fit(pipeline, templates, stranger_rate)
    if gallery.calibration is None:
        raise CentreError(
            f"{len(gallery.people)} people could be enrolled. {pipeline.size_limit_text}"
        )

    def evaluate_groups(groups: PhotosByPerson, label: str) -> list[ProbeResult]:
        person_vectors = map_photos(groups, partial(extract_door_vector, model), progress, label)
        return [evaluate_probe(gallery, person, vector) for person, vector in person_vectors]

    results = evaluate_groups(probes, "Probes"), evaluate_groups(impostors, "Strangers")
    return OpenSetResult(
        pipeline.name, len(gallery.people), gallery.calibration.threshold, *results
    )


def enrol_photos(
    groups: PhotosByPerson, pipeline: Pipeline, bundle: Bundle, progress: ProgressCallback
) -> tuple[FaceModel, Templates]:
    """Return the model and templates that a centre would have after enrolling `groups`."""
    model = FaceModel.load(bundle)
    faces: dict[str, list[Image]] = {}
    for person, face in map_photos(
        groups, partial(_align_enrolment_face, model), progress, "Enrolling"
    ):
        if face is not None:
            faces.setdefault(person, []).append(face)
    if needs_basis(model.manifest, pipeline, len(faces)):
        model = FaceModel.load(
            Bundle(replace_basis(bundle, dict(list(faces.items())[:MAX_BASIS_PEOPLE])))
        )
    with ThreadPoolExecutor(os.cpu_count()) as executor:
        results = executor.map(
            lambda images: [model.extractor.build_template(face) for face in images], faces.values()
        )
        templates = dict(zip(faces, progress(results, len(faces), "Templates"), strict=True))
    return model, templates


def extract_door_vector(model: FaceModel, photo: Image) -> Floats:
    """Return `photo`'s vector as a matcher receives it: quality-checked and quantised."""
    result = check_face_quality(model.detector, *detect_central_face(model.detector, photo))
    if isinstance(result, QualityIssue):
        raise PhotoError(result.value)
    encoded = vectors.encode_vector(model.extractor.extract_features(result.aligned))
    return vectors.decode_vectors([encoded], model.extractor.dimensions)


def evaluate_probe(gallery: Gallery, person: str, frames: Floats | None) -> ProbeResult:
    if frames is None:
        return ProbeResult(person)
    [scores] = gallery.compute_similarity(frames)
    genuine_score = scores[gallery.people.index(person)] if person in gallery.people else -np.inf
    match = gallery.identify_face(frames)
    return ProbeResult(
        person,
        match.person,
        gallery.get_nearest_person(frames),
        float(scores.max()),
        float(genuine_score),
    )


def _align_enrolment_face(model: FaceModel, photo: Image) -> Image:
    return align_crop(
        model.detector, encode_face_crop(*detect_central_face(model.detector, photo))
    ).aligned


def map_photos(
    groups: PhotosByPerson,
    function: Callable[[Image], Result],
    progress: ProgressCallback,
    label: str,
) -> list[tuple[str, Result | None]]:
    """Apply `function` to each photo, giving its person and result, or None for no usable face."""

    def process_photo(path: Path) -> Result | None:
        # An undecodable file is an error in the data set, and must not count as a rejection.
        try:
            photo = read_photo(path)
        except PhotoError as error:
            raise CentreError(f"{path}: {error}") from error
        try:
            return function(photo)
        except PhotoError:
            return None

    people = [person for person, paths in groups.items() for _ in paths]
    with ThreadPoolExecutor(os.cpu_count()) as executor:
        results = executor.map(process_photo, [path for paths in groups.values() for path in paths])
        return list(zip(people, progress(results, len(people), label), strict=True))
