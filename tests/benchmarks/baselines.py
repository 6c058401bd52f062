"""The OpenCV recipe that the door's benchmarks compare with."""

import tempfile

import cv2
import numpy as np
import onnx

from cloud_matcher.training import onnx_rewrite
from cloud_matcher.training.downloads import MODEL_SOURCES
from tests.benchmarks.temporary_site import MODEL_DIRECTORY


def get_model_path(name):
    return MODEL_DIRECTORY / MODEL_SOURCES[name].file_name


def load_dequantised_sface():
    """Return SFace with unpacked weights, since OpenCV 5 cannot read block-quantised ones."""
    model = onnx.load(get_model_path("sface"))
    graph = model.graph
    weights = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    nodes = [node for node in graph.node if not onnx_rewrite._fold_constant(node, weights)]
    used_names = {name for node in nodes for name in node.input} & set(weights)
    tensors = [onnx.numpy_helper.from_array(weights[name], name) for name in used_names]
    graph.CopyFrom(onnx.helper.make_graph(nodes, "sface", graph.input[:1], graph.output, tensors))
    return model


class OpenCvBaseline:
    """FaceDetectorYN at 640 pixels wide, then FaceRecognizerSF, and MiniFASNet in cv2.dnn."""

    def __init__(self):
        self._detector = cv2.FaceDetectorYN.create(
            str(get_model_path("yunet")), "", (640, 360), 0.8
        )
        with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
            onnx.save(load_dequantised_sface(), file.name)
            self._recogniser = cv2.FaceRecognizerSF.create(file.name, "")
        self._liveness_networks = {
            span: cv2.dnn.readNetFromONNX(str(get_model_path(name)))
            for name, span in (("minifasnet-v2", 2.7), ("minifasnet-v1se", 4.0))
        }

    def process_frame(self, frame):
        """Run the whole recipe on a 720p `frame`, and return its largest face, or None."""
        if (face := self.find_largest_face(frame)) is None:
            return None
        self.extract_features(frame, face)
        for span, network in self._liveness_networks.items():
            side = int(min(face[2] * span, 720))
            corner = face[:2] + face[2:4] / 2 - side / 2
            left, top = np.clip(corner, 0, (1280 - side, 720 - side)).astype(int)
            crop = frame[top : top + side, left : left + side]
            network.setInput(cv2.dnn.blobFromImage(crop, 1, (80, 80)))
            network.forward()
        return face

    def find_largest_face(self, frame):
        _, faces = self._detector.detect(cv2.resize(frame, (640, 360)))
        return None if faces is None else 2 * max(faces, key=lambda face: face[2])

    def extract_features(self, frame, face):
        return self._recogniser.feature(self._recogniser.alignCrop(frame, face))[0]
