"""The demo's counts, and the thresholds that `--check` applies to them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from infra.demo.simulated_door import DemoDoor, DemoVisitResult
from model_registry.rollout.plan import RolloutStage

_MIN_GRANT_RATES = {"sface": 0.97, "fusion": 0.80, "gabor-2dkda": 0.80}
_MIN_ENROLLED_VISITS, _MIN_STRANGER_VISITS = 30, 20


@dataclass(frozen=True)
class DemoRolloutResults:
    """Counts for the visits during the rollout, which DemoResults' own counts exclude."""

    stage: str
    visits: int
    unanswered: int
    strangers_granted: int


@dataclass(frozen=True)
class DemoResults:
    pipeline: str
    visits: int
    enrolled_visits: int
    enrolled_granted: int
    """Visits in which the lock pulsed and the stored grant names the visitor."""

    strangers_granted: int
    """Strangers' visits in which the lock pulsed or a grant was stored."""

    unlock_pulses: int
    decisions_stored: int
    rollout: DemoRolloutResults | None = None

    @classmethod
    def from_doors(
        cls, pipeline: str, doors: Sequence[DemoDoor], rollout_stage: str | None
    ) -> Self:
        all_results = [result for door in doors for result in door.list_results()]
        rollout_results = [result for result in all_results if result.during_rollout]
        results = [result for result in all_results if not result.during_rollout]
        enrolled = [result for result in results if result.visit.is_enrolled]
        events = [event for door in doors for event in door.events]
        rollout = None
        if rollout_stage:
            unanswered = sum(result.is_unanswered for result in rollout_results)
            stranger_grants = _count_stranger_grants(rollout_results)
            rollout = DemoRolloutResults(
                rollout_stage, len(rollout_results), unanswered, stranger_grants
            )
        return cls(
            pipeline=pipeline,
            visits=len(results),
            enrolled_visits=len(enrolled),
            enrolled_granted=sum(
                bool(result.pulse_count) and result.granted_names == [result.visit.name]
                for result in enrolled
            ),
            strangers_granted=_count_stranger_grants(results),
            unlock_pulses=sum(len(door.lock.list_pulse_times()) for door in doors)
            - sum(result.pulse_count for result in rollout_results),
            decisions_stored=sum(event.granted is not None for event in events),
            rollout=rollout,
        )

    def list_failures(self) -> list[str]:
        min_rate = _MIN_GRANT_RATES.get(self.pipeline, 0)
        has_too_few_visits = (
            self.enrolled_visits < _MIN_ENROLLED_VISITS
            or self.visits - self.enrolled_visits < _MIN_STRANGER_VISITS
        )
        checks = {
            "it ended early": has_too_few_visits,
            "a stranger got in": self.strangers_granted > 0,
            f"under {min_rate:.0%} of enrolled visits got in": self.enrolled_granted
            < min_rate * self.enrolled_visits,
            "pulses and grants differ": self.unlock_pulses
            != self.enrolled_granted + self.strangers_granted,
        }
        if rollout := self.rollout:
            checks |= {
                "the rollout did not finish": rollout.stage != RolloutStage.DONE,
                "a visit went unanswered during the rollout": rollout.unanswered > 0,
                "a stranger got in during the rollout": rollout.strangers_granted > 0,
            }
        return [message for message, has_failed in checks.items() if has_failed]


def _count_stranger_grants(results: Sequence[DemoVisitResult]) -> int:
    return sum(
        bool(result.pulse_count or result.granted_names)
        for result in results
        if not result.visit.is_enrolled
    )
