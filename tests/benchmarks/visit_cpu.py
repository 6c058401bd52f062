"""Measure the CPU time of a ChokePoint walk from first sight to the request, on decoded frames.

Both sides start at the first frame in which the OpenCV baseline detects the walker. The baseline
runs its whole recipe on every frame until it has as many usable frames as a request needs. Any
frame whose face is near enough counts as usable for it, whatever its quality and liveness.
"""

import json
import math
import time
from itertools import dropwhile
from statistics import fmean

import cv2

from edge_agent.camera.capture import Frame
from edge_agent.camera.frame_selection import MIN_SAMPLE_COUNT
from edge_agent.config import CameraSettings
from model_registry.model import FaceModel
from tests.benchmarks.baselines import OpenCvBaseline
from tests.benchmarks.footage import load_corridor
from tests.benchmarks.measurement import build_result_row
from tests.harness import scenes

NEAR_FACE_PIXELS = CameraSettings().near_face * 720
ROUND_COUNT = 2


def load_walk(baseline, start_seconds, end_seconds):
    images = map(scenes.crop_to_720p, scenes.read_walks(start_seconds, end_seconds))
    return list(dropwhile(lambda image: baseline.find_largest_face(image) is None, images))


def measure_pipeline(model, corridor, walk):
    """Return the CPU seconds until the first request."""
    door = scenes.create_door(model)
    for frame in scenes.to_frames(corridor):
        door.process_frame(frame)
    started_at = time.process_time()
    for index, image in enumerate(walk, len(corridor)):
        frame = Frame(image, index / scenes.FPS)
        if frame.at - door.last_frame_at >= door.pipeline.get_frame_interval():
            door.process_frame(frame)
        if any(event.is_grant for event in door.events):
            return time.process_time() - started_at
    raise AssertionError(f"the walk gave no request: {door.events}")


def measure_baseline(baseline, walk):
    """Return the CPU seconds until `MIN_SAMPLE_COUNT` frames were usable, and the frame count."""
    started_at, usable_count = time.process_time(), 0
    for frame_count, image in enumerate(walk, 1):
        if (face := baseline.process_frame(image)) is not None:
            usable_count += math.sqrt(face[2] * face[3]) >= NEAR_FACE_PIXELS
        if usable_count == MIN_SAMPLE_COUNT:
            return time.process_time() - started_at, frame_count
    raise AssertionError(f"the baseline found only {usable_count} usable frames")


def compare_visit_cpu():
    """Return the result row, and print the baseline's mean frame count."""
    model = FaceModel.load(scenes.load_liveness_bundle())
    baseline, corridor, results = OpenCvBaseline(), load_corridor(1.5), []
    for times in scenes.read_walk_times().values():
        walk = load_walk(baseline, *times)
        rounds = [
            (
                measure_pipeline(model, corridor, walk),
                *measure_baseline(baseline, walk),
            )
            for _ in range(ROUND_COUNT)
        ]
        results.append(list(map(min, zip(*rounds, strict=True))))
    our_seconds, baseline_seconds, frame_count = map(fmean, zip(*results, strict=True))
    print(json.dumps({"walks": len(results), "baseline_frames_per_walk": round(frame_count, 1)}))
    return [build_result_row("visit_cpu", 1000 * our_seconds, 1000 * baseline_seconds, "ms")]


if __name__ == "__main__":
    cv2.setNumThreads(1)
    print(json.dumps(compare_visit_cpu()))
