import dataclasses
import functools
import hashlib
import threading
from http.server import HTTPServer, SimpleHTTPRequestHandler

import cv2
import numpy as np
import onnx
import pytest

from cloud_matcher.enrolment.photos import align_crop, crop_subject, read_photo
from cloud_matcher.recognition.pipelines import PIPELINES, SFACE
from cloud_matcher.training.builder import build_bundle, build_manifest
from cloud_matcher.training.downloads import MODEL_SOURCES, ModelFiles, ModelSource
from cloud_matcher.training.onnx_rewrite import prepare_graph
from model_registry.bundle import Bundle, pack_bundle
from model_registry.errors import ModelError
from model_registry.extractors.base import normalise_lighting, resize_grey, standardise_values
from model_registry.extractors.gabor import Gabor, compute_filter_spectra
from model_registry.model import FaceModel
from model_registry.vision.geometry import to_batch
from model_registry.vision.onnx_model import OnnxModel
from tests.harness.data import get_model_directory, require_shared_path


@pytest.fixture
def model_source(tmp_path):
    """A `ModelSource` that a local HTTP server serves."""
    (tmp_path / "server").mkdir()
    (tmp_path / "server" / "model.onnx").write_bytes(b"weights")
    handler = functools.partial(SimpleHTTPRequestHandler, directory=tmp_path / "server")
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        url = f"http://127.0.0.1:{server.server_port}"
        yield ModelSource(url, "model.onnx", hashlib.sha256(b"weights").hexdigest(), "MIT", "Us")
        server.shutdown()


def test_read_model_caches_download(model_source, tmp_path):
    files = ModelFiles(tmp_path / "cache")
    assert files.read_model(model_source) == b"weights"
    (tmp_path / "server" / "model.onnx").unlink()
    assert files.read_model(model_source) == b"weights"


def test_read_model_rejects_wrong_hash_without_caching(model_source, tmp_path):
    (tmp_path / "server" / "model.onnx").write_bytes(b"other weights")
    with pytest.raises(ModelError, match="not the published model"):
        ModelFiles(tmp_path / "cache").read_model(model_source)
    assert not (tmp_path / "cache").exists()


def test_read_model_download_failure_suggests_models_option(model_source, tmp_path):
    with pytest.raises(ModelError, match=r"404.*--models DIR"):
        ModelFiles(tmp_path / "cache").read_model(
            dataclasses.replace(model_source, file_name="gone.onnx")
        )


def test_read_model_from_directory_verifies_hash_and_never_downloads(model_source, tmp_path):
    files = ModelFiles(tmp_path / "cache", directory=tmp_path)
    with pytest.raises(ModelError, match=r"model\.onnx is missing"):
        files.read_model(model_source)
    (tmp_path / "model.onnx").write_bytes(b"other weights")
    with pytest.raises(ModelError, match="not the published model"):
        files.read_model(model_source)


def test_build_bundle_requires_liveness_models(tmp_path):
    with pytest.raises(ModelError, match=r"MiniFASNetV2\.onnx is missing"):
        build_bundle(SFACE, ModelFiles(tmp_path, get_model_directory()), liveness=True)


def test_bundle_rejects_newer_manifest_format(tmp_path):
    manifest = build_manifest(SFACE, liveness=False).model_copy(update={"format": 3})
    (tmp_path / "bundle").write_bytes(pack_bundle(manifest, {}))
    with pytest.raises(ModelError, match="format"):
        Bundle(tmp_path / "bundle")


def test_load_corrupt_graph_raises_model_error(tmp_path):
    (tmp_path / "bundle").write_bytes(
        pack_bundle(build_manifest(SFACE, liveness=False), {"sface.onnx": b"x"})
    )
    with pytest.raises(ModelError, match="cannot load"):
        FaceModel.load(Bundle(tmp_path / "bundle"))


def test_feature_space_depends_on_pipeline_but_not_liveness():
    feature_spaces = {
        build_manifest(pipeline, liveness=liveness).feature_space
        for pipeline in PIPELINES.values()
        for liveness in (True, False)
    }
    assert len(feature_spaces) == len(PIPELINES)


def align_photo(model, photo):
    return align_crop(model.detector, crop_subject(model.detector, read_photo(photo))).aligned


def test_prepared_sface_matches_published_graph(sface, orl):
    published = onnx.load(get_model_directory() / MODEL_SOURCES["sface"].file_name)
    del published.graph.input[1:]
    face = align_photo(sface, orl[5][0])
    [[expected]] = OnnxModel(published.SerializeToString())(to_batch(face[:, :, ::-1]))
    prepared = prepare_graph(
        (get_model_directory() / MODEL_SOURCES["sface"].file_name).read_bytes()
    )
    assert OnnxModel(prepared)(to_batch(face[:, :, ::-1]))[0][0] == pytest.approx(
        expected, abs=1e-3
    )
    assert sface.extractor.extract_features(face) @ expected / np.linalg.norm(expected) > 0.995


@pytest.mark.parametrize("name", ["minifasnet-v2", "minifasnet-v1se"])
def test_prepared_liveness_graph_matches_published_graph(name, orl):
    published = require_shared_path(f"models/{MODEL_SOURCES[name].file_name}").read_bytes()
    batch = to_batch(cv2.resize(read_photo(orl[5][0]), (80, 80)))
    [expected] = OnnxModel(published)(batch)
    assert OnnxModel(prepare_graph(published))(batch)[0] == pytest.approx(expected, abs=1e-4)


def test_yunet_detection_matches_opencv(sface, orl):
    image = np.pad(read_photo(orl[5][0]), ((40, 40), (50, 50), (0, 0)))
    path = str(get_model_directory() / MODEL_SOURCES["yunet"].file_name)
    [expected] = cv2.FaceDetectorYN.create(path, "", image.shape[1::-1], 0.6).detect(image)[1]
    [face] = sface.detector.detect(image, min_size=1)
    assert [*face.box, *face.landmarks.ravel()] == pytest.approx(expected[:14], abs=0.01)


def test_gabor_spectra_match_kernels_of_paper():
    scale, direction, sigma = 1, 3, 2 * np.pi
    wave = np.pi / 2 / np.sqrt(2) ** scale * np.exp(1j * np.pi * direction / 8)
    y, x = np.mgrid[-32:32, -32:32]
    envelope = (
        abs(wave) ** 2 / sigma**2 * np.exp(-(abs(wave) ** 2) * (x**2 + y**2) / (2 * sigma**2))
    )
    kernel = envelope * (np.exp(1j * (wave.real * x + wave.imag * y)) - np.exp(-(sigma**2) / 2))
    expected = np.fft.fft2(np.fft.ifftshift(kernel)) / (2 * np.pi)
    assert np.abs(compute_filter_spectra(sigma)[scale * 8 + direction] - expected).max() < 1e-3


def test_gabor_features_match_double_precision_reference(orl):
    """Stored templates depend on these values."""
    grey = read_photo(orl[5][0])[:, :, 0]
    face = normalise_lighting(resize_grey(grey, 64, 64), sigma=6).astype(np.float64)
    magnitudes = np.abs(np.fft.ifft2(np.fft.fft2(face) * compute_filter_spectra(np.pi)))
    energy = cv2.GaussianBlur(np.sqrt(np.square(magnitudes).mean(axis=0)), (0, 0), 3)
    magnitudes = np.sqrt(magnitudes / (energy + 0.05 * magnitudes.mean() + 1e-6))
    expected = standardise_values(magnitudes.reshape(40, 8, 8, 8, 8).mean(axis=(2, 4)).ravel())
    assert Gabor().extract_grey_features(grey) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("name", PIPELINES)
def test_extractor_meets_contract(models, name, orl):
    model = models[name]
    extractor, face = model.extractor, align_photo(model, orl[5][0])
    vector = extractor.extract_features(face)
    assert (vector.shape, vector.dtype) == ((extractor.dimensions,), np.float32)
    assert extractor.shape[0] == PIPELINES[name].extractor_spec.row_count
    assert np.array_equal(extractor.build_template(face)[0], vector)
    assert np.isfinite(extractor.extract_features(np.zeros_like(face))).all()
    same, other = (
        extractor.extract_features(align_photo(model, orl[person][1])) for person in (5, 10)
    )
    assert np.linalg.norm(vector - same) < np.linalg.norm(vector - other)
