"""When an install fails, the door keeps its last good bundle and the centre reports the cause."""

import errno
import http.client
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager
from datetime import timedelta
from unittest.mock import Mock

import numpy as np
import onnx
import pytest

from cloud_matcher.services import models, rollouts
from edge_agent.model_updater import create_installer
from edge_agent.uplink.certificate import CertificateStore
from model_registry.bundle import pack_array, pack_bundle
from model_registry.distribution import bundle_store, fetcher, installer, repository, server
from model_registry.distribution.repository import TufRepository
from model_registry.distribution.types import InstallStep, format_target_name
from model_registry.errors import ModelError
from model_registry.manifest import EmbedderInput
from tests.harness.rollouts import (
    TWELVE_PEOPLE,
    get_door_rollout_status,
    get_rollout_headline,
    start_test_rollout,
    train_bundle,
    wait_for_rollout_end,
    wait_for_running_version,
)
from tests.harness.site import SiteHarness
from tests.harness.waiting import wait_until

GOOD_VERSION, NEW_VERSION = 1, 2
# Runs the agent, and kills it at the install step that the last argument names.
KILL_AT_STEP_SCRIPT = """
import os, signal, sys
from infra.cli.main import main
from model_registry.distribution.bundle_store import BundleStore

step, save_progress = sys.argv.pop(), BundleStore.save_progress
def save_progress_and_kill(store, progress):
    save_progress(store, progress)
    if progress and progress.step == step:
        os.kill(os.getpid(), signal.SIGKILL)
BundleStore.save_progress = save_progress_and_kill
main()
"""


@pytest.fixture(scope="module")
def provisioned_door(tmp_path_factory):
    directory = tmp_path_factory.mktemp("distribution")
    with SiteHarness(directory, pipeline="block-svd-rbf") as site:
        site.enrol_people(TWELVE_PEOPLE)
        assert train_bundle(site, "block-svd-rbf") == NEW_VERSION
        with site.add_door().run_controller(models=True) as door:
            wait_for_running_version(GOOD_VERSION, door)
        yield door


@pytest.fixture
def door(provisioned_door, tmp_path):
    """A stopped door on GOOD_VERSION, with a pending rollout of NEW_VERSION."""
    site = provisioned_door.site_harness
    directories = [
        site.site.directory / "registry",
        site.site.directory / "keys/registry",
        *provisioned_door.state_directory.glob("models-*"),
    ]
    for index, directory in enumerate(directories):
        shutil.copytree(directory, tmp_path / f"saved-{index}", symlinks=True)
    start_test_rollout(site, NEW_VERSION, provisioned_door, visits=1000)
    yield provisioned_door
    if not rollouts.list_rollouts(site.context, 1)[0].ended_at:
        rollouts.roll_back_rollout(site.context)
    with provisioned_door.run_controller(models=True):
        wait_for_running_version(GOOD_VERSION, provisioned_door)
    # The running centre reads the registry for its journal, under locks that must stay in place.
    with site.site.registry.lock_all():
        for index, directory in enumerate(directories):
            for path in directory.iterdir():
                if path.is_dir() and not path.is_symlink():
                    shutil.rmtree(path)
                elif path.suffix != ".lock":
                    path.unlink()
            saved = tmp_path / f"saved-{index}"
            shutil.copytree(saved, directory, symlinks=True, dirs_exist_ok=True)


@pytest.fixture
def registry(door):
    return door.site_harness.site.registry


def get_bundle_store(door):
    return create_door_installer(door).bundle_store


def create_door_installer(door):
    return create_installer(
        door.config,
        CertificateStore(door.config.identity, door.state_directory),
        door.state_directory,
    )


def republish_bundle(registry, members=None, **manifest_fields):
    """Publish a validly signed NEW_VERSION, with `members` and `manifest_fields` overridden."""
    bundle = registry.load_bundle(NEW_VERSION)
    content = pack_bundle(
        bundle.manifest.model_copy(update=manifest_fields), bundle.read_members() | (members or {})
    )
    registry.repository.add_target(format_target_name(NEW_VERSION), content)


@contextmanager
def run_on_good_version(door):
    """Run `door`. After the block, assert that it still grants access on GOOD_VERSION."""
    with door.run_controller(models=True):
        yield
        assert door.model_state.current.version == GOOD_VERSION
        request = door.site_harness.build_request(TWELVE_PEOPLE["Subject 6"][0])
        assert door.present_face(request).unlocked
        assert not get_bundle_store(door).incoming_path.exists()


def assert_install_rejected(door, cause):
    with run_on_good_version(door):
        assert wait_for_rollout_end(door.site_harness).stage == "rolled_back"
    status_output = door.site_harness.invoke_cli("rollout", "status")
    assert f"{door.name}: " in status_output
    assert cause in status_output
    assert get_bundle_store(door).list_last_good_versions(door.id) == [GOOD_VERSION]


def test_install_rejects_tampered_bundle(door, registry):
    path = registry.load_bundle(NEW_VERSION).source
    path.write_bytes(path.read_bytes()[:-1] + b"!")
    assert_install_rejected(door, "not to be trusted: Observed hash")


def test_install_rejects_untrusted_signing_key(door, registry, tmp_path):
    forged_repository = TufRepository(tmp_path / "forged", tmp_path / "keys")
    forged_repository.create()
    for _ in range(5):
        forged_repository.add_target(
            format_target_name(NEW_VERSION), registry.load_bundle(NEW_VERSION).source.read_bytes()
        )
    shutil.copytree(forged_repository.directory, registry.directory, dirs_exist_ok=True)
    assert_install_rejected(door, "not to be trusted: timestamp was signed by 0/1 keys")


def test_install_rejects_replayed_timestamp(door, registry):
    timestamp = registry.directory / "metadata/timestamp.json"
    old_timestamp = timestamp.read_bytes()
    registry.repository.add_target("later", b"a later release")
    create_door_installer(door).refresh_metadata()
    timestamp.write_bytes(old_timestamp)
    assert_install_rejected(door, "not to be trusted: New timestamp version")


def test_install_rejects_substituted_older_bundle(door, registry):
    republish_bundle(registry, tries_per_visit=2)
    target_paths = set(registry.directory.glob(f"targets/*.{NEW_VERSION}.zip"))
    [republished_path] = target_paths - {registry.load_bundle(NEW_VERSION).source}
    shutil.copy(registry.load_bundle(GOOD_VERSION).source, republished_path)
    assert_install_rejected(door, "not to be trusted")


def test_install_rejects_expired_metadata_until_renewed(door, registry, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(repository, "_LIFETIME", timedelta(days=-1))
        registry.repository.add_target("later", b"a later release")
    assert_install_rejected(door, "timestamp.json is expired")
    registry.repository.renew_metadata()
    assert create_door_installer(door).install_bundle(NEW_VERSION).version == NEW_VERSION


def serve_endless_download(monkeypatch, chunk, interval=0):
    send_file = server._RequestHandler._send_file

    def send_endless_body(handler, path):
        if path.suffix != ".zip":
            return send_file(handler, path)
        handler.send_response(200)
        handler.end_headers()
        while True:
            handler.wfile.write(chunk)
            time.sleep(interval)

    monkeypatch.setattr(server._RequestHandler, "_send_file", send_endless_body)


def test_install_aborts_download_beyond_signed_length(door, monkeypatch):
    serve_endless_download(monkeypatch, bytes(2**16))
    assert_install_rejected(door, "the download ran on past its signed length")


def test_slow_download_is_reported_and_retried(door, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(fetcher, "_GRACE_SECONDS", 0.3)
        serve_endless_download(patch, b"x", interval=0.05)
        with run_on_good_version(door):
            assert "too slow" in wait_until(lambda: get_door_rollout_status(door).problem)
            assert get_door_rollout_status(door).stage == "stalled while downloading"
    with door.run_controller(models=True):
        wait_for_running_version(NEW_VERSION, door)


def test_install_rejects_path_traversal(door, registry):
    republish_bundle(registry, {"../../escaped": b"malicious"})
    assert_install_rejected(door, "holds a path, not a plain name: '../../escaped'")
    assert not list(door.state_directory.parent.rglob("escaped"))


@pytest.mark.parametrize(
    ("manifest_fields", "cause"),
    [
        ({"format": 99}, "in format 99, and this Doorward reads"),
        ({"extractor": "future"}, "'future'"),
    ],
)
def test_install_rejects_bundle_from_newer_release(door, registry, manifest_fields, cause):
    republish_bundle(registry, **manifest_fields)
    assert_install_rejected(door, cause)
    assert "upgrade it" in get_rollout_headline(door.site_harness)


def test_install_rejects_wrong_self_test_output(door, registry):
    expected = registry.load_bundle(NEW_VERSION).read_array("self-test-extractor.npy")
    republish_bundle(registry, {"self-test-extractor.npy": pack_array(np.roll(expected, 1))})
    assert_install_rejected(door, "its extractor gives a wrong answer")
    assert "rolled back: self-test: " in get_rollout_headline(door.site_harness)


@pytest.mark.parametrize(
    ("script", "cause"),
    [("kill -SEGV $$", "crashed, with status -11"), ("exec sleep 60", "did not end")],
)
def test_install_rejects_model_that_crashes_or_hangs(door, monkeypatch, tmp_path, script, cause):
    (python := tmp_path / "python").write_text(f"#!/bin/sh\n{script}\n")
    python.chmod(0o700)
    monkeypatch.setattr(installer, "sys", Mock(executable=str(python)))
    monkeypatch.setattr(installer, "_SELF_TEST_TIMEOUT_SECONDS", 0.5)
    assert_install_rejected(door, cause)


def test_install_rejects_model_over_memory_limit(door, registry):
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 13]>
        oversized (float[1, 3, 112, 112] face) => (float[1, 3] vector)
        <int64[4] repeats = {25000, 1, 1, 1}> {
            copies = Tile (face, repeats)
            vector = ReduceMean <axes = [0, 2, 3], keepdims = 0> (copies)
        }""")
    members = {"own.onnx": model.SerializeToString()}
    republish_bundle(registry, members, extractor="own", embedder=EmbedderInput())
    assert_install_rejected(door, "bad_alloc")


@pytest.mark.parametrize("fails_space_check", [True, False])
def test_install_fails_cleanly_on_full_disk(door, monkeypatch, fails_space_check):
    if fails_space_check:
        monkeypatch.setattr(shutil, "disk_usage", lambda _: Mock(free=40 * 10**6))
    else:
        monkeypatch.setattr(
            bundle_store, "fsync_path", Mock(side_effect=OSError(errno.ENOSPC, "No space"))
        )
    assert_install_rejected(door, "the disk is too full")
    assert get_bundle_store(door).list_versions() == [GOOD_VERSION]


@pytest.mark.parametrize("step", InstallStep)
def test_agent_killed_during_install_keeps_last_good_version(door, tmp_path, step):
    command = [
        sys.executable,
        "-c",
        KILL_AT_STEP_SCRIPT,
        "edge",
        door.path,
        "--camera",
        tmp_path,
        step,
    ]
    assert subprocess.run(command, check=False, timeout=60).returncode == -signal.SIGKILL
    assert_install_rejected(door, f"the agent was killed while {step}")


def test_offline_start_loads_stored_bundle_and_skips_corrupt_one(door):
    with door.run_controller(models=True):
        wait_for_running_version(NEW_VERSION, door)
    door.site_harness.stop_centre()
    try:
        for expected in (NEW_VERSION, GOOD_VERSION):
            with door.run_controller(connected=False, models=True):
                assert wait_until(lambda: door.model_state.running_version) == expected
            get_bundle_store(door).load_bundle(expected).source.write_bytes(b"corrupt")
    finally:
        door.site_harness.start_centre()


def test_key_rotation_keeps_door_file_valid_and_revokes_old_keys(door, registry, tmp_path):
    stolen_directory = shutil.copytree(registry.directory, tmp_path / "registry")
    keys_directory = door.site_harness.site.directory / "keys/registry"
    stolen_repository = TufRepository(
        stolen_directory, shutil.copytree(keys_directory, tmp_path / "keys")
    )
    assert [models.rotate_registry_keys(door.site_harness.context) for _ in range(2)] == [2, 3]
    key_names = {path.name for path in keys_directory.iterdir()}
    assert len(key_names) == 4
    assert key_names.isdisjoint(path.name for path in (tmp_path / "keys").iterdir())
    assert create_door_installer(door).install_bundle(NEW_VERSION).version == NEW_VERSION

    for _ in range(5):
        stolen_repository.add_target("3.zip", b"malicious")
    shutil.copytree(stolen_directory, registry.directory, dirs_exist_ok=True)
    with pytest.raises(ModelError, match="not to be trusted"):
        create_door_installer(door).install_bundle(3)


def test_bundle_server_exposes_only_metadata_and_targets(provisioned_door):
    site = provisioned_door.site_harness.site
    context = provisioned_door.config.identity.tls.create_client_context()
    for path in (
        "/entries/1.json",
        "/metadata/../entries/1.json",
        "/targets/%2e%2e/",
        "/metadata/",
    ):
        connection = http.client.HTTPSConnection(
            "127.0.0.1", site.settings.bundle_port, context=context
        )
        connection.request("GET", path)
        assert connection.getresponse().status == 404
        connection.close()
    members = get_bundle_store(provisioned_door).load_bundle(GOOD_VERSION).read_members()
    assert not [name for name in members if ".json" in name]
