from collections import Counter
from unittest.mock import Mock

from hypothesis import given
from hypothesis import strategies as st

from cloud_matcher.matcher import fair_queue
from cloud_matcher.matcher.fair_queue import MAX_ITEMS_PER_DOOR, FairQueue


def test_flooding_door_delays_other_door_by_one_item():
    queue = FairQueue(1000, on_drop := Mock())
    for number in range(500):
        queue.put("noisy", number)
    queue.put("quiet", "hello")
    assert queue.get_batch(3) == [500 - MAX_ITEMS_PER_DOOR, "hello", 501 - MAX_ITEMS_PER_DOOR]
    assert on_drop.call_count == 500 - MAX_ITEMS_PER_DOOR


def test_expired_items_do_not_count_towards_batch_size(monkeypatch):
    monkeypatch.setattr(fair_queue, "time", clock := Mock())
    clock.monotonic.return_value = 0
    queue = FairQueue(1000, on_drop := Mock(), ttl_seconds=2)
    for door in range(100):
        queue.put(door, "stale")
    clock.monotonic.return_value = 2
    queue.put("late", "fresh")
    assert (queue.get_batch(1), on_drop.call_count) == (["fresh"], 100)


@given(st.lists(st.one_of(st.sampled_from("aaaabcd"), st.integers(1, 3)), max_size=120))
def test_items_are_delivered_or_dropped_once_in_order_within_limits(operations):
    queue, put_count, delivered = FairQueue(15, on_drop := Mock()), 0, []
    for operation in operations:
        if isinstance(operation, str):
            queue.put(operation, (operation, put_count := put_count + 1))
        else:
            delivered += queue.get_batch(operation)
    remaining = queue.get_batch(1000)
    assert len(remaining) <= 15
    assert max(Counter(door for door, _ in remaining).values(), default=0) <= MAX_ITEMS_PER_DOOR
    assert len(set(delivered + remaining)) + on_drop.call_count == put_count
    for door in "abcd":
        numbers = [number for sender, number in delivered + remaining if sender == door]
        assert numbers == sorted(numbers)


def test_duplicate_is_ignored_only_while_original_is_queued():
    queue = FairQueue(1000, on_drop := Mock())
    for door_id, item in [("door", "original"), ("door", "duplicate"), ("another door", "other")]:
        queue.put(door_id, item, key=b"digest")
    assert queue.get_batch(10) == ["original", "other"]
    queue.put("door", "retry", key=b"digest")
    assert (queue.get_batch(10), on_drop.call_count) == (["retry"], 0)


def test_overloaded_queue_serves_newest_door_and_drops_expired_items(monkeypatch):
    monkeypatch.setattr(fair_queue, "time", clock := Mock())
    queue = FairQueue(1000, on_drop := Mock(), ttl_seconds=2)
    for now, door_id in [(0, "expired"), (1, "late"), (2.4, "recent"), (2.5, "newest")]:
        clock.monotonic.return_value = now
        queue.put(door_id, door_id)
    assert (queue.get_batch(10), on_drop.call_count) == (["newest", "recent", "late"], 1)
