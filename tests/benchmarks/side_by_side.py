"""Measure rows against their baselines, print a table, and write build/bench.json.

The arguments name the rows, and default to all. faiss and face_recognition come from build/peers,
where `make bench` installs them.
"""

import argparse
import json
import sys
from pathlib import Path

import cv2
from threadpoolctl import threadpool_limits

from infra.cli.output import print_table
from tests.benchmarks.door_cpu import measure_door_cpu
from tests.benchmarks.frame_to_vector import compare_frame_to_vector
from tests.benchmarks.gabor import compare_gabor
from tests.benchmarks.matcher import measure_throughput
from tests.benchmarks.search import compare_search
from tests.benchmarks.visit_cpu import compare_visit_cpu

BUILD_DIRECTORY = Path(__file__).parents[2] / "build"
# Each function returns the rows that it has target ratios for.
BENCHMARKS = {
    compare_frame_to_vector: {"frame_to_vector": 2.5, "frame_to_vector_dlib": 12},
    compare_visit_cpu: {"visit_cpu": 4},
    measure_door_cpu: {"door_cpu": 5},
    compare_gabor: {"gabor": 10},
    compare_search: {"search": 2, "search_batch": 2},
    measure_throughput: {"matcher": 0.6},
}
TARGET_RATIOS = {name: ratio for targets in BENCHMARKS.values() for name, ratio in targets.items()}


def parse_row_names():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help=", ".join(TARGET_RATIOS))
    names = set(parser.parse_args().rows or TARGET_RATIOS)
    if unknown_names := names - TARGET_RATIOS.keys():
        parser.error(f"unknown rows {sorted(unknown_names)}; choose from {list(TARGET_RATIOS)}")
    return names


def main():
    names = parse_row_names()
    sys.path.append(str(BUILD_DIRECTORY / "peers"))
    cv2.setNumThreads(1)
    with threadpool_limits(1):
        rows = [
            row
            for measure, targets in BENCHMARKS.items()
            if names & targets.keys()
            for row in measure()
        ]
    BUILD_DIRECTORY.mkdir(exist_ok=True)
    (BUILD_DIRECTORY / "bench.json").write_text(json.dumps(rows, indent=2))
    lines = [[*map(str, row.values()), str(TARGET_RATIOS[row["name"]])] for row in rows]
    print_table([[*rows[0], "target"], *lines])


if __name__ == "__main__":
    main()
