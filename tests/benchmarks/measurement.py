"""Timers, resource usage and result rows that the benchmarks share."""

import re
import time
from contextlib import suppress
from pathlib import Path
from statistics import median

import psutil


def time_call(function, *arguments):
    """Return the seconds that `function(*arguments)` takes."""
    started_at = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - started_at


def get_cpu_seconds(process):
    """Return the user and system time of the psutil `process`."""
    cpu_times = process.cpu_times()
    return cpu_times.user + cpu_times.system


def read_memory_kib(process, field="VmHWM"):
    """Return `field` of the /proc status of `process`, or 0 if it is a zombie."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    match = re.search(rf"{field}:\s*(\d+)", status)
    return int(match[1]) if match else 0


def read_memory_mb(process, field="VmHWM"):
    memory_kib = read_memory_kib(process, field)
    assert memory_kib, f"process {process.pid} has exited"
    return round(memory_kib * 1024 / 1e6)


def list_python_tree(process):
    """Return `process` and its Python descendants: a centre's matcher and workers, not servers."""
    tree = [root := psutil.Process(process.pid)]
    for child in root.children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if "python" in child.name():
                tree.append(child)
    return tree


def get_tree_cpu_seconds(process):
    """Return the CPU time of `list_python_tree(process)`, and of the children that have exited."""
    return _sum_over_tree(process, lambda member: sum(member.cpu_times()[:4]))


def read_tree_memory_mb(process, field="VmHWM"):
    """Return the sum of `field` over `list_python_tree(process)`. Shared pages count in each."""
    return round(
        _sum_over_tree(process, lambda member: read_memory_kib(member, field)) * 1024 / 1e6
    )


def _sum_over_tree(process, measure):
    total = 0
    for member in list_python_tree(process):
        with suppress(psutil.NoSuchProcess, OSError):  # a worker may have just exited
            total += measure(member)
    return total


def build_result_row(name, ours, baseline, unit):
    """Return a row of build/bench.json. The values are rates if `unit` ends in /s, else times."""
    ratio = ours / baseline if unit.endswith("/s") else baseline / ours
    values = {"ours": round(ours, 3), "baseline": round(baseline, 3), "ratio": round(ratio, 2)}
    return {"name": name, **values, "unit": unit}


def compare_functions(name, ours, baseline, inputs, round_count=3):
    """Return a row of the median times for one of `inputs`, after one warm-up round."""
    durations = {ours: [], baseline: []}
    for _ in range(round_count + 1):
        for function, seconds in durations.items():
            seconds.extend(time_call(function, value) for value in inputs)
    ours_ms, baseline_ms = (1000 * median(seconds[len(inputs) :]) for seconds in durations.values())
    return build_result_row(name, ours_ms, baseline_ms, "ms")
