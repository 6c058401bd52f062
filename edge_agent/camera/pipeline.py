"""Turns frames into access requests, denials and passages. It has no clock or thread of its own."""

import math
from collections.abc import Callable, Iterator, Sequence

from broker.reasons import Reason
from edge_agent.camera.background import BackgroundModel
from edge_agent.camera.capture import Frame
from edge_agent.camera.frame_analysis import AnalysedFrame, FrameAnalyser
from edge_agent.camera.frame_selection import FrameSelector
from edge_agent.camera.freeze import FreezeDetector
from edge_agent.camera.region import get_region_bounds, is_in_region, rotate_upright
from edge_agent.camera.sampling import FaceSampler
from edge_agent.camera.scan_state import ScanState
from edge_agent.camera.shadow import ShadowEvaluator
from edge_agent.camera.tracking import Track, Tracker
from edge_agent.camera.view_monitor import ViewMonitor
from edge_agent.camera.visit import Visit
from edge_agent.config import CameraSettings
from edge_agent.state.door_messages import PersonPassed
from edge_agent.state.sides import Side
from edge_agent.state.visit_messages import CameraEvent, FaceCountChanged, FaceRejected, TrackEnded
from model_registry.model import FaceModel

PipelineEvent = CameraEvent | PersonPassed

# Ratios to the size of a near face: from which one is tracked, and gets every frame.
_APPROACHING_RATIO, _ARRIVING_RATIO = 0.8, 0.9
# With a longer interval, a visitor would wait, or move too far between frames to be tracked.
_SKIP_INTERVAL_SECONDS = 0.12
_IDENTITY_INTERVAL_SECONDS = 0.36


class FacePipeline:
    def __init__(
        self,
        model: FaceModel,
        settings: CameraSettings,
        background: BackgroundModel,
        *,
        side: Side = Side.ENTRY,
        on_liveness: Callable[[float], None] = lambda _: None,
        shadow_evaluator: ShadowEvaluator | None = None,
    ) -> None:
        self.freeze_detector = FreezeDetector()
        self.view_monitor = ViewMonitor(background, allow_black_frames=settings.allow_black_frames)
        self._settings = settings
        self._side = side
        self._analyser = FrameAnalyser(background, self.view_monitor)
        self._sampler = FaceSampler(model, side, on_liveness, shadow_evaluator)
        self._tracker = Tracker()
        self._visits: dict[Track, Visit] = {}
        self._face_count = 0
        self._frame_interval = 0.0

    @property
    def is_between_visits(self) -> bool:
        return all(track.is_motionless for track in self._tracker.tracks)

    def get_frame_interval(self) -> float:
        """Return for how many seconds frames can be skipped."""
        return self._frame_interval

    def set_model(self, model: FaceModel) -> None:
        """Switch to `model`. Visits go on, without the vectors of the old one."""
        self._sampler.model = model
        for visit in self._visits.values():
            visit.selector = FrameSelector()
            visit.identity.clear_embeddings()

    def process_frame(self, frame: Frame, scan: ScanState) -> list[PipelineEvent]:
        image, now = rotate_upright(frame.image, self._settings), frame.at
        # Without liveness, each frame's noise also decides whether a still face votes.
        if not self._sampler.model.liveness or self.freeze_detector.is_update_due(now):
            self.freeze_detector.update(image, now)
        near_size = self._settings.near_face * min(image.shape[:2])
        detector, min_size = self._sampler.model.detector, near_size * _APPROACHING_RATIO
        analysed = self._analyser.analyse_frame(
            image, now, detector, min_size, self._tracker.tracks, scan
        )
        events = list(self._update_tracks(analysed, near_size, scan))
        events += self._process_face(self._select_visits(near_size, scan, now), analysed, scan)
        self._frame_interval = self._compute_frame_interval(near_size, scan, now)
        return events

    def end_visits(self) -> list[PipelineEvent]:
        """End every track, at the end of a recording."""
        return [
            event
            for track in self._tracker.update([], math.inf)
            for event in self._end_visit(track)
        ]

    def _update_tracks(
        self, frame: AnalysedFrame, near_size: float, scan: ScanState
    ) -> Iterator[PipelineEvent]:
        bounds = get_region_bounds(frame.image, self._settings)
        faces = [
            face
            for face in (frame.faces if scan.is_scanning else ())
            if face.size >= near_size * _APPROACHING_RATIO and is_in_region(face, bounds)
        ]
        for track in self._tracker.update(faces, frame.at):
            yield from self._end_visit(track)
            if self._side is Side.ENTRY and track.has_passed(bounds):
                yield PersonPassed()
        for track in self._tracker.tracks:
            if track not in self._visits:
                self._visits[track] = Visit(track, frame)
            elif track.seen_at == frame.at:
                self._visits[track].measure_motion(frame.image, frame.at)
                # Without liveness a still photo may open the door, though frozen video may not.
                if not self._sampler.model.liveness and self.freeze_detector.has_sensor_noise:
                    self._visits[track].has_new_pose = True
            if track.seen_at == frame.at and track.face.size >= near_size:
                self._visits[track].frames_at_door += 1
        face_count = sum(not track.is_motionless for track in self._tracker.tracks)
        if face_count != self._face_count:
            self._face_count = face_count
            yield FaceCountChanged(face_count)

    def _select_visits(self, near_size: float, scan: ScanState, now: float) -> list[Visit]:
        """Return the visits that are in this frame, and whose face may open the door."""
        for track, visit in self._visits.items():
            is_decided = visit.is_rejected or scan.visits.is_decided(track.visit)
            track.decided_at = min(track.decided_at, now) if is_decided else math.inf
        tracks = self._tracker.select_unblocked(near_size)
        if scan.is_enrolling:
            tracks = tracks if sum(not track.is_motionless for track in tracks) <= 1 else []
        elif scan.visits.pending_factors.has_card:
            # The card shows that its holder is at the door, whoever is nearer to the camera.
            tracks = [track for track in self._tracker.tracks if track.face.size >= near_size]
        return [self._visits[track] for track in tracks if track.seen_at == now]

    def _process_face(
        self, visits: Sequence[Visit], frame: AnalysedFrame, scan: ScanState
    ) -> Iterator[PipelineEvent]:
        """Process one of `visits`, which bounds a frame's cost. Rejected ones come last."""
        pending = [
            visit for visit in visits if scan.visits.should_process(visit.track.visit, frame.at)
        ]
        if visit := min(pending, key=lambda visit: visit.rejected_at, default=None):
            event: CameraEvent | None
            if visit.has_new_pose and not self.freeze_detector.is_frozen:
                event = self._sampler.sample_face(visit, frame, is_enrolling=scan.is_enrolling)
            else:
                event = visit.reject_frame(Reason.MOTIONLESS, frame.at)
            if event:
                yield event
        elif visit := _find_visit_to_verify(visits, frame.at):
            self._sampler.verify_identity(visit, frame)
        if visit and visit.identity.has_changed:
            self._tracker.restart_track(visit.track)
            yield from self._end_visit(visit.track)

    def _end_visit(self, track: Track) -> Iterator[PipelineEvent]:
        visit = self._visits.pop(track, None)
        if visit and (reason := visit.find_unrecorded_reason()):
            yield FaceRejected(reason)
        yield TrackEnded(track.visit)

    def _compute_frame_interval(self, near_size: float, scan: ScanState, now: float) -> float:
        """Only an undecided visit at the door, or almost there, needs every frame."""
        is_waiting = any(
            scan.visits.should_process(track.visit, now) and not track.is_motionless
            for track in self._tracker.tracks
            if track.face.size >= near_size * _ARRIVING_RATIO
        )
        return 0.0 if is_waiting else _SKIP_INTERVAL_SECONDS


def _find_visit_to_verify(visits: Sequence[Visit], now: float) -> Visit | None:
    due = [
        visit
        for visit in visits
        if not visit.track.is_motionless
        and (visit.identity.mismatch_count or now - visit.checked_at >= _IDENTITY_INTERVAL_SECONDS)
    ]
    return min(due, key=lambda visit: visit.checked_at, default=None)
