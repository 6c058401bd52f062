"""Time the search of 100,000 people against faiss's exact `IndexFlatIP`."""

import json
from statistics import mean

import numpy as np

from cloud_matcher.recognition.gallery import Gallery
from cloud_matcher.recognition.linear_algebra import normalise_vectors
from cloud_matcher.recognition.pipelines import SFACE
from tests.benchmarks.measurement import build_result_row, time_call

PERSON_COUNT, REQUEST_COUNT, BATCH_SIZE = 100_000, 160, 32


def generate_requests(faces, rng):
    """Return requests of three frames, which differ about as much as those of a real visit."""
    probes = faces[rng.choice(len(faces), REQUEST_COUNT)]
    probes[::10] = rng.standard_normal(probes[::10].shape)  # a tenth are impostors
    probes += 0.7 * rng.standard_normal(probes.shape, dtype=np.float32)
    return probes + 0.3 * rng.standard_normal((REQUEST_COUNT, 3, 128), dtype=np.float32)


def compare_search():
    """Time requests of one vector on both sides, and print the times for three frames."""
    import faiss  # noqa: PLC0415

    faiss.omp_set_num_threads(1)
    # By default faiss scans once for each of 32 queries, which is five times slower than its BLAS
    # path. That path is slower for a few queries. The threshold counts queries x dimensions.
    faiss.cvar.distance_compute_blas_threshold = 8 * 128
    rng = np.random.default_rng(0)
    faces = rng.standard_normal((PERSON_COUNT, 1, 128), dtype=np.float32)
    gallery = Gallery.fit(SFACE, {str(index): [face] for index, face in enumerate(faces)}, 0.001)
    threshold, margin = gallery.calibration.threshold, gallery.calibration.margin
    faiss_index = faiss.IndexFlatIP(128)
    faiss_index.add(normalise_vectors(faces[:, 0]))

    def search_faiss(batch):
        """Return the best two people for each frame, as the margin requires."""
        return faiss_index.search(normalise_vectors(batch).reshape(-1, 128), 2)

    def compare_requests(name, requests, batch_size):
        batches = np.split(requests, len(requests) // batch_size)
        ours, baseline = measure_mean_ms([gallery.identify_faces, search_faiss], batches)
        return build_result_row(name, ours / batch_size, baseline / batch_size, "ms")

    visits = generate_requests(faces, rng)
    requests = visits[:, :1]
    answers = zip(gallery.identify_faces(requests), *search_faiss(requests), strict=True)
    for result, (best, second), (index, _) in answers:
        is_recognised = best >= threshold and second <= best - margin
        assert result.person == (str(index) if is_recognised else None)
        assert abs(result.score - best) < 1e-5
    sizes = {"search": 1, "search_batch": BATCH_SIZE}
    three_frame_rows = [compare_requests(name, visits[:64], size) for name, size in sizes.items()]
    print(json.dumps({"three_frames": three_frame_rows}))
    return [compare_requests(name, requests, size) for name, size in sizes.items()]


def measure_mean_ms(functions, batches, round_count=5):
    """Return each function's mean time for a batch in its median round, so impostors count."""
    rounds = [
        [mean(time_call(function, batch) for batch in batches) for function in functions]
        for _ in range(round_count)
    ]
    return 1000 * np.median(rounds, axis=0)
