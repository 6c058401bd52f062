"""Waiting for confirmation, against a fake database."""

from datetime import UTC, datetime
from types import SimpleNamespace
from unittest.mock import Mock, patch

from broker.reasons import Reason
from cloud_matcher.services import door_confirmation


def build_door(name, reported_posture):
    return SimpleNamespace(
        id=name,
        name=name,
        online=True,
        revoked_at=None,
        posture=Reason.NORMAL,
        reported_posture=reported_posture,
    )


def test_desired_state_is_requested_once_and_only_for_unchanged_door():
    doors = [build_door("unchanged", Reason.NORMAL), build_door("changed", Reason.KEPT_OPEN)]
    request_states, is_cancelled = Mock(), Mock(side_effect=[False, False, True])
    with patch.multiple(
        door_confirmation,
        CONFIRMATION_TIMEOUT_SECONDS=600,
        doors=Mock(list_doors=lambda _: doors),
        list_doors_with_later_state=Mock(side_effect=[set(), set(), {"unchanged", "changed"}]),
        request_desired_states=request_states,
    ):
        result = door_confirmation.wait_for_confirmation(
            context := Mock(), datetime.now(UTC), lambda _: True, is_cancelled
        )
    request_states.assert_called_once_with(context.database, ["unchanged"])
    assert (result.confirmed, result.unconfirmed) == (["unchanged"], ["changed"])
