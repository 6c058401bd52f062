"""Measure the pipelines that need no downloaded recogniser at small sites, with both detectors.

Each gallery enrols random people from three photos each. Their other photos are the genuine
attempts, and the photos of the rest of the same set are the strangers' attempts. Prints JSON lines.
"""

import argparse
import json
from collections import Counter
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import cv2
import numpy as np
from threadpoolctl import threadpool_limits

from broker import vectors
from cloud_matcher.enrolment.photos import align_crop, detect_central_face, read_photo
from cloud_matcher.errors import PhotoError
from cloud_matcher.evaluation import datasets
from cloud_matcher.recognition.gallery import Gallery
from cloud_matcher.recognition.pipelines import GABOR_2DKDA, PIPELINES, get_pipeline
from cloud_matcher.training.builder import build_bundle, has_basis, replace_basis
from cloud_matcher.training.downloads import ModelFiles
from infra.site.settings import RecognitionSettings
from model_registry.bundle import Bundle
from model_registry.model import FaceModel
from model_registry.vision.crops import encode_face_crop
from model_registry.vision.quality import AlignedFace, check_face_quality
from tests.harness.data import SHARED_DIRECTORY

DATA_DIRECTORY = SHARED_DIRECTORY / "data"
ENROLMENT_PHOTO_COUNT = 3
TARGET_FPIR = RecognitionSettings().stranger_rate


class Person(NamedTuple):
    """Aligned faces. An unusable enrolment photo is omitted, and an unusable probe is None."""

    enrolment: list
    probes: list


def read_orl():
    """Yield the photos of people 1 to 20. Settings were chosen on the others."""
    for paths in list(datasets.list_orl_photos(DATA_DIRECTORY / "orl").values())[:20]:
        yield [read_photo(path) for path in paths]


def read_yale():
    """Yield each person's distinct photos: first the three to enrol, which are evenly lit."""
    for paths in datasets.list_yale_photos(DATA_DIRECTORY / "yale").values():
        ordered = sorted(
            paths, key=lambda path: path.suffix not in (".normal", ".happy", ".sleepy")
        )
        yield list({photo.tobytes(): photo for photo in map(read_photo, ordered)}.values())


def read_london():
    """Yield every second person. The set has two frontal photos, so two turned ones enrol."""
    views = ("neutral_front", "neutral_left_3quarter", "neutral_right_3quarter", "smiling_front")
    for directory in sorted((DATA_DIRECTORY / "london").glob("[0-9]*"))[::2]:
        yield [read_photo(directory / f"{view}.jpg") for view in views]


def read_fapa():
    """Yield the first frame of each of a person's five takes."""
    paths = sorted((DATA_DIRECTORY / "fapa/live").glob("*.mp4"))
    for prefix in sorted({path.name[:3] for path in paths}):
        yield [cv2.VideoCapture(path).read()[1] for path in paths if path.name.startswith(prefix)]


READERS_AND_SIZES = {
    "orl": (read_orl, (10, 15)),
    "yale": (read_yale, (10, 12)),
    "london": (read_london, (20, 40)),
    "fapa": (read_fapa, (10, 13)),
}


def align_person(detector, photos):
    """Align the first photos as enrolment does, and the others as a door does."""
    enrolment, probes = [], []
    for photo in photos[:ENROLMENT_PHOTO_COUNT]:
        with suppress(PhotoError):
            crop = encode_face_crop(*detect_central_face(detector, photo))
            enrolment.append(align_crop(detector, crop).aligned)
    for photo in photos[ENROLMENT_PHOTO_COUNT:]:
        result = None
        with suppress(PhotoError):
            result = check_face_quality(detector, *detect_central_face(detector, photo))
        probes.append(result.aligned if isinstance(result, AlignedFace) else None)
    return Person(enrolment, probes)


def identify_person(gallery, extractor, face):
    if face is None:
        return None
    encoded = vectors.encode_vector(extractor.extract_features(face))
    return gallery.identify_face(vectors.decode_vectors([encoded], extractor.dimensions)).person


def count_outcomes(pipeline, bundle, people, enrolled_names):
    faces = {name: people[name].enrolment for name in enrolled_names}
    if has_basis(bundle.manifest):
        bundle = Bundle(replace_basis(bundle, faces))
    extractor = FaceModel.load(bundle).extractor
    templates = {name: list(map(extractor.build_template, faces[name])) for name in faces}
    gallery = Gallery.fit(pipeline, templates, TARGET_FPIR)
    counts = Counter()
    for name, person in people.items():
        for face in person.probes if name in faces else person.enrolment + person.probes:
            match = identify_person(gallery, extractor, face)
            if name in faces:
                counts.update(
                    genuine_attempts=1,
                    genuine_admitted=int(match == name),
                    misidentified=int(match not in (None, name)),
                )
            elif face is not None:
                counts.update(stranger_attempts=1, strangers_admitted=int(match is not None))
    return counts


def measure_pipeline(pipeline, files, people, gallery_sizes):
    bundle = Bundle(build_bundle(pipeline, files, liveness=False))
    names = [name for name, person in people.items() if person.enrolment]
    rng, counts = np.random.default_rng(0), Counter()
    for size in gallery_sizes:
        counts.update(
            count_outcomes(pipeline, bundle, people, rng.permutation(names)[:size].tolist())
        )
    return {"tpir": round(counts["genuine_admitted"] / counts["genuine_attempts"], 3), **counts}


def print_results(options, detector_name, files):
    detector = FaceModel.load(Bundle(build_bundle(GABOR_2DKDA, files, liveness=False))).detector
    for set_name in options.sets:
        read_people, sizes = READERS_AND_SIZES[set_name]
        people = {
            str(index): align_person(detector, photos) for index, photos in enumerate(read_people())
        }
        for name in options.pipelines:
            result = measure_pipeline(get_pipeline(name), files, people, sizes * options.galleries)
            labels = {"detector": detector_name, "set": set_name, "pipeline": name}
            print(json.dumps(labels | result), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "pipelines", nargs="*", default=[name for name in PIPELINES if name != "sface"]
    )
    parser.add_argument("--sets", nargs="+", choices=READERS_AND_SIZES, default=READERS_AND_SIZES)
    detector_names = ("yunet", "cascade")
    parser.add_argument("--detectors", nargs="+", choices=detector_names, default=detector_names)
    parser.add_argument("--galleries", type=int, default=2, help="random galleries of each size")
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    with threadpool_limits(1), TemporaryDirectory() as empty_directory:
        directories = {"yunet": SHARED_DIRECTORY / "models", "cascade": Path(empty_directory)}
        for selected in arguments.detectors:
            print_results(arguments, selected, ModelFiles(Path(), directories[selected]))
