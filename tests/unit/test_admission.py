"""Admission control for offline list requests, and the door's handling of Retry-After."""

import threading
from contextlib import contextmanager
from itertools import pairwise
from unittest.mock import Mock

import pytest

from cloud_matcher.door_server import admission
from edge_agent.uplink import https_sync
from model_registry.errors import BusyError


def get_retry_after(controller):
    with pytest.raises(BusyError) as error, controller.admit_request():
        pass
    return error.value.retry_after_seconds


@pytest.fixture
def clock(monkeypatch):
    clock = Mock(now=1000.0)
    clock.monotonic = lambda: clock.now
    for module in (admission, https_sync):
        monkeypatch.setattr(module, "time", clock)
    monkeypatch.setattr(https_sync.random, "random", lambda: 0.5)
    return clock


@contextmanager
def occupy_controller(*durations):
    controller = admission.AdmissionController(queue_timeout_seconds=0)
    for seconds in durations:
        controller.record_duration(seconds)
    with controller.admit_request():
        yield controller


def test_retry_after_is_spaced_by_median_build_time(clock):
    with occupy_controller(2, 2, 2, 30) as controller:
        assert [get_retry_after(controller) for _ in range(3)] == [2, 4, 6]
        clock.now += 5
        assert get_retry_after(controller) == 3
        assert max(get_retry_after(controller) for _ in range(1000)) == 600
        clock.now += 601
        assert get_retry_after(controller) == 2


def measure_request_intervals(clock, errors, required_etag):
    """Return the seconds between requests of a worker whose list never has `required_etag`."""
    request_times, errors, stop = [], list(errors), threading.Event()

    def post_request(*_):
        request_times.append(clock.now)
        if not errors:
            stop.set()
        elif error := errors.pop(0):
            raise error
        return b""

    def wait(seconds):
        clock.now += seconds
        return stop.is_set()

    worker = https_sync.HttpsSyncWorker(
        "", Mock(is_renewal_due=False), Mock(cached=None, base_version=b""), lambda: required_etag
    )
    worker._post_request = post_request
    worker.run(Mock(wait=wait))
    return [later - earlier for earlier, later in pairwise(request_times)]


@pytest.mark.parametrize(
    ("retry_after", "required_etag", "expected"),
    [
        (None, "7", [6, 1, 1]),
        (60, "7", [61.5, 1, 1]),
        (10**9, "7", [601, 1, 1]),
        (60, None, [6, 1, 1]),
    ],
)
def test_sync_worker_honours_retry_after_only_while_connected(
    clock, retry_after, required_etag, expected
):
    errors = [BusyError("busy", retry_after), None, None]
    assert measure_request_intervals(clock, errors, required_etag) == pytest.approx(
        expected, abs=0.4
    )
