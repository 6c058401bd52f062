"""`doorward demo`, its scenario and its `--check` criteria."""

import json

import pytest

from infra.demo.results import DemoResults
from infra.demo.scenario import build_scenario
from tests.harness.data import get_model_directory
from tests.harness.processes import run_cli_subprocess


def assert_demo_passed(result, pipeline, min_grant_rate):
    assert result.returncode == 0, result.stdout + result.stderr
    counts = json.loads(result.stdout)
    assert counts["pipeline"] == pipeline
    assert counts["enrolled_visits"] >= 30
    assert counts["visits"] - counts["enrolled_visits"] >= 20
    assert counts["strangers_granted"] == 0
    assert counts["enrolled_granted"] >= min_grant_rate * counts["enrolled_visits"]
    assert counts["unlock_pulses"] == counts["enrolled_granted"]
    assert counts["decisions_stored"] >= counts["visits"]
    assert "Liveness is off" in result.stderr


def test_demo_grants_enrolled_people_and_no_impostor():
    result = run_cli_subprocess("demo", "--check", "--json", "--models", get_model_directory())
    assert_demo_passed(result, "sface", 0.97)


@pytest.mark.long
def test_demo_with_rollout_switches_to_sface():
    result = run_cli_subprocess(
        "demo", "--check", "--rollout", "--json", "--models", get_model_directory()
    )
    assert_demo_passed(result, "sface", 0.97)
    rollout = json.loads(result.stdout)["rollout"]
    assert rollout.pop("visits") >= 6
    assert rollout == {"stage": "done", "unanswered": 0, "strangers_granted": 0}


@pytest.mark.long
def test_demo_without_models_warns_and_falls_back_to_fusion(no_network_env):
    result = run_cli_subprocess("demo", "--check", "--json", env=no_network_env)
    assert_demo_passed(result, "fusion", 0.80)
    assert "Running fusion instead of sface: cannot download" in result.stderr


def test_demo_with_explicit_pipeline_does_not_fall_back(no_network_env):
    result = run_cli_subprocess("demo", "--pipeline", "sface", env=no_network_env)
    assert result.returncode == 1
    assert "cannot download" in result.stderr


def test_scenario_probes_are_disjoint_from_enrolment():
    scenario = build_scenario()
    enrolled_photos = {
        photo.read_bytes() for photos in scenario.enrolment.values() for photo in photos
    }
    assert not enrolled_photos & {visit.photo.read_bytes() for visit in scenario.visits}
    enrolled_directories = {photos[0].parent for photos in scenario.enrolment.values()}
    assert all(
        (visit.photo.parent in enrolled_directories) == visit.is_enrolled
        for visit in scenario.visits
    )


@pytest.mark.parametrize(
    ("counts", "expected_failures"),
    [
        ((57, 36, 36, 0, 36), []),
        ((57, 36, 36, 1, 37), ["a stranger got in"]),
        ((57, 36, 34, 0, 34), ["under 97% of enrolled visits got in"]),
        ((57, 36, 36, 0, 37), ["pulses and grants differ"]),
        ((10, 5, 5, 0, 5), ["it ended early"]),
    ],
)
def test_list_failures_reports_unmet_criterion(counts, expected_failures):
    assert DemoResults("sface", *counts, decisions_stored=99).list_failures() == expected_failures
