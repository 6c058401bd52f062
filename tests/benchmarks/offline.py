"""Time revocations, offline lists and offline decisions at a running door.

People are synthetic, with one card each. The lock is simulated, or a fake relay on loopback.
"""

import json
import time
from statistics import median

from cloud_matcher.db.audit import get_last_revocation
from cloud_matcher.services import access_rules, door_commands, doors, people
from tests.benchmarks.temporary_site import open_temporary_site
from tests.harness.fakes.relays import FakeShelly, FakeTasmota
from tests.harness.waiting import wait_until

CARD_READ_COUNT, REVOCATION_COUNT = 20, 10
INSERT_CARDHOLDERS = """
INSERT INTO people (id, name, folded_name)
SELECT lpad(to_hex(n), 16, '0'), 'P' || n, 'p' || n FROM generate_series(1, {person_count}) n;
INSERT INTO cards SELECT sha256(id::bytea), id FROM people;
INSERT INTO memberships SELECT people.id, groups.id FROM people, groups;
ANALYZE;
"""


def measure_ms(action=lambda: None, until=lambda: True):
    """Return the milliseconds from calling `action` until the predicate `until` is true."""
    started_at = time.perf_counter()
    action()
    while not until():
        time.sleep(0.001)
    return round((time.perf_counter() - started_at) * 1000)


def measure_card_latency(door, card, list_pulses):
    def time_card_read():
        initial_count = len(list_pulses())
        latency_ms = measure_ms(
            lambda: door.submit_card_read(card=card), lambda: len(list_pulses()) > initial_count
        )
        time.sleep(0.15)
        return latency_ms

    return median(time_card_read() for _ in range(CARD_READ_COUNT))


def measure_revocation(harness, door, person_id):
    """Time a suspension until both the centre's cache and `door` have applied it."""
    return measure_ms(
        lambda: people.update_person(harness.context, person_id, {"suspended": True}),
        lambda: (
            harness.cache.cardholders[person_id].suspended
            and door.desired_state.last_revocation
            == get_last_revocation(harness.database).sequence_number
        ),
    )


def measure_door_operations(harness, door, card):
    def has_current_list():
        cached = door.agent.list_store.cached
        revocation = get_last_revocation(harness.database).sequence_number
        offline_list = cached and cached.offline_list
        return offline_list and offline_list.can_grant and offline_list.revision == revocation

    context, list_pulses, results = harness.context, door.lock.list_pulse_times, {}
    wait_until(has_current_list)
    results["card_to_pulse_ms"] = measure_card_latency(door, card, list_pulses)
    results["list_kb"] = (
        wait_until(lambda: [*door.state_directory.glob("passes-*")])[0].stat().st_size // 1000
    )
    results["slowest_revocation_ms"] = max(
        measure_revocation(harness, door, f"{number:016x}")
        for number in range(1, REVOCATION_COUNT + 1)
    )
    results["next_list_ms"] = measure_ms(until=has_current_list)
    results["remote_unlock_ms"] = measure_ms(lambda: door_commands.unlock_door(context, door.id))
    results["lockdown_ms"] = measure_ms(lambda: door_commands.set_lockdown(context))
    door_commands.set_lockdown(context, lift=True)
    wait_until(has_current_list)
    harness.stop_centre()
    results["offline_card_to_pulse_ms"] = measure_card_latency(door, card, list_pulses)
    harness.start_centre()
    wait_until(lambda: door.is_centre_responding() and has_current_list())
    time.sleep(2)
    results["revoked_device_drops_list_ms"] = measure_ms(
        lambda: doors.revoke_door(context, door.id), lambda: door.agent.list_store.cached is None
    )
    return results


def measure_relay_latency(harness, relay, card):
    with harness.add_door().append_config(relay.format_config("lock")).run_until_online() as door:
        return measure_card_latency(door, card, lambda: relay.pulses)


def measure_offline(person_count):
    with open_temporary_site() as harness:
        harness.execute_sql(INSERT_CARDHOLDERS.format(person_count=person_count))
        access_rules.add_schedule(harness.context, "Days", "Mon-Fri 08:00-18:00")
        access_rules.add_rule(harness.context, "Staff", "Building", "Days")
        _, card = harness.issue_card()
        with harness.add_door().run_until_online() as door:
            results = {"people": person_count} | measure_door_operations(harness, door, card)
        for relay_class in (FakeShelly, FakeTasmota):
            with relay_class() as relay:
                results[f"card_to_{relay.driver}_ms"] = measure_relay_latency(harness, relay, card)
        return results


if __name__ == "__main__":
    for person_count in (200, 10_000):
        print(json.dumps(measure_offline(person_count), indent=2), flush=True)
