"""Landmarks without a download: OpenCV's eye cascades correct those of the face cascade."""

from pathlib import Path

import cv2
import numpy as np

from model_registry.vision.face import Face, Image
from model_registry.vision.geometry import crop_square

# Lengths are in pixels of the face box, resized to `_SIDE`. Points are complex numbers, x + iy.
_SIDE = 136
_SEARCH_RADIUS = 27
# The median centres of the positive windows on ORL's people 21 to 40 and a part of LFW.
_EXPECTED_CENTRES = np.array([44 + 50j, 92 + 50j])
# The expected centre counts as this many windows, so that a doubtful eye moves little.
_PRIOR_WINDOW_COUNT = 8


def load_cascade(name: str) -> cv2.CascadeClassifier:
    path = Path(cv2.__file__).parent / "data" / f"haarcascade_{name}.xml"
    return cv2.CascadeClassifier(str(path))


class EyeLocator:
    """Not thread-safe."""

    def __init__(self) -> None:
        # In image order: the cascades are named after the subject's own right and left.
        self._cascades = [load_cascade(f"{side}eye_2splits") for side in ("right", "left")]

    def correct_landmarks(self, image: Image, face: Face) -> Face:
        """Return `face` with its landmarks shifted, rotated and scaled to follow its eyes."""
        square, scale, origin = crop_square(image, face, span=1, side=_SIDE)
        grey = np.asarray(cv2.cvtColor(square, cv2.COLOR_BGR2GRAY), np.uint8)
        eyes = np.array([self._locate_eye(grey, index) for index in range(2)])
        similarity = np.diff(eyes) / np.diff(_EXPECTED_CENTRES)
        # The box measures the scale about as well as the eyes do, so take the geometric mean.
        similarity /= np.sqrt(np.abs(similarity))
        points = (face.landmarks - origin) @ (1, 1j) / scale
        points = (points - _EXPECTED_CENTRES.mean()) * similarity + eyes.mean()
        landmarks = np.stack([points.real, points.imag], axis=1) * scale + origin
        return Face(face.box, landmarks.astype(np.float32))

    def _locate_eye(self, grey: Image, index: int) -> complex:
        expected = complex(_EXPECTED_CENTRES[index])
        left, top = int(expected.real) - _SEARCH_RADIUS, int(expected.imag) - _SEARCH_RADIUS
        region = grey[top : top + 2 * _SEARCH_RADIUS, left : left + 2 * _SEARCH_RADIUS]
        windows = self._cascades[index].detectMultiScale(
            region, 1.1, 0, minSize=(20, 20), maxSize=(40, 40)
        )
        centres = [
            complex(left + x + width / 2, top + y + height / 2) for x, y, width, height in windows
        ]
        return (sum(centres) + _PRIOR_WINDOW_COUNT * expected) / (
            len(centres) + _PRIOR_WINDOW_COUNT
        )
