"""Run ten minutes of a large site's peak load against a real centre, and write build/load.json.

Each simulated door has its own certificate and connection. It sends a status every two seconds and
face requests at random times, returns each decision as an event, and applies deltas to its offline
list. Latency counts from when a request was scheduled, so it includes the generator's lag.
The doors have one policy, so one fetches a full list before the run, and all use its version.

The largest case is --doors 2000 --people 100000 --rate 200.

With --compare-copy, it runs without and then with the continuous copy, and prints both p99s.
"""

import argparse
import json
import os
import time
from contextlib import ExitStack
from functools import partial
from http import HTTPStatus
from pathlib import Path

import msgpack
import numpy as np
import psutil
import urllib3

from broker.cards import list_site_digests
from broker.offline_list import OfflineListRequest
from broker.runtime import ThreadSupervisor, run_periodically
from cloud_matcher.db.copy_state import find_copy_state, list_partition_keys
from cloud_matcher.db.matchers import list_matchers
from tests.benchmarks.peak_load import DRAIN_SECONDS, SIGNATURE_BYTES, PeakLoadGenerator
from tests.benchmarks.resource_usage import SiteResources
from tests.benchmarks.synthetic_data import insert_doors, insert_enrolled_people
from tests.benchmarks.temporary_site import open_temporary_site, run_centre_process
from tests.harness.processes import DOORWARD_COMMAND, run_cli_subprocess, run_in_background
from tests.harness.waiting import wait_until

REPORT_PATH = Path("build/load.json")
POST_REMOVAL_SECONDS = 3
SAMPLE_INTERVAL_SECONDS = 5


def fetch_first_list(harness, door_id):
    """Return the header of the door's full list, and the size of the list and the time it took."""
    tls_context = harness.site.authority.issue_client_identity(door_id).create_client_context()
    url, started_at = f"{harness.site.settings.bundle_url}/passes", time.monotonic()
    body = OfflineListRequest(nonce=os.urandom(16), base_version=b"").pack()
    response = urllib3.PoolManager(ssl_context=tls_context).request("POST", url, body=body)
    if response.status != HTTPStatus.OK:
        return None
    seconds = round(time.monotonic() - started_at, 2)
    header = msgpack.unpackb(response.data[SIGNATURE_BYTES:])
    entry_count = len(header.pop("passes"))
    return header, {"entries": entry_count, "kb": len(response.data) // 1000, "seconds": seconds}


def measure_list_delays(harness, generator):
    """Return, for each removal, the seconds from its audit entry until every list reflected it."""
    removals = harness.execute_sql(
        "SELECT position, at FROM audit WHERE action = 'person.remove' ORDER BY position"
    )
    return [generator.measure_list_delay(position, at.timestamp()) for position, at in removals]


def remove_people(harness, interval_seconds, removal_times, stop):
    """Remove one person in the middle of every `interval_seconds`."""
    remove_at = time.monotonic() + interval_seconds / 2
    while not stop.wait(remove_at - time.monotonic()):
        person_id, remove_at = f"{len(removal_times):016x}", remove_at + interval_seconds
        removal_times.append(time.monotonic())
        result = run_cli_subprocess("people", "remove", person_id, "--site", harness.site.directory)
        assert result.returncode == 0, result.stderr


def insert_cards(harness):
    person_ids = [person_id for (person_id,) in harness.execute_sql("SELECT id FROM people")]
    card_key = harness.site.keys.card_key
    digests = [list_site_digests(card_key, str(number))[0] for number in range(len(person_ids))]
    harness.execute_sql(
        "INSERT INTO cards SELECT unnest(%s::bytea[]), unnest(%s::text[])", digests, person_ids
    )


def start_matchers(harness, matcher_count, stack):
    """Run the centre and further matchers until `stack` closes, and return their processes."""
    processes = [stack.enter_context(run_centre_process(harness))]
    command = [*DOORWARD_COMMAND, "matcher", "run", "--site", harness.site.directory]
    processes += [
        stack.enter_context(run_in_background(command, harness.site.directory / "log"))
        for _ in range(matcher_count - 1)
    ]
    expected_states = ["answering"] * matcher_count
    wait_until(
        lambda: [matcher.state for matcher in list_matchers(harness.database)] == expected_states,
        120,
    )
    return [psutil.Process(process.pid) for process in processes]


def summarise_latencies(latency_by_due_time, removal_times):
    percentiles_ms = 1000 * np.percentile(list(latency_by_due_time.values()), [50, 99, 99.9, 100])
    steady_latencies = [
        latency
        for due_at, latency in latency_by_due_time.items()
        if not any(0 <= due_at - removed_at < POST_REMOVAL_SECONDS for removed_at in removal_times)
    ]
    labels = ("p50", "p99", "p99.9", "max")
    return {
        "decision_ms": dict(zip(labels, percentiles_ms.round(1), strict=True)),
        "p99_ms_between_removals": round(1000 * np.percentile(steady_latencies, 99), 1),
    }


def summarise_memory(samples):
    totals, samples_per_minute = (
        [sample["total"] for sample in samples],
        60 // SAMPLE_INTERVAL_SECONDS,
    )
    return {
        "peak_mb": {name: max(sample[name] for sample in samples) for name in samples[0]},
        "peak_mb_by_minute": [
            max(totals[start : start + samples_per_minute])
            for start in range(0, len(totals), samples_per_minute)
        ],
    }


def enable_copy(harness):
    """Move the journal out of the site directory, for the next centre that is started."""
    journal = str(harness.site.directory.parent / "journal")
    harness.site.settings = harness.site.settings.model_copy(update={"journal": journal})


def drop_change_tracking(harness):
    """Drop the copy's triggers and indexes, so that the baseline bears none of its cost."""
    for table in list_partition_keys(harness.database):
        harness.execute_sql(
            f"DROP FUNCTION record_changes_to_{table} CASCADE; DROP INDEX {table}_by_copy_partition"
        )


def compare_copy(options):
    baseline = measure_load(options, drop_change_tracking)
    copying = measure_load(options, enable_copy)
    ratio = copying["decision_ms"]["p99"] / baseline["decision_ms"]["p99"]
    return {"without_copy": baseline, "with_copy": copying, "p99_ratio": round(ratio, 3)}


def measure_load(options, configure_site=None):
    with open_temporary_site() as harness, ExitStack() as stack:
        harness.stop_centre()
        faces = insert_enrolled_people(harness, options.people)
        door_ids = insert_doors(harness, options.doors)
        insert_cards(harness)
        if configure_site:
            configure_site(harness)
        processes = start_matchers(harness, options.matchers, stack)
        if configure_site is enable_copy:
            wait_until(lambda: find_copy_state(harness.database), 120)

        list_header, full_list = wait_until(lambda: fetch_first_list(harness, door_ids[0]), 120)
        generator = PeakLoadGenerator(harness, door_ids, faces, list_header)
        resources, memory_samples, removal_times = SiteResources(processes), [], []

        def sample_memory():
            memory_samples.append(resources.read_memory_mb())

        tasks = [
            partial(run_periodically, sample_memory, SAMPLE_INTERVAL_SECONDS, run_at_start=True),
            partial(remove_people, harness, options.removal_interval, removal_times),
        ]
        with ThreadSupervisor(tasks, lambda: None):
            initial_cpu_seconds = resources.read_cpu_seconds()
            generator.run(options.seconds, options.rate)
            cpu_seconds = resources.read_cpu_seconds() - initial_cpu_seconds
        run_seconds = options.seconds + DRAIN_SECONDS

        [(event_count, table_bytes)] = harness.execute_sql(
            "SELECT count(*), pg_total_relation_size('events') FROM events"
        )
        return vars(options) | {
            "decisions": len(generator.latency_by_due_time),
            "unanswered": len(generator.pending_requests),
            "wrong": generator.wrong_decision_count,
            "receipts": generator.ack_count,
            "stored": event_count,
            **summarise_latencies(generator.latency_by_due_time, removal_times),
            "resends": generator.resend_count,
            "statuses": generator.status_count,
            "desired_states": generator.state_count,
            "cores": {name: round(total / run_seconds, 2) for name, total in cpu_seconds.items()},
            **summarise_memory(memory_samples),
            "full_list": full_list,
            "new_lists_for_every_door_s": measure_list_delays(harness, generator),
            "copy_lag_s": (copy := find_copy_state(harness.database)) and round(copy.lag_seconds),
            "bytes_per_event": table_bytes // event_count,
        }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    defaults = {"doors": 500, "people": 10_000, "seconds": 600, "rate": 100, "matchers": 1}
    for name, default in defaults.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--removal-interval", type=int, default=120, help="in seconds")
    parser.add_argument("--compare-copy", action="store_true")
    arguments = parser.parse_args()
    report = json.dumps((compare_copy if arguments.compare_copy else measure_load)(arguments))
    REPORT_PATH.parent.mkdir(exist_ok=True)
    REPORT_PATH.write_text(report)
    print(report)
