"""Measure CPU time for a minute of video: a real agent, the OpenCV baseline, and decoding alone.

All three read the same H.264 stream at the same time, from a real RTSP server. The scene is the
ChokePoint corridor, in which six walkers each stand at the door for three seconds.
"""

import json
import multiprocessing
import subprocess
import time
from contextlib import ExitStack

import cv2
import psutil

from infra.servers.programs import find_program
from tests.benchmarks.baselines import OpenCvBaseline
from tests.benchmarks.footage import enrol_walkers, load_corridor, load_visits
from tests.benchmarks.measurement import build_result_row, get_cpu_seconds
from tests.benchmarks.temporary_site import open_temporary_site
from tests.harness import scenes
from tests.harness.rtsp import run_rtsp_server
from tests.harness.waiting import wait_until

VISIT_COUNT = 6
WARM_UP_SECONDS, IDLE_SECONDS, ACTIVE_SECONDS = 8, 15, 60


def write_door_video(path, detector):
    corridor = load_corridor(3)

    def loop_corridor(seconds):
        return scenes.loop_images(corridor, seconds)

    frames = loop_corridor(WARM_UP_SECONDS + IDLE_SECONDS)
    for visit in load_visits(detector, 0.6)[:VISIT_COUNT]:
        frames += loop_corridor(3) + scenes.loop_images(visit, 3) + loop_corridor(4)
    options = f"-preset veryfast -tune zerolatency -b:v 2M -g {2 * scenes.FPS}"
    return scenes.write_video(path, frames + loop_corridor(3), options)


def publish_video(path, url):
    """Start ffmpeg sending `path` to the RTSP `url` in real time, and return its process."""
    options = f"-c copy -f rtsp -rtsp_transport tcp {url}".split()
    ffmpeg = find_program("ffmpeg", "ffmpeg")
    return subprocess.Popen([ffmpeg, "-v", "error", "-re", "-i", path, *options])


def open_capture(url):
    cv2.setNumThreads(1)
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)

    def try_open():
        capture = cv2.VideoCapture(url, cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, 1])
        return capture if capture.isOpened() else None

    return wait_until(try_open)


def run_decoder(url):
    capture = open_capture(url)
    while capture.grab():
        pass


def run_opencv_baseline(url):
    baseline, capture = OpenCvBaseline(), open_capture(url)
    while (frame := capture.read()[1]) is not None:
        baseline.process_frame(frame)


def measure_cpu_seconds(processes, duration_seconds):
    """Return the CPU time that each of `processes` uses in the next `duration_seconds`."""
    initial_seconds = {process: get_cpu_seconds(process) for process in processes}
    time.sleep(duration_seconds)
    return [get_cpu_seconds(process) - initial_seconds[process] for process in processes]


def measure_door_cpu():
    """Return the result rows, and print the measurements that have no baseline."""
    with open_temporary_site(liveness=True) as harness, ExitStack() as stack:
        directory = harness.site.directory.parent
        video_path = write_door_video(directory / "door.mp4", harness.model.detector)
        enrol_walkers(harness)
        server_url, _ = stack.enter_context(run_rtsp_server(directory))
        url = f"{server_url}/door"
        door = harness.add_door({"camera": url})
        baseline_processes = [
            multiprocessing.get_context("spawn").Process(target=target, args=[url])
            for target in (run_opencv_baseline, run_decoder)
        ]
        for process in baseline_processes:
            process.start()
            stack.callback(process.kill)
        agent = stack.enter_context(door.run_agent_process())
        wait_until(lambda: "is watching" in (door.state_directory / "log").read_text())
        stack.enter_context(publish_video(video_path, url))
        time.sleep(WARM_UP_SECONDS)
        processes = [psutil.Process(process.pid) for process in (agent, *baseline_processes)]
        idle_agent, _, idle_decoder = measure_cpu_seconds(processes, IDLE_SECONDS)
        ours, baseline, decoder = measure_cpu_seconds(processes, ACTIVE_SECONDS)
        granted_people = {event.person for event in door.list_events() if event.unlocked}
        pulse_count = len(door.lock.list_pulse_times())
        assert len(granted_people) == pulse_count == VISIT_COUNT, door.list_reasons()
        idle_percent = 100 * (idle_agent - idle_decoder) / IDLE_SECONDS
        details = {
            "decoding_alone_s": round(decoder, 2),
            "idle_percent_of_a_core_beyond_decoding": round(idle_percent, 1),
        }
        print(json.dumps(details))
        return [build_result_row("door_cpu", ours, baseline, "s")]


if __name__ == "__main__":
    print(*measure_door_cpu())
