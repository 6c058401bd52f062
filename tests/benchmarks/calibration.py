"""Measure each pipeline's impostor acceptance rate at several gallery sizes, and on ORL.

LFW is split by person. Settings are chosen on half 0, and results are reported on half 1.
"""

import argparse
import hashlib
from functools import partial

import cv2
import numpy as np
from threadpoolctl import threadpool_limits

from cloud_matcher.evaluation import datasets
from cloud_matcher.evaluation.open_set import enrol_photos, extract_door_vector, map_photos
from cloud_matcher.recognition.gallery import Gallery
from cloud_matcher.recognition.pipelines import PIPELINES, get_pipeline
from cloud_matcher.training.builder import build_bundle
from cloud_matcher.training.downloads import ModelFiles
from infra.site.settings import RecognitionSettings
from model_registry.bundle import Bundle
from tests.harness.data import SHARED_DIRECTORY

TARGET_FPIR = RecognitionSettings().stranger_rate
GALLERIES_PER_SIZE = 3


def skip_progress(items, total, label):
    return items


def list_lfw_splits(half):
    """Return the enrolment, genuine and impostor photos of the people in `half`, 0 or 1."""
    directory = SHARED_DIRECTORY / "data/lfw"
    return [
        {
            name: paths
            for name, paths in datasets.list_split_photos(directory, split).items()
            if hashlib.sha256(name.encode()).digest()[0] % 2 == half
        }
        for split in ("enrol", "probes", "strangers")
    ]


def list_orl_splits():
    """Return the same splits: 20 people enrol five photos each, and 20 are impostors."""
    people = list(datasets.list_orl_photos(SHARED_DIRECTORY / "data/orl").items())
    enrolment_photos = {name: paths[:5] for name, paths in people[:20]}
    genuine_photos = {name: paths[5:10] for name, paths in people[:20]}
    return enrolment_photos, genuine_photos, dict(people[20:])


def identify_person(gallery, probe):
    return None if probe is None else gallery.identify_face(probe).person


def print_error_rates(pipeline, dataset_name, splits, gallery_sizes):
    enrolment_photos, *probe_splits = splits
    files = ModelFiles(SHARED_DIRECTORY, SHARED_DIRECTORY / "models")
    bundle = Bundle(build_bundle(pipeline, files, liveness=False))
    model, templates = enrol_photos(enrolment_photos, pipeline, bundle, skip_progress)
    genuine_probes, impostor_probes = (
        map_photos(photos, partial(extract_door_vector, model), skip_progress, "")
        for photos in probe_splits
    )
    rng = np.random.default_rng(0)
    for size in [*(size for size in gallery_sizes if size >= pipeline.min_people), len(templates)]:
        genuine_results, impostor_results, thresholds = [], [], []
        for _ in range(GALLERIES_PER_SIZE if size < len(templates) else 1):
            people = rng.permutation(sorted(templates))[:size].tolist()
            subset = {person: templates[person] for person in people}
            gallery = Gallery.fit(pipeline, subset, TARGET_FPIR)
            thresholds.append(gallery.calibration.threshold)
            genuine_results += [
                identify_person(gallery, probe) == person
                for person, probe in genuine_probes
                if person in subset
            ]
            impostor_results += [
                identify_person(gallery, probe) is not None for _, probe in impostor_probes
            ]
        print(
            f"{pipeline.name:15} {dataset_name:6} {size:4} people"
            f"  threshold {np.mean(thresholds):.3f}"
            f"  enrolled {genuine_results.count(True) / len(genuine_results):6.1%}"
            f"  impostors {impostor_results.count(True)} of {len(impostor_results)}",
            flush=True,
        )
    scores = gallery.compute_similarity(
        np.concatenate([probe for _, probe in impostor_probes if probe is not None])
    )
    print(f"{'':22} impostor scores: mean {scores.mean():.3f}, deviation {scores.std():.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pipelines", nargs="*", default=PIPELINES)
    parser.add_argument("--half", type=int, choices=(0, 1), default=1)
    options = parser.parse_args()
    cv2.setNumThreads(1)
    with threadpool_limits(1):
        for name in options.pipelines:
            print_error_rates(get_pipeline(name), "LFW", list_lfw_splits(options.half), (1, 10, 40))
            if options.half == 1:
                print_error_rates(get_pipeline(name), "ORL", list_orl_splits(), ())
