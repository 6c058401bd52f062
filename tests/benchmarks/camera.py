"""Attacks accepted, live people granted, tailgating, and the cost of the camera's checks.

Recordings play to the agent's own pipeline on a virtual clock. An attack counts as accepted if it
reaches the matcher at all, as if its subject were enrolled and always recognised.
"""

import argparse
import json
import tempfile
import time
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import cache, partial
from itertools import chain
from pathlib import Path
from unittest.mock import patch

import cv2
import numpy as np

from broker.reasons import Reason
from cloud_matcher.recognition.gallery import MatchResult
from edge_agent.camera import face_checks
from edge_agent.camera.background import BackgroundModel
from edge_agent.camera.background_store import BackgroundStore
from edge_agent.camera.motion import MotionGate
from edge_agent.camera.sampling import FaceSampler
from edge_agent.config import DoorSettings
from edge_agent.state import tailgating
from infra.evaluation.simulation import SimulatedDoor
from model_registry.extractors.embedder import Embedder
from model_registry.vision.detectors import YuNet
from model_registry.vision.liveness import LivenessDetector
from tests.harness import scenes
from tests.harness.data import require_shared_path

PRESENTATIONS = {
    "filling": "filling",
    "covering 100%": 1.0,
    "covering 85%": 0.85,
    "covering 70%": 0.7,
    "covering 55%": 0.55,
    "sliding": "sliding",
    "waving": "waving",
}


@cache
def load_model_and_gallery():
    cv2.setNumThreads(1)
    return scenes.fit_walker_gallery(scenes.load_liveness_bundle())


def is_accepted(model, images, background=None):
    door = scenes.create_door(model, background=background)
    return any(event.is_grant for event in scenes.play_images(door, images))


def present_attack(seed, attack):
    """Return whether `attack` is accepted, for each way of presenting it."""
    model, pictures = load_model_and_gallery()[0], attack.read_images()
    corridor = scenes.get_empty_corridor(3)
    results = {
        name: is_accepted(
            model, chain(corridor, scenes.hold_picture(pictures, presentation, seed=seed))
        )
        for name, presentation in PRESENTATIONS.items()
    }
    with tempfile.TemporaryDirectory() as directory:
        store = BackgroundStore(Path(directory), "door", "camera")
        is_accepted(model, corridor, BackgroundModel(store))
        images = scenes.hold_picture(pictures, "filling", seed=seed)
        results["across a restart"] = is_accepted(model, images, BackgroundModel(store))
    cut_out = scenes.hold_cut_out(pictures, model.detector, seed)
    results["cut out"] = is_accepted(model, chain(corridor, cut_out))
    return results


def measure_attacks(half):
    attacks, outcomes = scenes.list_attacks(half), defaultdict(lambda: defaultdict(list))
    with ProcessPoolExecutor() as pool:
        results = pool.map(present_attack, range(len(attacks)), attacks)
        for attack, result in zip(attacks, results, strict=True):
            for presentation, was_accepted in result.items():
                outcomes[attack.type][presentation].append(was_accepted)
    return {
        attack_type: {
            name: f"{values.count(True)} of {len(values)}" for name, values in row.items()
        }
        for attack_type, row in outcomes.items()
    }


def count_outcomes(events):
    return Counter(f"{event.kind}: {event.reason}" for event in events)


def classify_clip(events):
    if any(event.is_grant for event in events):
        return Reason.RECOGNISED
    return events[0].reason if events else "no event"


def measure_nuaa():
    model, counts = load_model_and_gallery()[0], {}
    conversions = {
        "colour": lambda image: image,
        "grey": scenes.to_monochrome,
        "tinted": partial(scenes.to_monochrome, tint=(1.2, 0.85, 1.15)),
        "half brightness": lambda image: image // 2,
    }
    for part in ("live", "spoof"):
        clips = [
            scenes.read_clip(path)
            for path in sorted(require_shared_path(f"data/nuaa/{part}").iterdir())
        ]
        for name, convert in conversions.items():
            clip_events = (
                scenes.play_images(scenes.create_door(model), map(convert, clip), 10)
                for clip in clips
            )
            counts[f"{part}, {name}"] = Counter(map(classify_clip, clip_events))
    return counts


def measure_walks():
    model, gallery = load_model_and_gallery()
    source, results = require_shared_path("data/chokepoint/walks.mp4"), {}
    with tempfile.TemporaryDirectory() as directory:
        options = "-vf scale=400:600,setsar=2 -preset veryfast -crf 20"
        narrow_path = scenes.write_video(
            Path(directory) / "a.mp4", scenes.read_video(source), options, 30
        )
        for name, path in (("plain", source), ("half width", narrow_path)):
            results[name] = scenes.create_door(model, gallery).play_recording(path)
    for gap in (0, 0.4):
        queue = scenes.build_queue(scenes.read_walk_times(), model.detector, gap)
        images = chain(scenes.get_empty_corridor(3), queue)
        results[f"queue, {gap} s apart"] = scenes.play_images(
            scenes.create_door(model, gallery), images
        )
    return {
        name: {
            "people": len({event.person for event in events if event.person}),
            **count_outcomes(events),
        }
        for name, events in results.items()
    }


def measure_tailgating():
    """Count passages, with every face granted, and with only every second or the first."""
    model, results = load_model_and_gallery()[0], {}

    def create_matcher(is_granted):
        request_indices = iter(range(10**6))
        return lambda _: MatchResult(
            Reason.RECOGNISED if is_granted(next(request_indices)) else Reason.NO_RULE
        )

    policies = {
        "all": lambda _: True,
        "every second": lambda index: index % 2 == 0,
        "first": lambda index: index == 0,
    }
    for video in ("walks", "crowd"):
        for name, is_granted in policies.items():
            door = SimulatedDoor(model, DoorSettings(), create_matcher(is_granted))
            with patch.object(tailgating, "add_passage", wraps=tailgating.add_passage) as spy:
                events = door.play_recording(require_shared_path(f"data/chokepoint/{video}.mp4"))
            events = [event for event in events if event.reason != Reason.REPEATED_REFUSALS]
            results[f"{video}, {name} granted"] = {
                "passages": spy.call_count,
                **count_outcomes(events),
            }
    return results


def measure_cost():
    """Return the milliseconds that a 720p frame takes, beyond detection, liveness and features."""
    model, gallery = load_model_and_gallery()
    door, timings = scenes.create_door(model, gallery), defaultdict(list)
    seconds, is_timing = Counter(), False

    def add_timer(function, name):
        def call_with_timer(*arguments):
            nonlocal is_timing
            if is_timing:
                return function(*arguments)
            is_timing, started_at = True, time.perf_counter()
            result = function(*arguments)
            is_timing = False
            seconds[name] += time.perf_counter() - started_at
            return result

        return call_with_timer

    def time_frame(frame, scan, process_frame=door.pipeline.process_frame):
        seconds.clear()
        started_at = time.perf_counter()
        events = process_frame(frame, scan)
        check_seconds = time.perf_counter() - started_at - seconds.total()
        timings["checks, all frames"].append(check_seconds)
        timings["identity re-checks, all frames"].append(seconds["identity"])
        timings["models, all frames"].append(seconds["models"])
        if seconds["sampling"]:
            timings["checks, frames that vote"].append(check_seconds)
            timings["models, all frames"][-1] += seconds["sampling"]
        return events

    with ExitStack() as stack:
        for owner, method, name in (
            (YuNet, "detect", "models"),
            (YuNet, "detect_coarsely", "models"),
            (MotionGate, "has_moved", "models"),
            (face_checks, "check_face_quality", "models"),
            (LivenessDetector, "compute_score", "sampling"),
            (Embedder, "extract_features", "models"),
            (FaceSampler, "verify_identity", "identity"),
        ):
            stack.enter_context(
                patch.object(owner, method, add_timer(getattr(owner, method), name))
            )
        door.pipeline.process_frame = time_frame
        scenes.play_images(door, map(scenes.crop_to_720p, scenes.read_walks()))
    return {
        name: {"frames": len(values), "mean": round(1000 * np.mean(values), 2)}
        for name, values in timings.items()
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts", nargs="*", default=["attacks", "nuaa", "walks", "tailgating", "cost"]
    )
    parser.add_argument("--half", choices=["development", "test"], default="test")
    options = parser.parse_args()
    measurements = {
        "attacks": partial(measure_attacks, options.half),
        "nuaa": measure_nuaa,
        "walks": measure_walks,
        "tailgating": measure_tailgating,
        "cost": measure_cost,
    }
    for part in options.parts:
        for name, result in measurements[part]().items():
            print(f"{part}: {name}: {json.dumps(result)}", flush=True)
