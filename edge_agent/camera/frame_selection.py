"""Decides when the frames of one visit add up to a request, or to a spoof."""

from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

from broker.messages import FRAMES_PER_REQUEST
from broker.reasons import Reason
from model_registry.vision.face import Face, Floats, Image
from model_registry.vision.liveness import LIVE_THRESHOLD

MIN_SAMPLE_COUNT = FRAMES_PER_REQUEST + 1
# A face is a spoof once this many frames score below this. A walker can be borderline for a while.
_SPOOF_LIMITS = ((3, 0.1), (6, 0.3), (12, LIVE_THRESHOLD))
_MAX_SAMPLE_AGE_SECONDS = 2.0
# A frame that is better by less than this is not worth the time that its vector delays the request.
_MIN_QUALITY_GAIN = 1.25


class FaceFrame(NamedTuple):
    image: Image
    face: Face


@dataclass(frozen=True, eq=False)
class FrameSample:
    """Liveness and features come from one frame, so a live face's score never covers a print."""

    at: float
    quality: float
    liveness: float
    vector: Floats | None = None
    """None for a frame that only votes on liveness."""

    rejection: Reason | None = None
    """Why it cannot be in a request. It still counts towards a spoof."""

    is_monochrome: bool = False
    frame: FaceFrame | None = None
    """Kept only while a shadow model is to process the same frames."""

    @property
    def is_eligible(self) -> bool:
        """Whether its vector may be in a request."""
        return not self.rejection and self.liveness >= LIVE_THRESHOLD


class FrameSelector:
    def __init__(self) -> None:
        self._samples: list[FrameSample] = []

    def add_sample(self, sample: FrameSample) -> None:
        """Add `sample`, and drop those that are old or from before a change of colour mode."""
        self._samples = [*self._list_retained_samples(sample), sample]

    def is_vector_required(self, sample: FrameSample) -> bool:
        """Whether `sample`, which is about to be added, would fill or improve the request."""
        best = _select_best_samples(self._list_retained_samples(sample))
        return sample.is_eligible and (
            len(best) < FRAMES_PER_REQUEST or sample.quality > _MIN_QUALITY_GAIN * best[-1].quality
        )

    def select_samples(self) -> list[FrameSample] | None:
        """Return the samples for a request, once enough are usable and the face is live."""
        usable = [sample for sample in self._samples if not sample.rejection]
        # A picture that moves about must not get in on the few frames in which it passes.
        if len(usable) < max(MIN_SAMPLE_COUNT, len(self._samples) / 2) or not self._is_live():
            return None
        best = _select_best_samples(usable)
        return best if len(best) == FRAMES_PER_REQUEST else None

    def is_spoof(self) -> bool:
        scores = [sample.liveness for sample in self._samples]
        return not self._is_live() and any(
            sum(score < limit for score in scores) >= count for count, limit in _SPOOF_LIMITS
        )

    def _is_live(self) -> bool:
        return fmean(sample.liveness for sample in self._samples) >= LIVE_THRESHOLD

    def _list_retained_samples(self, newest: FrameSample) -> list[FrameSample]:
        return [
            sample
            for sample in self._samples
            if newest.at - sample.at <= _MAX_SAMPLE_AGE_SECONDS
            and sample.is_monochrome == newest.is_monochrome
        ]


def _select_best_samples(samples: list[FrameSample]) -> list[FrameSample]:
    candidates = [sample for sample in samples if sample.is_eligible and sample.vector is not None]
    return sorted(candidates, key=lambda sample: -sample.quality)[:FRAMES_PER_REQUEST]
