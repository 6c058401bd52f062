"""The model registry: model cards, pruning, export, import, and erasure of fitted bases."""

import hashlib
import io
import json
import zipfile

import numpy as np
import onnx
import pytest

from cloud_matcher.errors import CentreError
from cloud_matcher.services import doors, people, privacy, training
from model_registry import self_test
from model_registry.bundle import Bundle, pack_bundle
from model_registry.errors import ModelError
from model_registry.model import FaceModel
from tests.harness.data import require_shared_path
from tests.harness.rollouts import (
    TWELVE_PEOPLE,
    get_door_rollout_status,
    get_latest_rollout,
    start_test_rollout,
    train_bundle,
    wait_for_rollout_end,
    wait_for_running_version,
)
from tests.harness.site import SiteHarness
from tests.harness.waiting import wait_until


@pytest.fixture(scope="module")
def harness(tmp_path_factory):
    with SiteHarness(tmp_path_factory.mktemp("registry")) as site_harness:
        site_harness.enrol_people(TWELVE_PEOPLE)
        yield site_harness
        assert not site_harness.failed.is_set()


def invoke_cli_json(harness, *arguments):
    return [json.loads(line) for line in harness.invoke_cli(*arguments, "--json").splitlines()]


def test_model_card_has_measurements_licences_and_calibration(harness):
    [model] = invoke_cli_json(harness, "model", "train")
    accuracy, speed = model["card"]["accuracy"], model["card"]["speed"]
    assert (accuracy["people"], accuracy["probes"], accuracy["strangers"]) == (10, 10, 8)
    assert accuracy["admitted"] >= 9
    assert accuracy["misidentified"] == accuracy["strangers_admitted"] == 0
    assert speed["face_ms"] > 0
    output = harness.invoke_cli("model", "show", model["version"])
    for expected in (
        "sface.onnx, Apache-2.0",
        "yunet.onnx, MIT",
        "known-curve",
        "Liveness       OFF",
    ):
        assert expected in output
    assert "not measured" in harness.invoke_cli("model", "show", 1)
    assert "there is no version 99" in harness.invoke_cli("model", "show", 99, succeeds=False)


def test_model_compare_uses_same_photos_for_both_versions(harness):
    weaker_version = train_bundle(harness, "block-svd-rbf")
    current, candidate = invoke_cli_json(harness, "model", "compare", weaker_version)
    assert current["accuracy"]["gallery"] == candidate["accuracy"]["gallery"]
    assert current["accuracy"]["admitted"] > candidate["accuracy"]["admitted"]
    assert "block-svd-rbf" in harness.invoke_cli("model", "compare", 1, weaker_version)


def test_model_prune_preserves_required_versions_and_never_reuses_numbers(harness):
    older, newest = train_bundle(harness, "gabor-2dkda"), train_bundle(harness, "block-svd-rbf")
    assert "doors need it" in harness.invoke_cli("model", "prune", 1, succeeds=False)
    harness.invoke_cli("model", "prune", "--keep", 1)
    assert [model["version"] for model in invoke_cli_json(harness, "model", "list")] == [1, newest]
    assert len(list(harness.site.directory.glob("registry/targets/*"))) == 2
    assert harness.execute_sql("SELECT FROM templates WHERE feature_space LIKE 'gabor%'") == []
    assert "gone for good" in harness.invoke_cli("rollout", "start", older, succeeds=False)
    harness.invoke_cli("model", "prune", newest)
    assert train_bundle(harness, "block-svd-rbf") == newest + 1


def test_damaged_unused_version_is_reported_and_prunable(harness):
    version = train_bundle(harness, "block-svd-rbf")
    (harness.site.registry.directory / f"entries/{version}.json").write_text("{")
    assert f"Version {version} is damaged" in harness.invoke_cli("rollout", "status")
    privacy.erase_person(harness.context, harness.issue_card()[0])
    harness.invoke_cli("model", "prune", version)
    assert version not in harness.site.registry.list_versions()


def test_model_export_omits_basis_and_imports_at_other_site(harness, empty_site, tmp_path):
    version, export_path = train_bundle(harness, "wavelet-pca-bp"), tmp_path / "model.zip"
    digest = harness.invoke_cli("model", "export", version, export_path).split()[-1]
    assert digest == hashlib.sha256(export_path.read_bytes()).hexdigest()
    assert not Bundle(export_path).read_array("means.npy").any()
    person_ids = [people.get_person(harness.database, name).id for name in TWELVE_PEOPLE]
    assert not any(person_id.encode() in export_path.read_bytes() for person_id in person_ids)
    assert "copy it again" in empty_site.invoke_cli(
        "model", "import", export_path, "--sha256", "0", succeeds=False
    )
    first_import, second_import = (
        invoke_cli_json(empty_site, "model", "import", export_path, "--sha256", digest)
        for _ in range(2)
    )
    assert first_import == second_import
    assert (first_import[0]["version"], first_import[0]["basis_people"]) == (2, 0)
    assert invoke_cli_json(harness, "model", "import", export_path)[0]["basis_people"] == 12


def reverse_embedder_weights(bundle):
    graph = onnx.load_from_string(bundle.read_member("sface.onnx"))
    largest_tensor = max(graph.graph.initializer, key=lambda tensor: len(tensor.raw_data))
    largest_tensor.raw_data = np.frombuffer(largest_tensor.raw_data, np.float32)[::-1].tobytes()
    members = bundle.read_members() | {"sface.onnx": graph.SerializeToString()}
    return members | self_test.record_outputs(
        FaceModel.load(Bundle(pack_bundle(bundle.manifest, members)))
    )


def add_external_weights(bundle):
    graph = onnx.load_from_string(bundle.read_member("yunet.onnx"))
    graph.graph.initializer[0].external_data.add(key="location", value="keys/secret")
    return {"yunet.onnx": graph.SerializeToString()}


def build_permissive_calibration(_):
    curve = {"method": "known-curve", "curve": {"mean": 0.0, "deviation": 0.01}}
    return {"calibration.json": json.dumps(curve).encode()}


@pytest.mark.parametrize(
    ("build_members", "manifest_update", "expected_error"),
    [
        (reverse_embedder_weights, {}, "claims the feature space of version 1"),
        (add_external_weights, {}, "keeps weights in another file"),
        (build_permissive_calibration, {}, "would admit more strangers"),
        (lambda _: {"/etc/planted": b""}, {}, "holds a path"),
        (lambda _: {"sface.onnx": b"\xff"}, {}, "not an ONNX model"),
        (lambda _: {}, {"tries_per_visit": 10}, "does not describe sface"),
        (lambda _: {}, {"pipeline": "future"}, "there is no pipeline 'future'"),
    ],
)
def test_model_import_rejects_invalid_bundle(
    harness, build_members, manifest_update, expected_error
):
    bundle = Bundle(training.export_model(harness.context, 1))
    versions_before = harness.site.registry.list_versions()
    content = pack_bundle(
        bundle.manifest.model_copy(update=manifest_update),
        bundle.read_members() | build_members(bundle),
    )
    with pytest.raises((ModelError, CentreError), match=expected_error):
        training.import_model(harness.context, content)
    assert harness.site.registry.list_versions() == versions_before


def test_bundle_over_size_limit_is_rejected_before_reading():
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr("manifest.json", b"{}")
        archive.filelist[0].file_size = 2**30
    with pytest.raises(ModelError, match="at most 64 files and 256 MiB"):
        Bundle(content.getvalue())


def test_rollout_preflight_rejects_losing_liveness_or_offline_faces(tmp_path, orl):
    with SiteHarness(tmp_path, require_shared_path("models"), liveness=True) as harness:
        harness.enrol_people({"Subject 5": orl[5][:3]})
        harness.add_door(offline="faces")
        assert harness.site.registry.get_entry(train_bundle(harness, "sface")).manifest.liveness
        candidate = train_bundle(harness, "gabor-2dkda", liveness=False)
        cause = start_test_rollout(harness, candidate, force=False).cause
        for expected in ("only while 10 to", "a photo would open", "match faces while offline"):
            assert expected in cause


def test_erased_persons_basis_is_not_restored_by_rollback_or_pin(harness):
    fitted, unused = train_bundle(harness, "wavelet-pca-bp"), train_bundle(harness, "haar-lle-svm")
    with harness.add_door().run_controller(models=True) as door:
        start_test_rollout(harness, fitted)
        assert wait_for_rollout_end(harness).stage == "done"
        with harness.add_door().run_controller(models=True) as offline_door:
            wait_for_running_version(fitted, door, offline_door)
        harness.invoke_cli("rollout", "pin", offline_door.name)
        start_test_rollout(harness, 1, door, visits=100)
        wait_for_running_version(1, door)

        erasure = privacy.erase_person(harness.context, "Subject 6")
        assert {fitted, unused} <= set(erasure.bundles_to_replace)
        assert fitted in door.model_state.installed_versions
        harness.execute_sql(
            "UPDATE door_status SET seen_at = now() - interval '1 hour' WHERE door_id = %s",
            offline_door.id,
        )
        wait_until(
            lambda: not {*erasure.bundles_to_replace} & {*harness.site.registry.list_versions()}
        )
        wait_until(lambda: door.model_state.installed_versions == (1,))
        successor = harness.context.get_current_model()
        assert len(successor.fitted_on) == 11
        assert get_latest_rollout(harness).source == successor.version

        harness.invoke_cli("rollout", "rollback")
        wait_for_running_version(successor.version, door)
    for command in (("rollout", "start"), ("rollout", "pin", door.name), ("model", "show")):
        assert "gone for good" in harness.invoke_cli(*command, fitted, succeeds=False)
    assert get_door_rollout_status(offline_door).holds_deleted == [fitted]
    with offline_door.run_controller(models=True):
        wait_until(lambda: offline_door.model_state.installed_versions == (successor.version,))
    with pytest.raises(CentreError, match="does not match by template"):
        doors.add_door(harness.context, {"name": "Never", "offline": "faces"})
