"""Time a rollout to simulated doors, with the observation periods set to zero.

Each door has its own certificate, broker connection and state directory, and runs the agent's code
to receive its assignment, download, verify and sync. So many copies of a model do not fit in one
small machine's memory, so the doors have no camera and skip the self-test and the load. Those two
are timed once, separately.
"""

import argparse
import json
import multiprocessing
import os
import threading
import time
from contextlib import ExitStack
from statistics import median_high
from types import SimpleNamespace
from unittest.mock import patch

import psutil

from broker.messages import STATUS_INTERVAL_SECONDS, DesiredState, DoorStatus
from broker.topics import MessageType
from cloud_matcher.services.rollout_status import get_rollout_status
from edge_agent import model_updater
from edge_agent.config import DoorConfig
from edge_agent.uplink.certificate import CertificateStore
from edge_agent.uplink.mqtt import MqttUplink
from infra import toml_files
from infra.site.context import provision_door
from model_registry.distribution import installer
from model_registry.self_test import load_tested_model
from tests.benchmarks.measurement import get_cpu_seconds, time_call
from tests.benchmarks.temporary_site import open_temporary_site
from tests.harness.rollouts import (
    TWELVE_PEOPLE,
    get_latest_rollout,
    start_test_rollout,
    train_bundle,
    wait_for_rollout_end,
)
from tests.harness.waiting import wait_until

PROCESS_COUNT = 4


class UpdaterOnlyDoor:
    """An agent's model updater and MQTT uplink, with no controller or camera."""

    def __init__(self, path):
        config, state_directory = (
            toml_files.load_settings(path, DoorConfig),
            path.with_suffix(".state"),
        )
        certificate = CertificateStore(config.identity, state_directory)
        bundle_installer = model_updater.create_installer(config, certificate, state_directory)
        self.updater = model_updater.ModelUpdater()
        self.uplink = MqttUplink(config, certificate.context, self.on_message)
        self._models = self.updater.add_door(config, bundle_installer)
        self._issued_ns, self._published_status, self._next_status_at = 0, None, 0.0

    def on_message(self, message):
        if isinstance(message, DesiredState):
            self._models.set_assignment(message.models)
            self._issued_ns = message.issued_ns

    def publish_status_if_due(self):
        """Publish after each change, and otherwise every `STATUS_INTERVAL_SECONDS`."""
        model_status, now = self._models.state.to_status(), time.monotonic()
        if model_status == self._published_status and now < self._next_status_at:
            return
        status = DoorStatus(
            nonce=os.urandom(16),
            desired_state_issued_ns=self._issued_ns,
            effective_mode="normal",
            unlocked=False,
            active_faults=[],
            models=model_status,
        )
        self.uplink.send_message(MessageType.STATUS, status.pack())
        self._published_status, self._next_status_at = model_status, now + STATUS_INTERVAL_SECONDS


def create_fake_model(bundle):
    return SimpleNamespace(version=bundle.version, manifest=bundle.manifest, liveness=True)


def run_doors(paths):
    """Run a door for each of the door files `paths`, until the process is killed."""
    with (
        patch.object(model_updater, "load_tested_model", create_fake_model),
        patch.object(installer, "run_self_test_subprocess"),
    ):
        doors, stop = list(map(UpdaterOnlyDoor, paths)), threading.Event()
        for door in doors:
            door.uplink.connection.open()
            threading.Thread(target=door.updater.run, args=[stop]).start()
        while not stop.wait(0.2):
            for door in doors:
                door.publish_status_if_due()


def list_running_versions(harness):
    return [door.running for door in get_rollout_status(harness.context).doors]


def start_doors(harness, door_count, stack):
    """Run `door_count` doors until `stack` closes, and wait until all run version 1."""
    paths = [harness.site.directory.parent / f"{index}.door" for index in range(door_count)]
    for path in paths:
        provision_door(harness.context, {"name": path.stem}, {}, path)
    for index in range(PROCESS_COUNT):
        process = multiprocessing.get_context("spawn").Process(
            target=run_doors, args=[paths[index::PROCESS_COUNT]]
        )
        process.start()
        stack.callback(process.kill)

    def are_all_running():
        time.sleep(0.5)  # the query competes with the downloads for CPU
        return set(list_running_versions(harness)) == {1}

    wait_until(are_all_running, 300)


def self_test_and_load_bundle(harness, version):
    bundle = harness.site.registry.load_bundle(version)
    installer.run_self_test_subprocess(bundle.source)
    load_tested_model(bundle)


def measure_rollout(door_count, source_pipeline, target_pipeline):
    with open_temporary_site(pipeline=source_pipeline) as harness, ExitStack() as stack:
        harness.enrol_people(TWELVE_PEOPLE)
        version = train_bundle(harness, target_pipeline, liveness=True)
        start_doors(harness, door_count, stack)
        self_test_seconds = time_call(self_test_and_load_bundle, harness, version)

        with harness.add_door().run_until_online() as door:
            (_, card), latencies_ms = harness.issue_card(), []
            started_at, centre = time.perf_counter(), psutil.Process()
            initial_cpu_seconds = get_cpu_seconds(centre)
            start_test_rollout(harness, version)
            while not get_latest_rollout(harness).ended_at:
                latencies_ms.append(door.present_credential(card=card).latency_ms)
                time.sleep(0.5)
        assert wait_for_rollout_end(harness).stage == "done"
        wait_until(lambda: get_rollout_status(harness.context).is_settled)
        rollout_seconds = time.perf_counter() - started_at
        return {
            "doors": list_running_versions(harness).count(version),
            "to": target_pipeline,
            "bundle_mb": round(harness.site.registry.get_entry(version).size / 10**6, 1),
            "converged_s": round(rollout_seconds, 1),
            "centre_cpu_s": round(get_cpu_seconds(centre) - initial_cpu_seconds, 1),
            "card_meanwhile_median_ms": round(median_high(latencies_ms)),
            "card_meanwhile_worst_ms": round(max(latencies_ms)),
            "self_test_and_load_s": round(self_test_seconds, 1),
        }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--doors", type=int, default=200)
    parser.add_argument("--to", default="sface")
    options = parser.parse_args()
    print(json.dumps(measure_rollout(options.doors, "block-svd-rbf", options.to)))
