"""Export and import of a bundle with its metadata, for sites that have no internet access."""

from pathlib import Path
from tempfile import NamedTemporaryFile

from cloud_matcher.recognition.calibration import ATTEMPTS_PER_VISIT, GaussianCalibrator
from cloud_matcher.recognition.pipelines import Pipeline
from cloud_matcher.training import tasks
from cloud_matcher.training.builder import has_basis, validate_dimensions
from cloud_matcher.training.model_card import build_pipeline
from cloud_matcher.workers.pool import TRAINING_WORKERS
from model_registry.bundle import Bundle, pack_bundle
from model_registry.distribution.installer import run_self_test_subprocess
from model_registry.errors import ModelError
from model_registry.model import FaceModel
from model_registry.model_card import CalibrationSpec, ScoreDistribution
from model_registry.registry import Registry
from model_registry.self_test import list_mismatched_components

_CALIBRATION_MEMBER, _CARD_MEMBER = "calibration.json", "card.json"


def export_bundle(registry: Registry, version: int) -> bytes:
    """Export `version` without its basis, because an erasure could not reach an exported copy."""
    entry, bundle = registry.get_entry(version), registry.load_bundle(version)
    if has_basis(entry.manifest):
        bundle = Bundle(TRAINING_WORKERS.call(tasks.replace_basis, bundle.read_bytes(), {}))
    documents = {_CALIBRATION_MEMBER: entry.calibration, _CARD_MEMBER: entry.card}
    metadata = {
        name: document.model_dump_json(indent=2).encode() for name, document in documents.items()
    }
    return pack_bundle(bundle.manifest, bundle.read_members() | metadata)


def unpack_archive(content: bytes, registry: Registry) -> tuple[bytes, Pipeline]:
    """Validate the archive `content` against `registry`, and return its bundle and pipeline."""
    archive = Bundle(content)
    manifest, calibration = (
        archive.manifest,
        archive.read_document(_CALIBRATION_MEMBER, CalibrationSpec),
    )
    built_in = build_pipeline(manifest, CalibrationSpec(method="leave-people-out"))
    spec = built_in.extractor_spec
    if manifest.detector not in (spec.detector, "yunet") or (
        (manifest.extractor, manifest.embedder, manifest.tries_per_visit)
        != (spec.extractor, spec.embedder, ATTEMPTS_PER_VISIT)
    ):
        raise ModelError(f"the bundle's manifest does not describe {built_in.name}")
    if calibration.curve and _is_more_permissive(calibration.curve, built_in):
        raise ModelError("the bundle's calibration would admit more strangers than Doorward's own")

    members = {
        name: data for name, data in archive.read_members().items() if not name.endswith(".json")
    }
    bundle_bytes = pack_bundle(manifest, members)
    _validate_bundle(bundle_bytes, registry)
    return bundle_bytes, build_pipeline(manifest, calibration)


def _is_more_permissive(curve: ScoreDistribution, built_in: Pipeline) -> bool:
    calibrator = built_in.calibrator
    if not isinstance(calibrator, GaussianCalibrator):
        return True
    return curve.mean < calibrator.mean or curve.deviation < calibrator.deviation


def _validate_bundle(bundle_bytes: bytes, registry: Registry) -> None:
    TRAINING_WORKERS.call(_validate_graphs, bundle_bytes)
    # As a door runs it, with a door's limits.
    with NamedTemporaryFile() as file:
        file.write(bundle_bytes)
        file.flush()
        run_self_test_subprocess(Path(file.name))
    # Stored templates are reused within a feature space, so the extractors must be equivalent.
    feature_space = Bundle(bundle_bytes).manifest.feature_space
    entries = registry.list_entries()
    entry = next(
        (entry for entry in entries if entry.manifest.feature_space == feature_space), None
    )
    reference = registry.load_bundle(entry.version).read_bytes() if entry else bundle_bytes
    if not TRAINING_WORKERS.call(_matches_extractor, bundle_bytes, reference):
        raise ModelError(f"the bundle claims the feature space of {entry}, but is not in it")


def _validate_graphs(bundle_bytes: bytes) -> None:
    from cloud_matcher.training import onnx_rewrite  # noqa: PLC0415  (onnx is slow to import)

    bundle = Bundle(bundle_bytes)
    members, manifest = bundle.read_members(), bundle.manifest
    for name in members.keys() & {*manifest.liveness, "yunet.onnx", f"{manifest.extractor}.onnx"}:
        onnx_rewrite.validate_self_contained(members[name], name)


def _matches_extractor(bundle_bytes: bytes, reference_bytes: bytes) -> bool:
    """Also raise ModelError if the vectors of `bundle_bytes` have too many dimensions."""
    model = FaceModel.load(Bundle(bundle_bytes))
    validate_dimensions(model)
    return "extractor" not in list_mismatched_components(model, Bundle(reference_bytes))
