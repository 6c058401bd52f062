"""Time a frame's detection and embedding against OpenCV's classes and face_recognition."""

from statistics import median

import cv2
import numpy as np

from cloud_matcher.recognition.pipelines import SFACE
from cloud_matcher.training.builder import build_bundle
from cloud_matcher.training.downloads import ModelFiles
from edge_agent.camera.frame_analysis import detect_faces
from edge_agent.config import CameraSettings
from model_registry.bundle import Bundle
from model_registry.model import FaceModel
from model_registry.vision.quality import check_face_quality
from tests.benchmarks.baselines import OpenCvBaseline
from tests.benchmarks.footage import load_nuaa_frames
from tests.benchmarks.measurement import compare_functions
from tests.benchmarks.temporary_site import MODEL_DIRECTORY


def compare_frame_to_vector():
    import face_recognition  # noqa: PLC0415  (importing it loads its models)

    files = ModelFiles(MODEL_DIRECTORY, MODEL_DIRECTORY)
    model = FaceModel.load(Bundle(build_bundle(SFACE, files, liveness=False)))
    frames = load_nuaa_frames()[::2]
    baseline, min_face_size = OpenCvBaseline(), 0.8 * CameraSettings().near_face * 720

    def extract_with_doorward(frame):
        faces = detect_faces(model.detector, frame, min_face_size, is_crowded=False)
        face = max(faces, key=lambda face: face.size)
        aligned = check_face_quality(model.detector, frame, face).aligned
        return model.extractor.extract_features(aligned)

    def extract_with_opencv(frame):
        return baseline.extract_features(frame, baseline.find_largest_face(frame))

    def extract_with_dlib(frame):
        image = cv2.cvtColor(cv2.resize(frame, (640, 360)), cv2.COLOR_BGR2RGB)
        return face_recognition.face_encodings(image, face_recognition.face_locations(image)[:1])

    def compute_similarity(frame):
        opencv_vector = extract_with_opencv(frame)
        return extract_with_doorward(frame) @ opencv_vector / np.linalg.norm(opencv_vector)

    similarity = median(map(compute_similarity, frames))
    assert similarity > 0.9, f"the median similarity to OpenCV is {similarity}, not over 0.9"
    return [
        compare_functions("frame_to_vector", extract_with_doorward, extract_with_opencv, frames),
        compare_functions(
            "frame_to_vector_dlib", extract_with_doorward, extract_with_dlib, frames, round_count=1
        ),
    ]
