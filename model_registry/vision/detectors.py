"""Face detectors: YuNet, and OpenCV's cascade for pipelines that download nothing."""

import math
import threading
from typing import Protocol

import cv2
import numpy as np

from model_registry.vision.eyes import EyeLocator, load_cascade
from model_registry.vision.face import Face, Floats, Image
from model_registry.vision.geometry import crop_square, downscale_image
from model_registry.vision.onnx_model import OnnxModel

_SAME_FACE_IOU = 0.35


class Detector(Protocol):
    def detect(self, image: Image, min_size: float) -> list[Face]:
        """Detect faces of at least `min_size` pixels, downscaling `image` as far as that allows."""

    def detect_coarsely(self, image: Image, min_size: float) -> list[Face]:
        """Detect the same faces at less cost, with less precise boxes and fewer smaller faces."""

    def refine(self, image: Image, face: Face) -> Face | None:
        """Detect `face` again at a fixed scale, so that doors and enrolment measure it alike.

        Return None if the second detection does not confirm it.
        """


class YuNet:
    _STRIDES = (8, 16, 32)
    _MIN_FACE_PIXELS, _MIN_COARSE_FACE_PIXELS = 24, 19
    _DETECTION_THRESHOLD = 0.6
    _REFINEMENT_THRESHOLD = 0.8

    def __init__(self, graph: bytes) -> None:
        self._model = OnnxModel(graph)

    def detect(self, image: Image, min_size: float) -> list[Face]:
        return self._detect_downscaled(image, min_size / self._MIN_FACE_PIXELS)

    def detect_coarsely(self, image: Image, min_size: float) -> list[Face]:
        # Padding costs as much as pixels do, so the shorter side is rounded up to need none.
        side = min(image.shape[:2])
        input_side = self._round_up_side(side * self._MIN_COARSE_FACE_PIXELS / min_size)
        return self._detect_downscaled(image, side / input_side)

    def refine(self, image: Image, face: Face) -> Face | None:
        # YuNet's landmarks track a tilted head only if the face is about 200 pixels wide.
        square, scale, origin = crop_square(image, face, span=1.44, side=288)
        candidates = [
            candidate.transform(scale, origin)
            for candidate in self._detect_faces(square, self._REFINEMENT_THRESHOLD)
        ]
        return _find_same_face(candidates, face)

    def _detect_downscaled(self, image: Image, factor: float) -> list[Face]:
        downscaled, factor = downscale_image(image, factor)
        faces = self._detect_faces(downscaled, self._DETECTION_THRESHOLD)
        return [face.transform(factor) for face in faces]

    def _round_up_side(self, side: float) -> int:
        """Round `side` up to a multiple of the largest stride, as the network requires."""
        return math.ceil(side / self._STRIDES[-1]) * self._STRIDES[-1]

    def _detect_faces(self, image: Image, min_score: float) -> list[Face]:
        height, width = image.shape[:2]
        batch = np.zeros((1, 3, *map(self._round_up_side, (height, width))), np.float32)
        batch[0, :, :height, :width] = cv2.split(image)
        outputs = self._model(batch)
        decoded = (
            self._decode_outputs(outputs[level::3], stride, batch.shape[3] // stride, min_score)
            for level, stride in enumerate(self._STRIDES)
        )
        if not (levels := [level for level in decoded if level]):
            return []
        scores, boxes, landmarks = (np.concatenate(part) for part in zip(*levels, strict=True))
        indices = cv2.dnn.NMSBoxes(boxes.tolist(), scores.tolist(), 0, _SAME_FACE_IOU)
        return [Face(boxes[index], landmarks[index]) for index in indices]

    @staticmethod
    def _decode_outputs(
        outputs: list[Floats], stride: int, columns: int, min_score: float
    ) -> tuple[Floats, Floats, Floats] | None:
        """Return the scores, boxes and landmarks of one level, or None if it has no face."""
        is_face, is_object, boxes, points = (output[0] for output in outputs)
        scores = np.sqrt(is_face[:, 0] * is_object[:, 0])
        if not len(cells := np.flatnonzero(scores >= min_score)):
            return None
        corners = np.stack([cells % columns, cells // columns], axis=1).astype(np.float32)
        sizes = np.exp(boxes[cells, 2:]) * stride
        centres = (corners + boxes[cells, :2]) * stride
        landmarks = (points[cells].reshape(-1, 5, 2) + corners[:, None]) * stride
        return scores[cells], np.hstack([centres - sizes / 2, sizes]), landmarks


class CascadeDetector(threading.local):
    """Detects upright faces only. Landmarks are averages, which `locate_eyes` corrects.

    OpenCV's classifier is not thread-safe, so each thread has its own instance.
    """

    _AVERAGE_LANDMARKS = np.array(
        [[0.327, 0.398], [0.673, 0.398], [0.5, 0.597], [0.352, 0.744], [0.648, 0.744]],
        dtype=np.float32,
    )
    _MIN_FACE_PIXELS = 24
    _MIN_POSITIVE_WINDOWS = 5

    def __init__(self, *, locate_eyes: bool = False) -> None:
        self._cascade = load_cascade("frontalface_alt")
        self._eye_locator = EyeLocator() if locate_eyes else None

    def detect(self, image: Image, min_size: float) -> list[Face]:
        downscaled, factor = downscale_image(image, min_size / self._MIN_FACE_PIXELS)
        grey = cv2.cvtColor(downscaled, cv2.COLOR_BGR2GRAY)
        boxes = self._cascade.detectMultiScale(grey, 1.1, 2, minSize=(self._MIN_FACE_PIXELS,) * 2)
        return [
            self._build_face(np.asarray(box, dtype=np.float32)).transform(factor) for box in boxes
        ]

    def detect_coarsely(self, image: Image, min_size: float) -> list[Face]:
        # `_MIN_FACE_PIXELS` is already close to the cascade's window.
        return self.detect(image, min_size)

    def refine(self, image: Image, face: Face) -> Face | None:
        # One window jitters by several pixels; the mean of all positive windows is stable.
        square, scale, origin = crop_square(image, face, span=1.6, side=72)
        grey = cv2.cvtColor(square, cv2.COLOR_BGR2GRAY)
        windows = self._cascade.detectMultiScale(grey, 1.05, 0, minSize=(31, 31), maxSize=(63, 63))
        if len(windows) < self._MIN_POSITIVE_WINDOWS:
            return None
        mean_face = self._build_face(np.asarray(windows, dtype=np.float32).mean(axis=0))
        refined = _find_same_face([mean_face.transform(scale, origin)], face)
        if refined and self._eye_locator:
            return self._eye_locator.correct_landmarks(image, refined)
        return refined

    def _build_face(self, box: Floats) -> Face:
        return Face(box, box[:2] + self._AVERAGE_LANDMARKS * box[2:])


def _find_same_face(candidates: list[Face], face: Face) -> Face | None:
    best = max(candidates, key=face.compute_iou, default=None)
    return best if best is not None and best.compute_iou(face) >= _SAME_FACE_IOU else None
