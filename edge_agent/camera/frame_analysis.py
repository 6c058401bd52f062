"""The work on a whole frame: face detection and the comparison with the background."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from edge_agent.camera.background import BackgroundModel
from edge_agent.camera.motion import MotionGate
from edge_agent.camera.scan_state import ScanState
from edge_agent.camera.scene import SceneMatch, Thumbnail
from edge_agent.camera.surroundings import FaceRegion, build_people_mask
from edge_agent.camera.tracking import Track
from edge_agent.camera.view_monitor import ViewMonitor
from model_registry.vision.detectors import Detector
from model_registry.vision.face import Face, Image

_SAME_FACE_OVERLAP = 0.6
_MAX_SCENE_FACES = 32


@dataclass(frozen=True, eq=False)
class AnalysedFrame:
    """The comparison with the background is computed on first use, since few frames need it."""

    image: Image
    at: float
    faces: Sequence[Face]
    """Every detected face that is not part of the scene, however small."""

    background: BackgroundModel

    @cached_property
    def thumbnail(self) -> Thumbnail:
        return Thumbnail.from_image(self.image)

    @cached_property
    def scene(self) -> SceneMatch | None:
        return self.background.compare(self.thumbnail)


class FrameAnalyser:
    def __init__(self, background: BackgroundModel, view_monitor: ViewMonitor) -> None:
        self._background = background
        self._view_monitor = view_monitor
        self._motion_gate = MotionGate()
        self._detected_faces: list[Face] = []
        self._scene_faces: list[Face] = []

    def analyse_frame(
        self,
        image: Image,
        now: float,
        detector: Detector,
        min_size: float,
        tracks: Sequence[Track],
        scan: ScanState,
    ) -> AnalysedFrame:
        """Detect faces of `min_size` pixels and up, and update the view monitor if that is due."""
        is_update_due = self._view_monitor.is_update_due(now)
        if not (scan.is_scanning or is_update_due):
            return AnalysedFrame(image, now, [], self._background)
        motionless_faces = [track.face for track in tracks if track.is_motionless]
        if self._motion_gate.has_moved(image) or len(motionless_faces) < len(tracks):
            is_crowded = max(len(tracks), len(self._detected_faces)) > 1
            self._detected_faces = detect_faces(detector, image, min_size, is_crowded=is_crowded)
        faces = _exclude_faces(self._detected_faces, self._scene_faces)
        frame = AnalysedFrame(image, now, faces, self._background)
        if is_update_due:
            moving_faces = _exclude_faces(faces, motionless_faces)
            people = build_people_mask(moving_faces, image)
            if self._background.is_first_use:
                self._background.accept_view(frame.thumbnail, people, now)
            self._view_monitor.update(frame.thumbnail, frame.scene, people, now)
            self._update_scene_faces(frame)
            if all(face.size < min_size for face in moving_faces):
                self._view_monitor.apply_acceptance(
                    scan.view_acceptance, frame.thumbnail, people, now
                )
        return frame

    def _update_scene_faces(self, frame: AnalysedFrame) -> None:
        """Note the faces that belong to the scene. One that is hidden for now stays noted."""
        detected = self._detected_faces
        if scene := frame.scene:
            matching = [
                face for face in detected if FaceRegion(face, frame.image).is_part_of_scene(scene)
            ]
            hidden = _exclude_faces(self._scene_faces, detected)
            self._scene_faces = (matching + hidden)[:_MAX_SCENE_FACES]


def detect_faces(
    detector: Detector, image: Image, min_size: float, *, is_crowded: bool
) -> list[Face]:
    """Detect coarsely, unless `is_crowded` or that finds several faces.

    Their sizes decide who is at the door, which needs precise boxes.
    """
    if not is_crowded and len(faces := detector.detect_coarsely(image, min_size)) <= 1:
        return faces
    return detector.detect(image, min_size)


def _exclude_faces(faces: Sequence[Face], excluded: Sequence[Face]) -> list[Face]:
    return [
        face
        for face in faces
        if all(face.compute_iou(other) < _SAME_FACE_OVERLAP for other in excluded)
    ]
