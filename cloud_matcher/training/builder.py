"""Building the bundle that a site's doors run."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from broker.messages import MAX_DIMENSIONS
from cloud_matcher.recognition.calibration import ATTEMPTS_PER_VISIT
from cloud_matcher.recognition.pipelines import ExtractorSpec, Pipeline
from cloud_matcher.training.basis import fit_basis, fit_smooth_basis
from cloud_matcher.training.downloads import MODEL_SOURCES, ModelFiles, ModelSource
from model_registry import self_test
from model_registry.bundle import Bundle, pack_array, pack_bundle
from model_registry.errors import ModelError
from model_registry.extractors.wavelets import BAND_TRANSFORMS, Basis, get_band_transform
from model_registry.manifest import Licence, Manifest
from model_registry.model import FaceModel
from model_registry.vision.face import Image
from model_registry.vision.geometry import ALIGNED_SIDE, crop_grey_face

MAX_BASIS_PEOPLE = 100
"""Beyond this many people, a basis changes too little to justify a new bundle."""

_LIVENESS_SPANS = {"minifasnet-v2": 2.7, "minifasnet-v1se": 4.0}


def select_detector(pipeline: Pipeline, files: ModelFiles, *, liveness: bool) -> Pipeline:
    """Return `pipeline` with YuNet in place of the cascade, if `files` has or downloads models.

    Liveness needs downloaded models anyway. Without it, a cascade pipeline downloads nothing.
    """
    if liveness or files.has_model(MODEL_SOURCES["yunet"]):
        return replace(pipeline, extractor_spec=replace(pipeline.extractor_spec, detector="yunet"))
    return pipeline


def build_manifest(pipeline: Pipeline, *, liveness: bool) -> Manifest:
    spec = pipeline.extractor_spec
    # Frozen: any change to this recipe changes the feature space of every stored template.
    recipe = [spec.detector, spec.extractor, str(spec.revision), repr(spec.embedder)]
    recipe += [source.sha256 for source in _list_sources(spec, liveness=False).values()]
    # An embedder reads the aligned face as it is, so its bundle stays readable in format 1.
    preprocessing: Literal[1, 2] = 1 if spec.embedder else 2
    if preprocessing > 1:
        recipe.append(f"preprocessing={preprocessing}")
    graph = spec.custom_graph_path.read_bytes() if spec.custom_graph_path else b""
    licences = {
        f"{name}.onnx": Licence(
            licence=source.licence, makers=source.makers, origin=source.base_url
        )
        for name, source in _list_sources(spec, liveness=liveness).items()
    }
    if spec.custom_graph_path:
        licences[f"{spec.extractor}.onnx"] = Licence(licence=spec.custom_licence)
    return Manifest(
        format=preprocessing,
        pipeline=pipeline.name,
        feature_space=f"{spec.extractor}-{_compute_short_hash(' '.join(recipe).encode(), graph)}",
        detector=spec.detector,
        extractor=spec.extractor,
        preprocessing=preprocessing,
        embedder=spec.embedder,
        liveness={f"{name}.onnx": span for name, span in _LIVENESS_SPANS.items() if liveness},
        tries_per_visit=ATTEMPTS_PER_VISIT,
        licences=licences,
    )


def build_bundle(pipeline: Pipeline, files: ModelFiles, *, liveness: bool) -> bytes:
    """Build `pipeline`'s bundle. Raise `ModelError` if any model is unavailable or cannot run."""
    from cloud_matcher.training import onnx_rewrite  # noqa: PLC0415  (onnx is slow to import)

    pipeline = select_detector(pipeline, files, liveness=liveness)
    spec = pipeline.extractor_spec
    members = {
        f"{name}.onnx": onnx_rewrite.prepare_graph(
            files.read_model(source),
            dynamic_size=name == spec.detector,
            quantise=name == spec.extractor,
        )
        for name, source in _list_sources(spec, liveness=liveness).items()
    }
    manifest = build_manifest(pipeline, liveness=liveness)
    if has_basis(manifest):
        members |= _pack_basis(_build_placeholder_basis(manifest))
    if spec.custom_graph_path:
        members[f"{spec.extractor}.onnx"] = graph = spec.custom_graph_path.read_bytes()
        onnx_rewrite.validate_self_contained(graph, str(spec.custom_graph_path))
    return _pack_with_self_test(manifest, members)


def validate_model_files(pipeline: Pipeline, files: ModelFiles) -> None:
    for source in _list_sources(pipeline.extractor_spec, liveness=False).values():
        files.read_model(source)


def has_basis(manifest: Manifest) -> bool:
    return manifest.extractor in BAND_TRANSFORMS


def needs_basis(
    manifest: Manifest, pipeline: Pipeline, person_count: int, fitted_count: int = 0
) -> bool:
    """Return whether a basis is due: `person_count` is at least twice its `fitted_count`."""
    has_grown = person_count >= max(pipeline.min_people, 2 * fitted_count)
    return has_basis(manifest) and has_grown and fitted_count < MAX_BASIS_PEOPLE


def replace_basis(bundle: Bundle, faces: Mapping[str, Sequence[Image]]) -> bytes:
    """Return `bundle` with a basis fitted on the aligned `faces`, in a new feature space."""
    manifest = bundle.manifest
    greys = [crop_grey_face(face) for person in faces.values() for face in person]
    bands = [get_band_transform(manifest)(view) for grey in greys for view in (grey, grey[:, ::-1])]
    is_smooth = manifest.extractor == "wavelet-pca" and manifest.preprocessing > 1
    fit_bands = fit_smooth_basis if is_smooth else fit_basis
    basis = fit_bands(np.stack(bands)) if bands else _build_placeholder_basis(manifest)
    members = _pack_basis(basis)
    feature_space = strip_basis_id(manifest).feature_space
    feature_space += f".{_compute_short_hash(*members.values())}"
    new_manifest = manifest.model_copy(update={"feature_space": feature_space})
    return _pack_with_self_test(new_manifest, bundle.read_members() | members)


def strip_basis_id(manifest: Manifest) -> Manifest:
    return manifest.model_copy(update={"feature_space": manifest.feature_space.partition(".")[0]})


def validate_dimensions(model: FaceModel) -> None:
    if (size := model.extractor.dimensions) > MAX_DIMENSIONS:
        raise ModelError(f"the model gives {size} values; the limit is {MAX_DIMENSIONS}")


def _pack_with_self_test(manifest: Manifest, members: dict[str, bytes]) -> bytes:
    model = FaceModel.load(Bundle(pack_bundle(manifest, members)))
    validate_dimensions(model)
    return pack_bundle(manifest, members | self_test.record_outputs(model))


def _build_placeholder_basis(manifest: Manifest) -> Basis:
    """Return a placeholder basis. It is replaced before the gallery is large enough to grant."""
    bands = get_band_transform(manifest)(np.zeros((ALIGNED_SIDE, ALIGNED_SIDE), dtype=np.uint8))
    return Basis(bands, np.ones((*bands.shape, 1), dtype=np.float32))


def _pack_basis(basis: Basis) -> dict[str, bytes]:
    return {f"{part}.npy": pack_array(array) for part, array in basis._asdict().items()}


def _list_sources(spec: ExtractorSpec, *, liveness: bool) -> dict[str, ModelSource]:
    names = (spec.detector, spec.extractor, *(_LIVENESS_SPANS if liveness else ()))
    return {name: MODEL_SOURCES[name] for name in names if name in MODEL_SOURCES}


def _compute_short_hash(*parts: bytes) -> str:
    return hashlib.sha256(b"".join(parts)).hexdigest()[:12]
