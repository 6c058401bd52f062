"""Measure the stranger rate of `sface` at sites whose people and strangers are of one group.

Settings are chosen on half 0 of FairFace and London, and results are reported on half 1 and FAPA.
"""

import argparse
from functools import partial

import cv2
import numpy as np
from scipy.special import ndtr

from cloud_matcher.evaluation.open_set import extract_door_vector, map_photos
from cloud_matcher.recognition.calibration import ATTEMPTS_PER_VISIT
from cloud_matcher.recognition.gallery import Gallery
from cloud_matcher.recognition.pipelines import SFACE
from cloud_matcher.training.builder import build_bundle
from cloud_matcher.training.downloads import ModelFiles
from model_registry.bundle import Bundle
from model_registry.model import FaceModel
from tests.benchmarks.calibration import TARGET_FPIR, skip_progress
from tests.harness.data import SHARED_DIRECTORY
from tests.harness.scenes import read_video

DATA_DIRECTORY = SHARED_DIRECTORY / "data"
SITE_SIZES = (1, 5, 9, 10, 30, 100)
SITES_PER_SIZE = 50
MIN_STRANGERS = 15


def extract_vectors(model, paths_by_key):
    """Return the vectors of the usable photos under each key, as photos x 1 x dimensions."""
    results = map_photos(paths_by_key, partial(extract_door_vector, model), skip_progress, "")
    vectors = {}
    for key, vector in results:
        if vector is not None:
            vectors.setdefault(key, []).append(vector)
    return {key: np.stack(rows) for key, rows in vectors.items()}


def generate_galleries(templates, size):
    """Yield random galleries of `size` of the people in `templates`."""
    rng = np.random.default_rng(0)
    for _ in range(SITES_PER_SIZE):
        people = rng.permutation(list(templates))[:size].tolist()
        yield Gallery.fit(SFACE, {person: templates[person] for person in people}, TARGET_FPIR)


def estimate_stranger_rate(gallery, impostor_vectors):
    """Return the rate per visit from a normal fit to the scores of `impostor_vectors`."""
    scores = gallery.compute_similarity(impostor_vectors)
    false_match_rate = ndtr((scores.mean() - gallery.calibration.threshold) / scores.std())
    return ATTEMPTS_PER_VISIT * len(gallery.people) * false_match_rate


def estimate_group_rate(vectors, size):
    """FairFace may show one person twice, so its false matches cannot be counted."""
    rates = [
        estimate_stranger_rate(gallery, np.delete(vectors[:, 0], gallery.people, axis=0))
        for gallery in generate_galleries(dict(enumerate(vectors[:, None])), size)
    ]
    return np.mean(rates)


def print_group_rates(name, vectors):
    scores = (vectors[:, 0] @ vectors[:, 0].T)[np.triu_indices(len(vectors), 1)]
    rates = [
        f"{size}: {estimate_group_rate(vectors, size):.3%}"
        for size in SITE_SIZES
        if size + MIN_STRANGERS <= len(vectors)
    ]
    summary = f"{len(vectors):3} faces  mean {scores.mean():.3f}  deviation {scores.std():.3f}"
    print(f"{name:23} {summary}", *rates, sep="  ", flush=True)


def report_fairface(model, half):
    for directory in sorted((DATA_DIRECTORY / "fairface").iterdir()):
        # Names are SEX_NUMBER, so sorting by number puts both sexes in each half.
        paths = sorted(directory.iterdir(), key=lambda path: int(path.stem.split("_")[1]))
        paths_by_sex = {}
        for path in np.array_split(paths, 2)[half]:
            paths_by_sex.setdefault(path.stem.split("_")[0], []).append(path)
        vectors_by_sex = extract_vectors(model, paths_by_sex)
        print_group_rates(directory.name, np.concatenate(list(vectors_by_sex.values())))
        for sex, vectors in sorted(vectors_by_sex.items()):
            print_group_rates(f"{directory.name} {sex}", vectors)


def print_counts(name, templates, attempts_by_person, sizes):
    for size in sizes:
        genuine_results, impostor_results, rates = [], [], []
        for gallery in generate_galleries(templates, size):
            impostor_attempts = []
            for person, attempts in attempts_by_person.items():
                matches = [result.person for result in gallery.identify_faces(attempts)]
                if person in gallery.people:
                    genuine_results += [match == person for match in matches]
                else:
                    impostor_results += [match is not None for match in matches]
                    impostor_attempts.append(attempts)
            rates.append(estimate_stranger_rate(gallery, np.concatenate(impostor_attempts)[:, 0]))
        print(
            f"{name:6} {size:3} people  enrolled {np.mean(genuine_results):6.1%}"
            f"  impostors {sum(impostor_results)} of {len(impostor_results)}"
            f"  estimated rate {np.mean(rates):.3%}",
            flush=True,
        )


def report_london(model, half):
    """Enrol each person's three neutral views, and probe with the three smiling views."""
    directories = sorted(path for path in (DATA_DIRECTORY / "london").iterdir() if path.is_dir())
    templates, attempts = (
        extract_vectors(
            model, {path.name: sorted(path.glob(pattern)) for path in directories[1 - half :: 2]}
        )
        for pattern in ("neutral*", "smiling*")
    )
    print_counts("London", templates, attempts, SITE_SIZES[:-1])


def report_fapa(model, _half):
    """Enrol one frame of each of three takes, and probe with three frames of each other take."""
    takes = {}
    for path in sorted((DATA_DIRECTORY / "fapa/live").iterdir()):
        frames = [extract_door_vector(model, image) for image in read_video(path, step=15)]
        takes.setdefault(path.name.split("_")[0], []).append(np.concatenate(frames[:3]))
    templates = {person: [take[:1] for take in videos[:3]] for person, videos in takes.items()}
    attempts = {person: np.stack(videos[3:]) for person, videos in takes.items()}
    print_counts("FAPA", templates, attempts, SITE_SIZES[:-2])


REPORTS = {"fairface": report_fairface, "london": report_london, "fapa": report_fapa}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", nargs="*", default=REPORTS)
    parser.add_argument("--half", type=int, choices=(0, 1), default=1)
    options = parser.parse_args()
    cv2.setNumThreads(1)
    files = ModelFiles(SHARED_DIRECTORY, SHARED_DIRECTORY / "models")
    face_model = FaceModel.load(Bundle(build_bundle(SFACE, files, liveness=False)))
    for dataset in options.datasets:
        REPORTS[dataset](face_model, options.half)
