"""Time a centre's start, and an enrolment or removal from its commit to the matcher's gallery."""

import argparse
import json
import time

import numpy as np

from cloud_matcher.db.faces import FaceRepository, NewPhoto
from cloud_matcher.services import people
from tests.benchmarks.measurement import read_tree_memory_mb
from tests.benchmarks.synthetic_data import PHOTOS_PER_PERSON, insert_enrolled_people
from tests.benchmarks.temporary_site import open_temporary_site, run_centre_process

CHANGE_COUNT = 20
_PAUSE_SECONDS, _POLL_SECONDS, _TIMEOUT_SECONDS = 0.2, 0.001, 10


def measure_start(harness):
    started_at = time.monotonic()
    with run_centre_process(harness) as centre:
        ready_seconds = round(time.monotonic() - started_at, 1)
        return {"centre_ready_s": ready_seconds, "centre_peak_mb": read_tree_memory_mb(centre)}


def measure_changes(harness):
    """Alternately remove and enrol one person. The centre of `harness` must be running."""
    rng, version = np.random.default_rng(0), harness.version
    faces = FaceRepository(harness.database, harness.site.keys)
    feature_space = harness.face_matcher.manifest.feature_space

    def time_update_ms(person_id, is_enrolled):
        started_at = time.perf_counter()
        find_face_matcher = harness.centre.galleries.find_face_matcher
        while (person_id in find_face_matcher(version).fitted_photos) != is_enrolled:
            assert time.perf_counter() < started_at + _TIMEOUT_SECONDS, f"{person_id} is unchanged"
            time.sleep(_POLL_SECONDS)
        duration = time.perf_counter() - started_at
        time.sleep(_PAUSE_SECONDS)
        return 1000 * duration

    durations = {"removal_ms": [], "enrolment_ms": []}
    for index in rng.choice(len(harness.cache.cardholders), CHANGE_COUNT, replace=False):
        removed = people.remove_person(harness.context, f"{index:016x}")
        durations["removal_ms"].append(time_update_ms(removed.id, is_enrolled=False))
        added = people.add_person(harness.context, {"name": f"Person {index}"})
        photos = [NewPhoto(b"", rng.standard_normal((1, 128))) for _ in range(PHOTOS_PER_PERSON)]
        faces.replace_photos(added.id, "Synthetic", feature_space, photos)
        durations["enrolment_ms"].append(time_update_ms(added.id, is_enrolled=True))
    return {
        name: {"median": round(np.median(values), 1), "max": round(max(values), 1)}
        for name, values in durations.items()
    }


def measure_gallery(person_count):
    with open_temporary_site(liveness=True, runs_centre=False) as harness:
        insert_enrolled_people(harness, person_count)
        harness.start_centre()
        changes = measure_changes(harness)
        harness.stop_centre()
        return {"people": person_count, **changes, **measure_start(harness)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("people", type=int, nargs="?", default=100_000)
    print(json.dumps(measure_gallery(parser.parse_args().people)))
