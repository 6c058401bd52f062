"""Bundle metadata that stays at the centre: calibration and model card. Field names are stored."""

from datetime import datetime
from typing import Literal

from pydantic import Field

from model_registry.manifest import DisplayText, FrozenModel

_ADMISSION_RATE_TOLERANCE = 0.01
MIN_CONCLUSIVE_PROBES = 30
"""A model that refuses 10% of faces passes this many probes with a probability under 5%."""


class ScoreDistribution(FrozenModel):
    """The normal distribution of impostor scores."""

    mean: float = Field(ge=-1, le=1)
    deviation: float = Field(gt=0, le=1)


class CalibrationSpec(FrozenModel):
    """How the centre derives the threshold for a given gallery size."""

    method: Literal["known-curve", "leave-people-out"]
    curve: ScoreDistribution | None = None


class Accuracy(FrozenModel):
    """Counts from a hold-out split of the site's photos into gallery, probes and impostors."""

    gallery: DisplayText
    """The `HoldoutSplit.fingerprint`. Only results with the same one are comparable."""

    people: int
    threshold: float | None
    probes: int = Field(ge=1)
    admitted: int
    misidentified: int
    strangers: int
    strangers_admitted: int

    @property
    def error_count(self) -> int:
        return self.misidentified + self.strangers_admitted

    @property
    def is_conclusive(self) -> bool:
        return self.probes >= MIN_CONCLUSIVE_PROBES

    def is_worse_than(self, other: "Accuracy") -> bool:
        admits_fewer = self.admitted < other.admitted - _ADMISSION_RATE_TOLERANCE * self.probes
        return admits_fewer or self.error_count > other.error_count

    def __str__(self) -> str:
        return (
            f"admits {self.admitted:,} of {self.probes:,} held-back photos, names"
            f" {self.misidentified:,} wrongly, and admits {self.strangers_admitted:,} of"
            f" {self.strangers:,} strangers' photos"
        )


class InferenceTimings(FrozenModel):
    """Median times on one thread of the machine that built the bundle."""

    machine: DisplayText
    detect_ms: float
    """Detection in a 720p frame."""

    face_ms: float
    """Alignment, liveness check and feature extraction for one face."""

    dimensions: int


class ModelCard(FrozenModel):
    made_at: datetime
    origin: DisplayText
    doorward: DisplayText
    """The release that built the bundle."""

    fewest_people: int
    most_people: int
    """Outside this range of gallery sizes, the bundle grants no access."""

    accuracy: Accuracy | None
    """None if nobody was enrolled with two photos."""

    speed: InferenceTimings


class BundleMetadata(FrozenModel):
    calibration: CalibrationSpec
    card: ModelCard
    fitted_on: dict[str, list[str]] = {}  # noqa: RUF012  (pydantic copies it)
    """The ids of the photos that the extractor's basis was fitted on, by person id."""
