"""Run two centres, three matchers, a Postgres primary and standby, a broker and simulated doors in
network namespaces, inject faults, and write build/cluster.json. It needs root.

Latency counts from when a request was scheduled, and includes two trips through the broker.
"""

import argparse
import json
import os
import shutil
import signal
import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np

from broker.runtime import ThreadSupervisor
from cloud_matcher.db.recovery import is_under_review
from edge_agent.state.access_request import RESEND_SECONDS
from edge_agent.state.timeouts import DEFAULT_TIMEOUTS
from tests.benchmarks.cluster.cpu import measure_cpu
from tests.benchmarks.cluster.doors import (
    REMOVABLE_PERSON_INDEX,
    RetryingDoors,
)
from tests.benchmarks.cluster.layout import Cluster
from tests.benchmarks.cluster.scenarios import SCENARIOS, Scenarios, time_stages

REPORT_PATH, LOG_DIRECTORY = Path("build/cluster.json"), Path("build/cluster")
FAULT_COUNTS = ("wrong", "unanswered", "grants_after_removal", "events_lost", "events_duplicated")


def is_wrong(visit, scenarios):
    """Either decision is right for a visit that overlaps the removal of its person."""
    if visit.person_index != REMOVABLE_PERSON_INDEX:
        return visit.is_granted != (visit.person_index is not None)
    if visit.is_granted:
        return visit.due_at > scenarios.removal_committed_at
    return visit.answered_at < scenarios.removal_started_at


def summarise_visits(visits, scenarios, started_at):
    answered = [visit for visit in visits if visit.answered_at]
    wrong_count = sum(is_wrong(visit, scenarios) for visit in answered)
    latencies = [visit.answered_at - visit.due_at for visit in answered]
    percentiles_ms = (
        (1000 * np.percentile(latencies or [np.nan], [50, 90, 99, 100])).round(1).tolist()
    )
    retry_times = [
        visit.due_at
        for visit in visits
        if not visit.answered_at or visit.answered_at > visit.due_at + RESEND_SECONDS
    ]
    event_delays = [
        visit.acknowledged_at - visit.answered_at for visit in answered if visit.acknowledged_at
    ]
    return {
        "right": len(answered) - wrong_count,
        "wrong": wrong_count,
        "unanswered": len(visits) - len(answered),
        "decision_ms": dict(zip(("p50", "p90", "p99", "max"), percentiles_ms, strict=True)),
        "retried": len(retry_times),
        "last_retry_s": round(max(retry_times, default=started_at) - started_at, 1),
        "slowest_event_s": round(max(event_delays, default=0), 1),
    }


def check_outcome(cluster, visits, scenarios):
    """Compare the database with what the doors did."""
    rows = cluster.postgres.execute_sql("SELECT uuid_send(id) FROM events WHERE kind = 'decision'")
    stored = Counter(event_id for (event_id,) in rows)
    expected = Counter(visit.event_id for visit in visits if visit.event_id)
    removed_visits = [
        visit
        for visit in visits
        if visit.person_index == REMOVABLE_PERSON_INDEX
        and visit.due_at > scenarios.removal_committed_at
    ]
    with cluster.site.open_database() as database:
        is_held = is_under_review(database)
    return {
        "visits_after_removal": len(removed_visits),
        "grants_after_removal": sum(bool(visit.is_granted) for visit in removed_visits),
        "events_stored": stored.total(),
        "events_lost": (expected - stored).total(),
        "events_duplicated": (stored - expected).total(),
        "alarms": dict(
            cluster.postgres.execute_sql("SELECT reason, count(*) FROM alarms GROUP BY reason")
        ),
        "held_for_review": is_held,
    }


def run_scenarios(cluster, doors, options):
    scenarios, phases, started_at = Scenarios(cluster), {}, time.monotonic()
    report = {}
    if options.cpu_seconds:
        report["cpu"] = measure_cpu(cluster, doors, options.rate, options.cpu_seconds)
        phases["no_fault"] = (started_at, time.monotonic(), {})
    doors.sends_statuses, doors.visits_per_second = True, options.rate
    for scenario in SCENARIOS:
        if options.only in scenario.__name__:
            time.sleep(DEFAULT_TIMEOUTS.response_seconds)
            fault_at, stages = time.monotonic(), scenario(scenarios)
            phases[scenario.__name__] = (fault_at, time.monotonic(), stages)
            print(scenario.__name__, stages, file=sys.stderr)

    doors.visits_per_second = 0
    time.sleep(DEFAULT_TIMEOUTS.response_seconds)
    time_stages(
        drained=lambda: all(visit.acknowledged_at for visit in doors.visits if visit.event_id)
    )
    for name, (start, end, stages) in phases.items():
        visits = [visit for visit in doors.visits if start <= visit.due_at < end]
        report[name] = stages | summarise_visits(visits, scenarios, start)
    total = summarise_visits(doors.visits, scenarios, started_at)
    del total["last_retry_s"]
    return report | {"total": total | check_outcome(cluster, doors.visits, scenarios)}


def measure_cluster(options):
    shutil.rmtree(LOG_DIRECTORY, ignore_errors=True)
    LOG_DIRECTORY.mkdir(parents=True)
    with Cluster(LOG_DIRECTORY) as cluster:
        started_at = time.monotonic()
        cluster.install(options.doors, options.people, options.delay_ms / 1000)
        doors = RetryingDoors(cluster)
        print(f"Installed in {time.monotonic() - started_at:.0f} s", file=sys.stderr)
        with ThreadSupervisor([doors.run], lambda: signal.raise_signal(signal.SIGTERM)):
            return vars(options) | run_scenarios(cluster, doors, options)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"doors": 200, "people": 10_000, "rate": 50}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--delay-ms", type=float, default=1, help="one way, between two machines")
    parser.add_argument("--cpu-seconds", type=int, default=10, help="for each of three loads")
    parser.add_argument("--only", default="", help="run the faults with this text in their names")
    options = parser.parse_args()
    if os.geteuid() != 0 or not (shutil.which("ip") and Path("/dev/net/tun").exists()):
        sys.exit("This benchmark creates network namespaces: it needs root, `ip` and /dev/net/tun")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the namespaces are deleted
    report = measure_cluster(options)
    REPORT_PATH.write_text(json.dumps(report))
    print(json.dumps(report))
    failures = [name for name in (*FAULT_COUNTS, "held_for_review") if report["total"][name]]
    failures += [
        name for name, phase in report.items() if isinstance(phase, dict) and None in phase.values()
    ]
    if failures:
        sys.exit(f"Failed: {', '.join(failures)}. The logs are in {LOG_DIRECTORY}")


if __name__ == "__main__":
    main()
