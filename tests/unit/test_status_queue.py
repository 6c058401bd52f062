"""Statuses are handled in batches, and a backlog holds only each door's latest."""

import math
from types import SimpleNamespace

import pytest

from cloud_matcher.matcher import status_queue
from cloud_matcher.matcher.status_queue import BATCH_SIZE, DELAY_SECONDS, StatusQueue


@pytest.fixture
def harness(monkeypatch):
    harness = SimpleNamespace(now=0.0, handled=[])

    def handle_status(_door_id, status):
        if status == "invalid":
            raise ValueError(status)
        harness.handled.append(status)

    monkeypatch.setattr(status_queue, "time", SimpleNamespace(monotonic=lambda: harness.now))
    harness.queue = StatusQueue(handle_status)
    return harness


def test_statuses_accumulate_and_keep_their_order(harness):
    harness.queue.submit_status("door", "first")
    assert harness.queue.process_batch() == DELAY_SECONDS
    harness.now = DELAY_SECONDS
    harness.queue.submit_status("another door", "second")
    assert harness.handled == []
    assert harness.queue.process_batch() == math.inf
    assert harness.handled == ["first", "second"]


def test_backlog_is_handled_in_batches(harness):
    for index in range(BATCH_SIZE + 1):
        harness.queue.submit_status(f"door {index}", index)
    harness.now = DELAY_SECONDS
    assert harness.queue.process_batch() == 0
    assert len(harness.handled) == BATCH_SIZE
    assert harness.queue.process_batch() == math.inf
    assert harness.handled == list(range(BATCH_SIZE + 1))


def test_later_status_replaces_queued_one_at_its_position(harness):
    for door_id, status in [("door", "old"), ("another door", "other"), ("door", "new")]:
        harness.queue.submit_status(door_id, status)
    harness.now = DELAY_SECONDS
    harness.queue.process_batch()
    assert harness.handled == ["new", "other"]


def test_failure_does_not_lose_rest_of_batch(harness):
    harness.queue.submit_status("one door", "invalid")
    harness.queue.submit_status("another door", "valid")
    harness.now = DELAY_SECONDS
    harness.queue.process_batch()
    assert harness.handled == ["valid"]
