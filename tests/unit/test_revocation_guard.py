"""What a door does with messages from a matcher that lacks a revocation."""

from dataclasses import replace
from unittest.mock import Mock, patch

import msgpack
import pytest

from broker.messages import AccessResponse, DesiredState
from broker.reasons import Reason
from edge_agent.state.request_state import RESEND_SECONDS
from edge_agent.state.visit_messages import ApplyResponse, DenyAccess, SendRequest, Tick
from edge_agent.uplink import checkpoints
from edge_agent.uplink.checkpoints import CheckpointStore
from edge_agent.uplink.revocation_guard import RevocationGuard
from tests.harness.request_simulator import RequestSimulator, build_response, list_types


def build_state(last_revocation, mode=Reason.NORMAL, checkpoint=None, **fields):
    return DesiredState(
        nonce=bytes(16),
        issued_ns=1,
        effective_mode=mode,
        last_revocation=last_revocation,
        restore_checkpoint=checkpoint,
        checkpoint_proof=checkpoint and b"proof %d" % checkpoint,
        **fields,
    )


def build_decision(last_revocation, granted=True):
    return AccessResponse(
        request=bytes(32), granted=granted, reason="any", last_revocation=last_revocation
    )


@pytest.fixture
def store(tmp_path):
    """The store of a door that heard of revocation 7, and has restarted since."""
    CheckpointStore(tmp_path, "door").save_checkpoint(build_state(7, checkpoint=7))
    return CheckpointStore(tmp_path, "door")


@pytest.fixture
def list_store():
    return Mock(cached=None)


@pytest.fixture
def guard(store, list_store):
    return RevocationGuard(store, list_store)


@pytest.mark.parametrize(
    ("decision", "expected"),
    [
        (build_decision(6), True),
        (build_decision(7), False),
        (build_decision(6, granted=False), False),
        (build_decision(None), False),
    ],
)
def test_only_grant_that_lacks_revocation_is_stale(guard, decision, expected):
    assert guard.is_stale_grant(decision) == expected


@pytest.mark.parametrize(
    ("state", "expected"),
    [
        (build_state(6), True),
        (build_state(6, Reason.UNLOCKED_BY_SCHEDULE), True),
        (build_state(6, superseded_revocation=5), True),
        (build_state(6, superseded_revocation=7), False),
        (build_state(6, Reason.LOCKDOWN), False),
        (build_state(7), False),
    ],
)
def test_state_that_lacks_revocation_is_stale_unless_lockdown_or_superseding(
    guard, state, expected
):
    assert guard.is_stale_state(state) == expected


def test_revocation_in_offline_list_makes_grant_stale(guard, list_store):
    list_store.cached = Mock(offline_list=Mock(last_revocation=9))
    assert guard.is_stale_grant(build_decision(8))


def test_revocation_in_offline_list_is_saved_and_required_of_later_lists(
    guard, list_store, tmp_path
):
    list_store.cached = Mock(offline_list=Mock(last_revocation=9))
    guard.save_listed_revocation()
    assert CheckpointStore(tmp_path, "door").last_revocation == 9
    list_store.require_revocation.assert_called_with(9)


def test_stale_lockdown_lowers_nothing(guard, store, list_store):
    guard.update_list(state := build_state(5, Reason.LOCKDOWN, checkpoint=5), 0)
    store.save_checkpoint(state)
    assert (store.last_revocation, store.list_proofs()) == (7, [b"proof 7"])
    list_store.require_revocation.assert_called_with(7)


def test_superseding_state_replaces_history(guard, store, list_store):
    guard.update_list(state := build_state(5, checkpoint=5, superseded_revocation=7), 0)
    store.save_checkpoint(state)
    assert (store.last_revocation, store.list_proofs()) == (5, [b"proof 5"])
    list_store.delete_list.assert_called_once()
    list_store.require_revocation.assert_called_with(5)


def test_superseding_an_abandoned_restore_retains_earlier_checkpoint(store):
    store.save_checkpoint(build_state(200, Reason.LOCKDOWN, checkpoint=200, unverified_restore=199))
    store.save_checkpoint(build_state(100, unverified_restore=99, superseded_revocation=200))
    assert (store.last_revocation, store.list_proofs()) == (100, [b"proof 7"])


def test_checkpoint_is_retained_until_verified_site_has_newer_one(store):
    store.save_checkpoint(build_state(100))
    store.save_checkpoint(build_state(101, checkpoint=101, unverified_restore=99))
    assert store.list_proofs() == [b"proof 7", b"proof 101"]
    store.save_checkpoint(build_state(101, checkpoint=101))
    assert (store.list_checkpoints(), store.list_proofs()) == ([101], [b"proof 101"])


def test_revocation_is_saved_after_failed_write(store, tmp_path):
    with patch.object(checkpoints, "write_atomically", side_effect=OSError("disk full")):
        store.save_checkpoint(build_state(9))
    assert store.last_revocation == 9
    store.save_checkpoint(build_state(9))
    assert CheckpointStore(tmp_path, "door").last_revocation == 9


def test_checkpoint_file_of_release_0_2_0_opens(tmp_path):
    (tmp_path / "witness-door").write_bytes(msgpack.packb({"by_restore": {"0": 7}}))
    assert CheckpointStore(tmp_path, "door").list_checkpoints() == [7]


def submit_stale_grant(simulator):
    grant = build_response(simulator.request, Reason.RECOGNISED)
    return simulator.apply_input(replace(grant, is_stale=True))


def test_stale_grant_asks_every_matcher_once_and_accepts_current_grant():
    simulator = RequestSimulator()
    simulator.present_face(1)
    assert submit_stale_grant(simulator) == [SendRequest(simulator.request, is_broadcast=True)]
    assert submit_stale_grant(simulator) == []
    actions = simulator.apply_input(build_response(simulator.request, Reason.RECOGNISED))
    assert list_types(actions) == [ApplyResponse]


def test_request_with_only_stale_grants_is_rebroadcast_until_timeout():
    simulator = RequestSimulator()
    simulator.present_face(1)
    submit_stale_grant(simulator)
    for _ in range(3):
        [resend] = simulator.apply_input(Tick(), RESEND_SECONDS + 0.01)
        assert resend.is_broadcast
    assert list_types(simulator.apply_input(Tick(), RESEND_SECONDS)) == [DenyAccess]
