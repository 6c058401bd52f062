"""Results of pure, expensive functions, computed once per test run and shared by its workers.

Each key covers the whole input, so a cached result is the one that the call would have returned.
Benchmarks use no cache, nor do child processes other than the centre's workers.
"""

import hashlib
import os
import pickle
import threading
from functools import cache
from pathlib import Path

import cv2
import numpy as np
import typer.testing

from cloud_matcher.training import onnx_rewrite

RUN_DIRECTORY_VARIABLE = "DOORWARD_TEST_RUN"
_MAX_SESSIONS = 12


def get_run_directory():
    return Path(os.environ[RUN_DIRECTORY_VARIABLE])


def compute_key(*parts):
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray):
            digest.update(repr((part.shape, part.dtype.str)).encode())
            digest.update(np.ascontiguousarray(part))
        else:
            digest.update(part if isinstance(part, bytes) else repr(part).encode())
    return digest.hexdigest()


def load_or_compute(key, compute):
    """Return the result that is stored under `key`, or store and return that of `compute`."""
    path = get_run_directory() / key
    if path.exists():
        return pickle.loads(path.read_bytes())  # noqa: S301  (only this user can write there)
    result = compute()
    temporary_path = path.with_suffix(f".{threading.get_native_id()}")
    temporary_path.write_bytes(pickle.dumps(result))
    temporary_path.replace(path)
    return result


def install_caches(monkeypatch):
    install_model_caches(monkeypatch)
    # Typer would build the whole command tree for each invocation.
    monkeypatch.setattr(typer.testing, "_get_command", cache(typer.main.get_command))


def install_model_caches(monkeypatch):
    _cache_graph_preparation(monkeypatch)
    _cache_inference(monkeypatch)
    _cache_cascade_detection(monkeypatch)


def _cache_graph_preparation(monkeypatch):
    prepare_graph = onnx_rewrite.prepare_graph

    def prepare_cached(graph, **options):
        key = compute_key("prepare", graph, options)
        return load_or_compute(key, lambda: prepare_graph(graph, **options))

    monkeypatch.setattr(onnx_rewrite, prepare_graph.__name__, prepare_cached)


def _cache_inference(monkeypatch):
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime  # noqa: PLC0415  (reads that variable on import)

    create_session, sessions = onnxruntime.InferenceSession, {}

    class CachingSession:
        def __init__(self, graph, *options):
            self._graph_key = compute_key(graph)
            self._session = sessions.get(self._graph_key) or create_session(graph, *options)
            if len(sessions) >= _MAX_SESSIONS:
                sessions.clear()
            sessions[self._graph_key] = self._session

        def __getattr__(self, name):
            return getattr(self._session, name)

        def run(self, output_names, inputs):
            key = compute_key(self._graph_key, output_names, *inputs, *inputs.values())
            return load_or_compute(key, lambda: self._session.run(output_names, inputs))

    monkeypatch.setattr(onnxruntime, "InferenceSession", CachingSession)


def _cache_cascade_detection(monkeypatch):
    create_classifier = cv2.CascadeClassifier

    class CachingClassifier:
        def __init__(self, path):
            self._path, self._classifier = path, None

        def detectMultiScale(self, *arguments, **options):  # noqa: N802
            def detect_faces():
                self._classifier = self._classifier or create_classifier(self._path)
                return self._classifier.detectMultiScale(*arguments, **options)

            return load_or_compute(compute_key(self._path, *arguments, options), detect_faces)

    monkeypatch.setattr(cv2, "CascadeClassifier", CachingClassifier)
