"""What a door does with messages from a matcher that lacks an override."""

from unittest.mock import Mock

import pytest

from broker.messages import AccessResponse, DesiredState
from broker.peer_messages import compute_override_tag
from broker.reasons import Reason
from cloud_matcher.overrides.rules import build_replacement, find_unknown_ids
from edge_agent.uplink.checkpoints import CheckpointStore
from edge_agent.uplink.revocation_guard import RevocationGuard

HELD_ID, OTHER_ID = "a" * 16, "b" * 16


def build_state(mode=Reason.NORMAL, **fields):
    return DesiredState(nonce=bytes(16), issued_ns=1, effective_mode=mode, **fields)


@pytest.fixture
def store(tmp_path):
    """The store of a door that heard of `HELD_ID`, and has restarted since."""
    CheckpointStore(tmp_path, "door").save_checkpoint(build_state(override_ids=[HELD_ID]))
    return CheckpointStore(tmp_path, "door")


@pytest.mark.parametrize(
    ("state", "expected"),
    [
        (build_state(last_revocation=9), True),
        (build_state(override_ids=[OTHER_ID]), True),
        (build_state(superseded_revocation=0), True),
        (build_state(override_ids=[HELD_ID, OTHER_ID]), False),
        (build_state(committed_override_ids=[HELD_ID]), False),
        (build_state(Reason.LOCKDOWN), False),
    ],
)
def test_state_that_lacks_override_is_stale_unless_lockdown(store, state, expected):
    assert RevocationGuard(store, Mock(cached=None)).is_stale_state(state) == expected


@pytest.mark.parametrize(("ids", "expected"), [([], True), ([OTHER_ID], True), ([HELD_ID], False)])
def test_grant_that_lacks_override_is_stale(store, ids, expected):
    tag = compute_override_tag(ids)
    grant = AccessResponse(request=bytes(32), granted=True, reason="any", override_tag=tag)
    assert RevocationGuard(store, Mock(cached=None)).is_stale_grant(grant) == expected


def test_override_is_held_until_its_commit(store):
    guard = RevocationGuard(store, list_store := Mock(cached=None))
    guard.update_list(state := build_state(Reason.LOCKDOWN, superseded_revocation=0), 0)
    store.save_checkpoint(state)
    assert store.override_ids == [HELD_ID]
    list_store.require_override_tag.assert_called_with(compute_override_tag([HELD_ID]))
    store.save_checkpoint(build_state(committed_override_ids=[HELD_ID]))
    assert store.override_ids == []


def test_replacement_of_lost_override_applies_to_one_door():
    committed_ids = {build_replacement("front", [HELD_ID]).id}
    assert find_unknown_ids("front", {HELD_ID}, committed_ids) == set()
    assert find_unknown_ids("back", {HELD_ID}, committed_ids) == {HELD_ID}
