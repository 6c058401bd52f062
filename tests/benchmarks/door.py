"""Time from a frame leaving the camera to the lock's pulse, and measure memory.

A real agent reads a 720p MJPEG stream at 15 frames a second, in which the ChokePoint walkers
step up to the door in turn, three times each. Liveness is on, and other people are synthetic.
"""

import argparse
import json
import time
from bisect import bisect_left
from collections import Counter

import numpy as np

from infra.demo import camera as demo_camera
from tests.benchmarks.footage import enrol_walkers, load_corridor, load_visits
from tests.benchmarks.measurement import read_memory_mb, read_tree_memory_mb
from tests.benchmarks.synthetic_data import insert_enrolled_people
from tests.benchmarks.temporary_site import open_temporary_site, run_centre_process

VISITS_PER_WALKER = 3


def play_visits(camera, detector):
    """Return the send time of every frame, and of each visit's first frame."""
    frame_times, visit_start_times = [], []

    def send_frames(frames):
        for frame in frames:
            camera.send_frame(frame)
            frame_times.append(time.time())

    corridor, visits = load_corridor(2), load_visits(detector, 0.8)
    while not camera.client_connected.is_set():
        send_frames(corridor[:1])
    send_frames(corridor)
    for index, visit in enumerate(visits * VISITS_PER_WALKER):
        first_frame_index = len(frame_times)
        send_frames(visit + corridor[: 15 + index % 2])
        visit_start_times.append(frame_times[first_frame_index])
    return frame_times, visit_start_times


def compute_percentiles_ms(seconds):
    return {f"p{rank}": round(1000 * np.percentile(seconds, rank), 1) for rank in (50, 95)}


def get_latest_before(sorted_times, timestamp):
    return sorted_times[bisect_left(sorted_times, timestamp) - 1]


def measure_door(person_count):
    demo_camera.FPS = 15
    with open_temporary_site(liveness=True) as harness, demo_camera.RenderedCamera() as camera:
        enrol_walkers(harness)
        door = harness.add_door()
        harness.stop_centre()
        insert_enrolled_people(harness, person_count - len(harness.cache.cardholders))
        started_at = time.monotonic()
        with run_centre_process(harness) as centre:
            ready_seconds = time.monotonic() - started_at
            with door.run_agent_process(camera.url) as agent:
                frame_times, visit_start_times = play_visits(camera, harness.model.detector)
                agent_peak_mb, centre_peak_mb = read_memory_mb(agent), read_tree_memory_mb(centre)
                camera.close_streams()
        grants = [event for event in door.list_events() if event.unlocked]
        last_frame_latencies, first_frame_latencies = [], []
        for pulse_at, grant in zip(door.lock.list_pulse_times(), grants, strict=True):
            # `latency_ms` counts from the decoding of the last frame that the door used.
            decoded_at = pulse_at - grant.latency_ms / 1000
            last_frame_latencies.append(pulse_at - get_latest_before(frame_times, decoded_at))
            first_frame_latencies.append(
                pulse_at - get_latest_before(visit_start_times, decoded_at)
            )
        return {
            "people": person_count,
            "pulses": len(grants),
            "reasons": Counter(door.list_reasons()),
            "last_frame_to_pulse_ms": compute_percentiles_ms(last_frame_latencies),
            "first_frame_to_pulse_ms": compute_percentiles_ms(first_frame_latencies),
            "centre_ready_s": round(ready_seconds, 1),
            "agent_peak_mb": agent_peak_mb,
            "centre_peak_mb": centre_peak_mb,
        }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("people", type=int, nargs="*", default=[10_000, 100_000])
    for person_count in parser.parse_args().people:
        print(json.dumps(measure_door(person_count)), flush=True)
