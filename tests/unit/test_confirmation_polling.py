"""Polling for doors' confirmations, on a fake clock."""

from types import SimpleNamespace

import pytest

from cloud_matcher.services import door_confirmation
from cloud_matcher.services.door_confirmation import CONFIRMATION_TIMEOUT_SECONDS, wait_until


@pytest.mark.parametrize(("poll_seconds", "expected_delay"), [(0, 0.02), (0.05, 0.2), (0.5, 0.25)])
def test_slow_predicate_is_polled_less_often(monkeypatch, poll_seconds, expected_delay):
    durations = []
    clock = SimpleNamespace(monotonic=lambda: sum(durations), sleep=durations.append)
    monkeypatch.setattr(door_confirmation, "time", clock)
    assert not wait_until(lambda: durations.append(poll_seconds))
    assert durations[1] == pytest.approx(expected_delay)
    assert 0 < sum(durations) - CONFIRMATION_TIMEOUT_SECONDS <= poll_seconds + 0.021
