"""CPU time for each decision and each status, from the differences between three loads."""

import time
from contextlib import suppress

import psutil

from broker.messages import STATUS_INTERVAL_SECONDS
from tests.benchmarks.cluster.layout import CENTRES, MATCHERS, list_process_tree


def measure_cpu(cluster, doors, visits_per_second, seconds):
    """Run for `seconds` each with no traffic, with statuses, and with visits too."""
    processes_by_part = {
        "matchers": [cluster.processes[machine] for machine in (*CENTRES, *MATCHERS)],
        "broker": [cluster.processes["broker"]],
        "postgres": [cluster.postgres.processes[cluster.postgres.primary]],
        "standby": [cluster.postgres.processes[cluster.postgres.standby]],
        "relay": [cluster.network.relay],
    }

    def read_counters():
        counters = {"statuses": doors.status_count, "visits": len(doors.visits)}
        for part, processes in processes_by_part.items():
            counters[part] = sum(map(_get_tree_cpu_seconds, processes))
        return counters

    def measure_rates():
        # A door's status is stored only once it echoes a desired state.
        time.sleep(2 * STATUS_INTERVAL_SECONDS)
        started_at, initial = time.monotonic(), read_counters()
        time.sleep(seconds)
        elapsed, final = time.monotonic() - started_at, read_counters()
        return {name: (final[name] - initial[name]) / elapsed for name in final}

    idle = measure_rates()
    doors.sends_statuses = True
    reporting = measure_rates()
    doors.visits_per_second = visits_per_second
    busy = measure_rates()
    return {
        part: {
            "idle_cores": round(idle[part], 3),
            "busy_cores": round(busy[part], 3),
            "status_ms": round(1000 * (reporting[part] - idle[part]) / reporting["statuses"], 2),
            "decision_ms": round(1000 * (busy[part] - reporting[part]) / busy["visits"], 2),
        }
        for part in processes_by_part
    }


def _get_tree_cpu_seconds(process):
    """Return the CPU time of `process` and its descendants, including those that have exited."""
    seconds = 0
    for member in list_process_tree(process):
        with suppress(psutil.NoSuchProcess):
            seconds += sum(member.cpu_times()[:4])
    return seconds
