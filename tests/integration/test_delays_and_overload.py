"""Delayed messages, a slow disk, a flooding door and a busy centre."""

import time
from contextlib import nullcontext
from unittest.mock import patch

import pytest

from broker import mosquitto
from broker.messages import AccessRequest
from broker.reasons import Reason
from broker.topics import MessageType
from cloud_matcher.door_server import admission
from cloud_matcher.services import access_rules
from edge_agent.state.sides import Side
from edge_agent.state.timeouts import AgentTimeouts
from edge_agent.uplink.https_sync import HttpsSyncWorker
from model_registry.errors import BusyError
from tests.harness.waiting import wait_until


def count_decisions(matcher):
    [metric] = matcher.metrics.decisions.collect()
    return sum(sample.value for sample in metric.samples if sample.name.endswith("_total"))


@pytest.mark.parametrize("exit_state", ["stored", "answered", "unanswered"])
def test_delayed_duplicate_exit_does_not_reset_anti_passback(empty_site, exit_state):
    access_rules.add_zone(empty_site.context, exit_state, anti_passback_hours=8)
    access_rules.add_rule(empty_site.context, "Staff", exit_state)
    _, card = empty_site.issue_card()
    with empty_site.add_door(zone=exit_state, offline="locked").run_until_online() as door:
        dropped_types, exit_requests = set(), []
        send_message = door.agent.uplink.send_message

        def filter_message(message_type, body):
            if message_type is MessageType.REQUEST and AccessRequest.unpack(body).is_exit:
                exit_requests.append(body)
            if message_type not in dropped_types:
                send_message(message_type, body)

        door.agent.uplink.send_message = filter_message
        if exit_state == "unanswered":
            dropped_types |= {MessageType.REQUEST, MessageType.REQUEST_RETRY}
            assert door.present_credential(card=card, side=Side.EXIT).reason == Reason.NO_ANSWER
            dropped_types.clear()
        elif exit_state == "answered":
            dropped_types.add(MessageType.EVENTS)
        for side in (Side.ENTRY, Side.EXIT, Side.ENTRY):
            assert door.present_and_read_outbox(card=card, side=side) == (
                "decision",
                Reason.RECOGNISED,
            )
        if exit_state == "stored":
            wait_until(lambda: len(door.list_events()) == 3)

        previous_count = count_decisions(empty_site.centre)
        send_message(MessageType.REQUEST, exit_requests[0])
        wait_until(lambda: count_decisions(empty_site.centre) > previous_count)
        assert door.present_and_read_outbox(card=card) == ("decision", Reason.PASSBACK)
        dropped_types.clear()


def test_grant_delayed_past_deadline_by_disk_does_not_unlock(empty_site, monkeypatch):
    _, card = empty_site.issue_card()
    timeouts = AgentTimeouts(fallback_seconds=0.2)
    with empty_site.add_door().run_until_online(timeouts=timeouts) as door:
        save_event, delays = door.agent.outbox.save_event, iter([timeouts.unlock_deadline_seconds])

        def save_after_delay(event):
            time.sleep(next(delays, 0))
            save_event(event)

        monkeypatch.setattr(door.agent.outbox, "save_event", save_after_delay)
        event = door.present_credential(card=card)
    assert (event.granted, event.unlocked, door.lock.list_pulse_times()) == (True, False, [])


def test_flooding_door_is_removed_from_broker_acl(empty_site):
    flooding_door = empty_site.add_door()
    _, card = empty_site.issue_card()
    acl_path = empty_site.site.directory / "broker" / mosquitto.ACL_FILE
    with (
        empty_site.add_door().run_until_online() as door,
        empty_site.connect_client(flooding_door.config.identity.tls) as (client, _),
    ):

        def is_blocked_after_burst():
            for _ in range(500):
                client.publish(flooding_door.codec.build_topic(MessageType.STATUS_RETRY), b"noise")
            return flooding_door.id not in acl_path.read_text()

        wait_until(is_blocked_after_burst)
        assert door.id in acl_path.read_text()
        assert door.present_credential(card=card).granted


def test_busy_centre_sends_retry_after_and_door_retries(empty_site):
    with (
        patch.object(
            admission.AdmissionController, "admit_request", side_effect=BusyError("busy", 1.7)
        ) as admit_request,
        patch.object(HttpsSyncWorker, "_wait_before_retry") as wait_before_retry,
        empty_site.add_door().run_until_online() as door,
    ):
        wait_until(lambda: wait_before_retry.called)
        assert wait_before_retry.call_args.args[0] == 1
        assert door.agent.list_store.cached is None
        admit_request.side_effect = nullcontext
        wait_until(lambda: door.agent.list_store.cached)
