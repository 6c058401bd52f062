"""Measure the agent's memory over an hour of frames with 360 visits, as 720p MJPEG.

The frames are encoded beforehand, so this process takes little CPU time from the agent.
"""

import argparse
import json
import time
from collections import Counter
from itertools import cycle, groupby, islice

import cv2
import psutil

from infra.demo.camera import RenderedCamera
from tests.benchmarks.footage import enrol_walkers, load_corridor, load_visits
from tests.benchmarks.measurement import get_cpu_seconds, read_memory_mb
from tests.benchmarks.temporary_site import open_temporary_site
from tests.harness.scenes import FPS

VISIT_COUNT, CORRIDOR_FRAME_COUNT, FRAMES_PER_VISIT = 360, 110, 150


def encode_frames(frames):
    return [cv2.imencode(".jpg", frame)[1].tobytes() for frame in frames]


def count_admitted_visits(events):
    """Count runs of unlocks for one person, since consecutive visits are by different people."""
    return len(list(groupby(event.person for event in events if event.unlocked)))


def measure_memory(speed, visit_count):
    corridor, resident_mb = encode_frames(load_corridor(3)), []
    with open_temporary_site(liveness=True) as harness, RenderedCamera() as camera:
        visits = list(map(encode_frames, load_visits(harness.model.detector, 8 / FPS)))
        enrol_walkers(harness)
        door = harness.add_door()
        with door.run_agent_process(camera.url) as agent:
            camera.client_connected.wait()
            next_frame_at, initial_cpu_seconds = time.monotonic(), time.process_time()
            for visit_number, visit in enumerate(islice(cycle(visits), visit_count), 1):
                for index in range(FRAMES_PER_VISIT):
                    jpegs = corridor if index < CORRIDOR_FRAME_COUNT else visit
                    with camera.frame_ready:
                        camera.jpeg = jpegs[index % len(jpegs)]
                        camera.frame_ready.notify_all()
                    next_frame_at += 1 / FPS / speed
                    time.sleep(max(next_frame_at - time.monotonic(), 0))
                if visit_number % 60 == 0:
                    resident_mb.append(read_memory_mb(agent, "VmRSS"))
            peak_mb = read_memory_mb(agent)
            cpu_seconds = {
                "agent": round(get_cpu_seconds(psutil.Process(agent.pid)), 1),
                "camera_and_centre": round(time.process_time() - initial_cpu_seconds, 1),
            }
            camera.close_streams()
        return {
            "mb_after_each_60_visits": resident_mb,
            "peak_mb": peak_mb,
            "cpu_s": cpu_seconds,
            "visits": visit_count,
            "visits_admitted": count_admitted_visits(door.list_events()),
            "pulses": len(door.lock.list_pulse_times()),
            "reasons": Counter(door.list_reasons()),
        }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--speed", type=float, default=12, help="1 is real time")
    parser.add_argument("--visits", type=int, default=VISIT_COUNT, help="10 s of frames each")
    options = parser.parse_args()
    print(json.dumps(measure_memory(options.speed, options.visits)))
