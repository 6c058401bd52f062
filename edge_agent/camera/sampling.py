"""The work on one face: its checks, its vector, and the request once there are enough frames."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial

from broker import vectors
from broker.messages import AccessRequest
from broker.reasons import Reason
from edge_agent.camera.face_checks import LivenessCheck, align_face, check_liveness
from edge_agent.camera.frame_analysis import AnalysedFrame
from edge_agent.camera.frame_selection import FaceFrame, FrameSample
from edge_agent.camera.shadow import ShadowEvaluator
from edge_agent.camera.visit import Visit
from edge_agent.state.sides import Side
from edge_agent.state.visit_messages import (
    CameraEvent,
    CredentialPresented,
    EnrolmentCaptured,
    SpoofDetected,
)
from model_registry.model import FaceModel
from model_registry.vision.crops import encode_face_crop
from model_registry.vision.face import Floats
from model_registry.vision.liveness import LIVE_THRESHOLD
from model_registry.vision.quality import AlignedFace

_ENROLMENT_JPEG_QUALITY = 85
_WALKING_RATIO = 1.12


class FaceSampler:
    def __init__(
        self,
        model: FaceModel,
        side: Side,
        on_liveness: Callable[[float], None],
        shadow_evaluator: ShadowEvaluator | None,
    ) -> None:
        self.model = model
        self._side = side
        self._on_liveness = on_liveness
        self._shadow_evaluator = shadow_evaluator

    def sample_face(
        self, visit: Visit, frame: AnalysedFrame, *, is_enrolling: bool
    ) -> CameraEvent | None:
        """Add the face in `frame` to `visit`, and return the outcome if that completes one."""
        portrait = align_face(self.model, frame.image, visit.track.face)
        if isinstance(portrait, Reason):
            return visit.reject_frame(portrait, frame.at)
        # Every voting frame gets the identity check, which computes the vector if it is in doubt.
        get_vector = cache(partial(self.model.extractor.extract_features, portrait.aligned))
        if not self._is_same_person(visit, portrait, get_vector, frame.at):
            return None
        sample = self._build_sample(visit, frame, portrait, is_enrolling=is_enrolling)
        if get_vector.cache_info().currsize or visit.selector.is_vector_required(sample):
            sample = replace(sample, vector=get_vector())
        visit.add_sample(sample, frame.image)
        if visit.selector.is_spoof():
            visit.complete_attempt()
            return SpoofDetected(visit.track.visit)
        if sample.rejection:
            return visit.reject_frame(sample.rejection, frame.at)
        samples = visit.selector.select_samples()
        if not samples or (is_enrolling and sample.liveness < LIVE_THRESHOLD):
            return None
        visit.complete_attempt()
        if is_enrolling:
            crop = encode_face_crop(frame.image, portrait.face, _ENROLMENT_JPEG_QUALITY)
            return EnrolmentCaptured(visit.track.visit, crop)
        return CredentialPresented(visit.track.visit, self._build_request(samples), frame.at)

    def verify_identity(self, visit: Visit, frame: AnalysedFrame) -> None:
        """Update the identity check of a `visit` that needs no sample."""
        previous_size = visit.checked_size
        visit.mark_checked(frame.at)
        # A face that is still walking up belongs to the same person, or is checked once it stops.
        if (
            visit.checked_size >= _WALKING_RATIO * previous_size
            and not visit.identity.mismatch_count
        ):
            return
        portrait = align_face(self.model, frame.image, visit.track.face)
        if isinstance(portrait, AlignedFace):
            get_vector = partial(self.model.extractor.extract_features, portrait.aligned)
            self._is_same_person(visit, portrait, get_vector, frame.at)

    def _is_same_person(
        self, visit: Visit, portrait: AlignedFace, get_vector: Callable[[], Floats], now: float
    ) -> bool:
        visit.mark_checked(now)
        has_embedder = self.model.manifest.embedder is not None
        visit.identity.check_face(portrait.aligned, get_vector if has_embedder else None)
        return not visit.identity.mismatch_count

    def _build_sample(
        self,
        visit: Visit,
        frame: AnalysedFrame,
        portrait: AlignedFace,
        *,
        is_enrolling: bool,
    ) -> FrameSample:
        liveness = self.model.liveness
        check = (
            check_liveness(liveness, frame, portrait, visit.arrival)
            if liveness
            else LivenessCheck(1.0)
        )
        if not check.is_monochrome:
            self._on_liveness(check.score)
        is_shadowed = self._shadow_evaluator and self._shadow_evaluator.is_enabled
        rejection = Reason.MONOCHROME if check.is_monochrome and is_enrolling else check.rejection
        return FrameSample(
            frame.at,
            portrait.quality,
            check.score,
            rejection=rejection,
            is_monochrome=check.is_monochrome,
            frame=FaceFrame(frame.image, portrait.face) if is_shadowed else None,
        )

    def _build_request(self, samples: Sequence[FrameSample]) -> bytes:
        is_monochrome = samples[0].is_monochrome
        request = AccessRequest(
            nonce=os.urandom(16),
            bundle=self.model.version,
            feature_space=self.model.manifest.feature_space,
            vectors=[
                vectors.encode_vector(sample.vector)
                for sample in samples
                if sample.vector is not None
            ],
            live=self.model.liveness is not None and not is_monochrome,
            monochrome=is_monochrome or None,
            is_exit=self._side is Side.EXIT or None,
        )
        frames = [sample.frame for sample in samples if sample.frame]
        if self._shadow_evaluator and len(frames) == len(samples) and not is_monochrome:
            self._shadow_evaluator.submit_attempt(request, frames)
        return request.pack()
