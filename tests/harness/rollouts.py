"""Helpers that start a rollout and observe it."""

from cloud_matcher.recognition.pipelines import get_pipeline
from cloud_matcher.services import rollout_status, rollouts, training
from infra.demo import scenario
from model_registry.rollout.plan import RolloutOptions
from tests.harness.waiting import wait_until

PHOTOS_BY_PERSON = scenario.build_scenario().enrolment
TWELVE_PEOPLE = {name: photos[:4] for name, photos in list(PHOTOS_BY_PERSON.items())[:12]}


def train_bundle(harness, pipeline, **options):
    return training.train_model(harness.context, get_pipeline(pipeline), **options).version


def start_test_rollout(harness, version, *canaries, **overrides):
    """Start a rollout, and wait for its preflight. By default nothing delays its stages."""
    rollout_options = RolloutOptions(**{"minutes": 0, "visits": 0, "force": True} | overrides)
    rollouts.start_rollout(
        harness.context, version, rollout_options, [door.name for door in canaries]
    )
    return wait_until(
        lambda: (rollout := get_latest_rollout(harness)).stage != "preparing" and rollout
    )


def get_latest_rollout(harness):
    return rollouts.list_rollouts(harness.context, 1)[0]


def wait_for_rollout_end(harness, timeout=30):
    return wait_until(
        lambda: (rollout := get_latest_rollout(harness)).ended_at and rollout, timeout
    )


def get_door_rollout_status(door):
    """Return the row of `door` in the rollout status."""
    return next(
        row
        for row in rollout_status.get_rollout_status(door.site_harness.context).doors
        if row.door == door.name
    )


def wait_for_running_version(version, *doors):
    for door in doors:
        wait_until(
            lambda door=door: (
                (get_door_rollout_status(door).running, get_door_rollout_status(door).problem)
                == (version, None)
            )
        )


def get_rollout_headline(harness):
    return rollout_status.get_rollout_status(harness.context).headline
